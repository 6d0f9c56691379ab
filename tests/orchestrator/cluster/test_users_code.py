"""Workers run what the driver sees."""

import csv
import os

import pytest
from ray import cloudpickle

from algos.parts import views
from orchestrator.cluster.parcel import Parcel
from orchestrator.cluster.shipping import send_by_value
from orchestrator.errors import BadInput
from orchestrator.runs.code import source_hashes
from orchestrator.user_code import run_file
from tests.support.commands import ROOT, Command, records
from tests.support.projects import MINE, Project
from tests.support.toy import Toy

ENV = {"PYTHONPATH": str(ROOT)}
TELLS = """
import os, threading
from algos.parts import backbones, losses
LOCK = threading.Lock()

class Mine(Toy):
    shift = 1

    def grow(self, info):
        with LOCK:
            print("sees", __name__, TAU, TABLE, self.shift, scale(1), backbones.PIXEL_MEAN,
                  losses.count_labels(torch.tensor([0]), 1).item(),
                  torch.nn.functional.selu.__name__, torch.get_float32_matmul_precision())
        super().grow(info)
"""
PATCHES = """
import functools, importlib
import torch.nn.functional as F
from algos.parts import backbones, losses

other = importlib.import_module("other")
mine.configure(50)
mine.TABLE["a"] = 2
mine.Mine.shift = 3
mine.scale.__defaults__ = (4,)
backbones.PIXEL_MEAN = 5
original = losses.count_labels
losses.count_labels = functools.wraps(original)(lambda *given: 6 * original(*given).long())
F.selu = F.elu
mine.torch.set_float32_matmul_precision("high")
"""


def test_values_patches_and_classes_of_one_name(own_code, tmp_path):
    own_code.write(mine=MINE + TELLS, other=MINE + TELLS)
    listed = "[mine.Mine, other.Mine, mine.make(1), mine.make(-1)]"
    space = own_code.space(listed, PATCHES, "final=Final(best=None), max_concurrent=1")
    space.write_text(space.read_text().replace("'digits'", "'digits', ratio=0.3, tasks=2"))
    Command(tmp_path, "tune", "--space", space, "--out", "out", env=ENV).finish()
    finals = {one["method"]: one for one in records(tmp_path / "out", "final").values()}
    folders = {name: tmp_path / "out/final" / one["id"] for name, one in finals.items()}
    assert "sees mine 50 {'a': 2} 3 4 5 6 elu high" in (folders["Mine"] / "log.txt").read_text()
    assert "sees other 1.0 {'a': 1} 1 1 5 6 elu" in (folders["Mine-2"] / "log.txt").read_text()
    assert finals["Made"]["weights_sha256"] != finals["Made-2"]["weights_sha256"]
    table = csv.DictReader((tmp_path / "out/final.csv").open(encoding="utf-8-sig"))
    assert [row["method"] for row in table] == ["Mine", "Mine-2", "Made", "Made-2"]


@pytest.fixture
def through_a_parcel(own_code):
    """A worker has not imported the user's modules, and never runs the space file."""

    def send(method, before):
        module = run_file(own_code.space(method, before))
        send_by_value(module)
        try:
            parcel = Parcel.pack(module.space.method, [module.space.method], [])
        finally:
            cloudpickle.unregister_pickle_by_value(module)
        own_code.forget()
        return parcel.open()

    return send


@pytest.mark.parametrize(
    "patch",
    [
        "mine.scale = lambda scores: 7 * scores",
        "mine.scale = functools.partial(mine.scale, by=7)",
        "mine.scale = functools.wraps(mine.scale)(lambda x, f=mine.scale: f(x, 7))",
        "class Table(dict): pass\nmine.TABLE = Table(a=7)",
        "mine.TAU = mine.torch.tensor(7.0)",
        "mine.Mine.shift = property(lambda self: 7)",
        "old = mine.Mine.forward\nmine.Mine.forward = lambda self, x: 7 * old(self, x)",
    ],
)
def test_a_worker_gets_the_patch(through_a_parcel, patch, monkeypatch):
    monkeypatch.setattr(Toy, "forward", lambda self, images: images)
    method = through_a_parcel("mine.Mine", f"import functools\n{patch}")
    assert method(Toy.Config(), 8)(1) == 7


def test_a_variable_that_the_space_sets_is_sent_if_the_method_names_it(own_code, monkeypatch):
    monkeypatch.setenv("OWN_TAU", "7")
    monkeypatch.setenv("OWN_SECRET", "1")
    own_code.write(mine=MINE.replace("* TAU", "* __import__('os').environ['OWN_TAU']"))
    parcel = Parcel.pack(None, [own_code.load("mine.Mine").method], [])
    del os.environ["OWN_TAU"], os.environ["OWN_SECRET"]
    parcel.open()
    assert (os.getenv("OWN_TAU"), os.getenv("OWN_SECRET")) == ("7", None)


@pytest.mark.parametrize(
    ("method", "before", "named"),
    [
        ("mine.Mine", "mine.TAU = (n for n in [1])", "mine.TAU"),
        ("Own", "N = (n for n in [1])\nclass Own(Toy):\n def f(self): N", "space_file.N"),
    ],
)
def test_what_cannot_travel_is_refused_by_name(through_a_parcel, method, before, named):
    with pytest.raises(BadInput, match=f"cannot be given {named} .*cannot pickle 'generator'"):
        through_a_parcel(method, before)


def test_a_worker_gets_the_users_view_and_an_edit_of_it_is_changed_code(
    through_a_parcel, monkeypatch
):
    hashes = []
    for factor in (7, 8):
        monkeypatch.setattr(views, "VIEWS", dict(views.BUILT_IN_VIEWS))
        view = f"from algos.parts.views import *\n@register_view\ndef lit(x): return {factor} * x"
        with monkeypatch.context() as patch:  # The worker's own table, which has no such view.
            patch.setattr(Project, "forget", lambda self: views.VIEWS.pop("lit", None))
            method = through_a_parcel("mine.Mine", view)
        assert views.VIEWS["lit"](1) == factor
        hashes.append(source_hashes(method))
    assert hashes[0] != hashes[1]
