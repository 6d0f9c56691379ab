"""What counts as code besides the source: values, closures, patches, and classes with no file."""

import functools
import os
import pickle
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos import METHODS
from algos.parts import backbones, losses
from orchestrator.runs.code import source_hashes
from orchestrator.runs.code.digest import Digest
from orchestrator.runs.code.patches import patched_algos
from orchestrator.store.record import changed_modules
from tests.support.commands import ROOT
from tests.support.projects import MINE, Project
from tests.support.properties import seeded
from tests.support.runs import finish, start

LAZY = "class Own(Toy):\n def forward(self, x):\n  from mine import UNUSED\n  return UNUSED\n"
READS = "class Own(Toy):\n def forward(self, x):\n  return VALUE\n"


def hashes(project, method, before=""):
    return source_hashes(project.load(method, before).method)


@pytest.mark.parametrize(
    ("method", "template", "named"),
    [
        ("mine.Mine", "mine.TAU = {}", "mine.TAU"),
        ("mine.Mine", "mine.configure({})", "mine.TAU"),
        ("mine.Mine", "mine.TABLE.update(a={})", "mine.TABLE"),
        ("mine.Mine", "mine.Mine.shift = {}", "mine.Mine"),
        ("mine.Mine", "mine.scale.__defaults__ = ({},)", "mine.scale"),
        ("mine.Mine", "mine.scale = lambda scores: scores * {}", "mine.scale"),
        ("mine.Mine", "_, mine.scale = lambda x: x, lambda x: x * {}", "mine.scale"),
        ("Own", "Own = mine.make({})", "mine.Made"),
        ("Own", "Own = type('Own', (Toy,), dict(tau={}))", "space_file.Own"),
        ("Own", LAZY + "mine.configure.__globals__['UNUSED'] = {}", "mine.UNUSED"),
        ("Own", READS + "globals()['VALUE'] = mine.torch.full((2,), {})", "space_file.VALUE"),
        ("Own", READS + "globals()['VALUE'] = mine.torch.nn.Dropout(.{})", "space_file.VALUE"),
    ],
)
def test_a_changed_value_is_changed_code_and_is_named(own_code, method, template, named):
    first, again, other = (hashes(own_code, method, template.format(n)) for n in (2, 2, 3))
    assert first == again
    assert first[f"the value of {named}"] != other[f"the value of {named}"]


def test_what_a_method_does_not_read_is_not_its_code(own_code):
    edited = hashes(own_code, "mine.Mine", "mine.UNUSED = 5\nOther = mine.make(2)")
    assert edited == hashes(own_code, "mine.Mine")


def test_a_project_may_move_and_hold_loggers_files_and_generators(own_code, tmp_path):
    text = MINE.replace("* TAU", "* len([HERE, LOG, FILE, LOCK, BAR, choice, environ])") + (
        "import logging, pathlib, threading, rich.progress\n"
        "from os import environ\nfrom random import choice, random\n"
        "HERE = pathlib.Path(__file__).parent / 'data'\nLOG = logging.getLogger(__name__)\n"
        "FILE, LOCK, BAR = open(__file__), threading.Lock(), rich.progress.Progress()\n"
        "BAR.add_task('timed')\nrandom()\n"
    )
    found = []
    for project in (own_code, Project(tmp_path / "elsewhere")):
        project.write(mine=text)
        found.append(hashes(project, "mine.Mine"))
    assert found[0] == found[1] and "the value of mine.HERE" in found[0]


NOTEBOOK = """
from dataclasses import dataclass
from algos.online.er import ER

@dataclass(frozen=True, kw_only=True)
class Settings(ER.Config):
    tau: float = 1.0

SCALE = 2
def helper(x):
    return x + 3

class Mine(ER):
    Config = Settings
    def forward(self, images):
        return helper(super().forward(images)) * SCALE  # why
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("# why", "# other words", False),
        ("SCALE = 2", "\n\nSCALE = 2", False),
        ("SCALE = 2", "SCALE = 4", True),
        ("* SCALE", "/ SCALE", True),
        ("x + 3", "x + 4", True),
        ("1.0", "2.0", True),
    ],
)
def test_a_class_without_a_source_file(old, new, counts):
    def cell(text):
        exec(text, namespace := {"__name__": "__main__"})
        return source_hashes(namespace["Mine"])

    before = cell(NOTEBOOK)
    assert (cell(NOTEBOOK.replace(old, new)) != before) == counts
    assert "algos.online.er" in before


def test_a_patch_of_algos_is_code_of_the_methods_that_use_it(monkeypatch):
    def doubled(factor, original=losses.count_labels):
        return functools.wraps(original)(lambda *given: factor * original(*given))

    from algos.parts import centroids

    plain = {name: source_hashes(METHODS[name]) for name in ("delta", "tae")}
    monkeypatch.setattr(centroids, "ADDED", 1, raising=False)
    assert source_hashes(METHODS["delta"]) == plain["delta"]
    assert source_hashes(METHODS["tae"]) != plain["tae"]
    seen = [plain["delta"]]
    for owner, name, value in (
        (losses, "count_labels", doubled(2)),
        (losses, "count_labels", doubled(3)),
        (backbones, "PIXEL_MEAN", (0.5, 0.5, 0.5)),
        (METHODS["delta"], "forward", lambda self, images: images),
        (torch.nn.functional, "relu", lambda maps: maps),
    ):
        monkeypatch.setattr(owner, name, value)
        seen.append(source_hashes(METHODS["delta"]))
        assert changed_modules(*seen[-2:]).endswith(f".{name}")


def test_an_assignment_to_a_library_is_code(own_code, monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "relu", torch.nn.functional.relu)
    patch = "import torch.nn.functional as F\nF.relu = F.{}"
    gelu, silu = (hashes(own_code, "Toy", patch.format(name)) for name in ("gelu", "silu"))
    assert changed_modules(gelu, silu) == "the value of torch.nn.functional.relu"


def test_training_is_not_taken_for_a_patch(digits, tmp_path):
    settings = {"batch_size": 500, "memory_size": 5, "backbone": "resnet32", "precision": "fp32"}
    finish(start(digits, tmp_path, METHODS["er"], "validation", settings | {"optimizer": "muon"}))
    assert patched_algos() == []


leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("abc")
values = st.recursive(
    leaves | st.frozensets(st.text("abc")),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text("abc"), inner),
    max_leaves=8,
)


@seeded
@given(values, values)
def test_a_copy_has_the_same_digest_and_another_value_has_not(one, other):
    digest = Digest()
    assert digest(one) == digest(pickle.loads(pickle.dumps(one)))
    assert digest(one) != digest(other) or one == other


def test_arrays_and_objects_count_by_content():
    def made(n):
        steps = OrderedDict(step=n)
        return [np.full(9999, n), np.float32(n), torch.nn.Dropout(n / 9), steps, range(n)]

    for one, same, other in zip(made(1), made(1), made(2), strict=True):
        assert Digest()(one) == Digest()(same) != Digest()(other)


def test_another_process_finds_the_same_hashes(own_code):
    own_code.write(mine=MINE.replace('{"a": 1}', '{"a": {"x", "y", "z", Toy}}'))
    program = (
        "import mine; from orchestrator.runs.code import source_hashes;"
        "print(source_hashes(mine.Mine))"
    )
    env = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", program]
    output = subprocess.check_output(command, cwd=own_code.folder, env=env, text=True)
    assert output.strip() == str(hashes(own_code, "mine.Mine"))
