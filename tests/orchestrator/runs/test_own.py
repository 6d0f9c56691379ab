"""Finding a user's method again, and noticing that it is not the one that was trained."""

import sys
from dataclasses import replace

import pytest
import torch

from algos.parts import backbones
from orchestrator.errors import BadInput
from orchestrator.runs.code import source_hashes
from orchestrator.runs.own import load_method, trained_method
from orchestrator.runs.settings import make_config
from orchestrator.runs.spec import RunSpec
from orchestrator.store.record import VALUE
from tests.support.projects import MINE

TWO = "[mine.make(2), mine.make(3)]"
BACKBONE = """
from torch import nn
from algos.parts.backbones import register_backbone
BUILT = []

@register_backbone
def flat(image_size):
    BUILT[:] = [image_size]
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, 4))
"""


@pytest.fixture
def record_of(digits):
    def record(name, code, backbone="resnet32"):
        method = load_method(name, code)
        config = make_config(method, {"backbone": backbone})
        backbones.make_backbone(backbone, digits.manifest.image_size)
        code = source_hashes(method, [backbone])
        return RunSpec(
            method=method, config=config, seed=0, stream=digits.manifest, split="test", code=code
        ).new_record()

    return record


def factor(method):
    cells = [cell.cell_contents for cell in method.forward.__closure__]
    return next(value for value in cells if isinstance(value, int))


def test_an_edit_is_refused_until_it_is_accepted(own_code, record_of):
    record = record_of("Mine", own_code.space("mine.Mine"))
    own_code.write(mine=MINE.replace("UNUSED = 0", "UNUSED = 1  # Not read."))
    trained_method(record, own_code.space("mine.Mine", "", "samples=3"), False)
    own_code.write(mine=MINE.replace("* TAU", "/ TAU"))
    with pytest.raises(BadInput, match=r"other code: mine\. .*--accept-changed-code"):
        trained_method(record, own_code.space("mine.Mine"), False)
    assert trained_method(record, own_code.space("mine.Mine"), True).__name__ == "Mine"


def test_the_live_class_will_do_until_a_value_changes(own_code, record_of):
    record, live = record_of("Mine", own_code.space("mine.Mine")), sys.modules["mine"]
    assert trained_method(record, live.Mine, False) is live.Mine
    with pytest.raises(BadInput, match=r"code=Made neither defines nor imports .* Mine"):
        trained_method(record, live.make(2), False)
    live.TAU = 3
    with pytest.raises(BadInput, match=r"other code.*TAU"):
        trained_method(record, live.Mine, False)


def test_a_users_own_input_size_is_not_taken_for_ours(own_code, record_of):
    record = record_of("Mine", own_code.space("mine.Mine", BACKBONE), "flat")
    record.config["input_size"] = "large"
    assert trained_method(record, own_code.space("mine.Mine", BACKBONE), False)


def test_the_methods_own_file_will_do_unless_the_space_changed_a_value(own_code, record_of):
    file = own_code.folder / "mine.py"
    assert trained_method(record_of("Mine", own_code.space("mine.Mine")), file, False)
    patched = record_of("Mine", own_code.space("mine.Mine", "mine.TAU = 50"))
    with pytest.raises(BadInput, match=r"the value of space_file\.TAU"):
        trained_method(patched, file, False)


def test_a_built_in_method_needs_the_patch_that_it_ran_with(own_code, record_of, monkeypatch):
    plain = record_of("er", None)
    with monkeypatch.context() as patch:
        patch.setattr(backbones, "PIXEL_MEAN", (0, 0, 0))
        patched = record_of("er", None)
        with pytest.raises(BadInput, match="PIXEL_MEAN"):
            trained_method(plain, None, False)
    with pytest.raises(BadInput, match="PIXEL_MEAN"):
        trained_method(patched, None, False)


def test_an_edited_backbone_is_refused(own_code, record_of):
    record = record_of("er", own_code.space("'er'", BACKBONE), "flat")
    assert trained_method(record, own_code.space("'er'", BACKBONE), False)
    with pytest.raises(BadInput, match="space_file:flat"):
        trained_method(record, own_code.space("'er'", BACKBONE.replace("4))", "5))")), False)


def test_an_upgrade_refuses_no_run_but_an_edit_since_does(own_code, record_of):
    record = record_of("Mine", own_code.space("mine.Mine"))
    code = {
        name: "earlier" if name.startswith("algos") else digest
        for name, digest in record.code.items()
        if not name.startswith(VALUE)
    }
    old = replace(record, code=code | {"mine:another_backbone": "x"}, code_has_values=False)
    assert trained_method(old, own_code.space("mine.Mine"), False)
    own_code.write(mine=MINE.replace("TAU = 1.0", "TAU = 2.0"))
    with pytest.raises(BadInput, match="other code"):
        trained_method(old, own_code.space("mine.Mine"), False)


def test_each_run_of_one_name_finds_its_own_class_in_any_order(own_code, record_of):
    first, second = (record_of(name, own_code.space(TWO)) for name in ("Made", "Made-2"))
    assert (first.method, second.method) == ("Made", "Made-2") and first.id != second.id
    for listed in (TWO, "[mine.make(3), mine.make(2)]"):
        found = [trained_method(one, own_code.space(listed), False) for one in (first, second)]
        assert list(map(factor, found)) == [2, 3]


def test_a_name_that_two_classes_have_is_refused_with_the_choices(own_code):
    own_code.write(two="import mine\nSoft, Hard = mine.make(2), mine.make(3)")
    file = own_code.folder / "two.py"
    with pytest.raises(BadInput, match="Choose: Soft, Hard"):
        load_method("Made", file)
    assert factor(load_method("Hard", file)) == 3
    assert issubclass(load_method("mine.Mine", file), torch.nn.Module)
