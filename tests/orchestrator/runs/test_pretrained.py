import json

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants, try_to_load_from_cache
from PIL import Image
from safetensors.torch import save_file

from algos import METHODS
from algos.parts.backbones import BACKBONES, make_backbone
from algos.testing import check_learner
from orchestrator.errors import BadInput
from orchestrator.reporting.outputs import Report, read_places
from orchestrator.runs.backbones import check_backbones
from orchestrator.runs.code import source_hashes
from orchestrator.runs.predictor import Predictor
from orchestrator.runs.settings import make_config
from orchestrator.store.location import Location
from tests.support.runs import finish, start

# A few hundred thousand parameters, and a normalisation that is not ImageNet's.
SMALL = "test_resnet"


@pytest.fixture(autouse=True)
def _offline_and_tidy(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    before = dict(BACKBONES)
    yield
    BACKBONES.clear()
    BACKBONES.update(before)


def registered(name):
    return make_config(METHODS["tae"], {"backbone": name}).backbone


def assert_same_features(name, network):
    pixels, facts = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8), network.pretrained_cfg
    mean, deviation = (torch.tensor(facts[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = network.eval().forward_features((pixels / 255 - mean) / deviation).mean((2, 3))
    torch.testing.assert_close(make_backbone(registered(name), 64).eval()(pixels), expected)


@pytest.mark.skipif(
    not try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors"),
    reason="needs timm/resnet18.a1_in1k in the Hugging Face cache",
)
def test_a_model_by_its_timm_name():
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert_same_features("timm:resnet18.a1_in1k", network)


@pytest.mark.parametrize(("file", "save"), [("W.safetensors", save_file), ("w.pth", torch.save)])
def test_weights_from_a_file_count_as_code(tmp_path, file, save):
    name, hashes = f"timm:{SMALL}@{tmp_path / file}", set()
    for _ in range(2):
        BACKBONES.pop(name, None)
        network = timm.create_model(SMALL)
        save(network.state_dict(), tmp_path / file)
        assert_same_features(name, network)
        hashes.add(source_hashes(METHODS["tae"], [name])[name])
    assert len(hashes) == 2


@pytest.mark.parametrize("method", ["delta", "tae"])
def test_the_methods_keep_their_contract(tmp_path, method):
    torch.save(timm.create_model(SMALL).state_dict(), tmp_path / "w.pth")
    check_learner(METHODS[method], backbone=registered(f"timm:{SMALL}@{tmp_path}/w.pth"), lr=1e-3)


def test_a_run_is_marked_and_predicts_without_the_file(tmp_path, digits):
    torch.save(timm.create_model(SMALL).state_dict(), weights := tmp_path / "w.pth")
    name = registered(f"timm:{SMALL}@{weights}")
    settings = {"backbone": name, "batch_size": 256, "augment": False}
    finish(start(digits, tmp_path / "r", METHODS["delta"], settings=settings))
    del BACKBONES[name]  # And with it the weights that this process has read.
    weights.unlink()
    assert json.loads((tmp_path / "r/record.json").read_text())["pretrained"]
    assert "Pretrained, not trained" in Report(*read_places([Location.of(tmp_path / "r")])).page()
    Image.fromarray(np.zeros((8, 8), np.uint8)).save(image := tmp_path / "a.png")
    assert Predictor(tmp_path / "r")([image])[0] in digits.manifest.classes


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("timm:resnet19", None, "timm has no model"),
        ("timm:hf-hub:someone/resnet18", None, "timm has no model"),
        (f"timm:{SMALL}@FILE", None, "Cannot load.*No such file"),
        (f"timm:{SMALL}@FILE", {"conv1.weight": len}, "more than tensors"),
        (f"timm:{SMALL}@FILE", {"other": torch.zeros(1)}, "not a whole test_resnet"),
    ],
)
def test_what_cannot_be_loaded_is_refused(tmp_path, name, content, words):
    if content:
        torch.save(content, tmp_path / "w.pth")
    with pytest.raises(BadInput, match=words):
        check_backbones([registered(name.replace("FILE", str(tmp_path / "w.pth")))], 32)
