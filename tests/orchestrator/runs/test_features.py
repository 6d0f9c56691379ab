"""A frozen backbone sees each image once, however many runs and launches there are."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from algos import METHODS
from algos.data import Reader
from algos.parts.backbones import BACKBONES, make_backbone
from orchestrator.errors import BadInput
from orchestrator.runs import features
from orchestrator.runs.predictor import Predictor
from orchestrator.runs.run import Run, RunOptions
from orchestrator.runs.settings import make_config
from orchestrator.runs.spec import RunSpec
from orchestrator.stopping import Interrupted
from orchestrator.store.location import Location
from orchestrator.streams.stream import RunData
from tests.support.commands import Command


class Counted(nn.Linear):
    def __init__(self, side):
        super().__init__(3 * side**2, 12)
        self.weight.data = torch.randn(self.weight.shape, generator=torch.Generator())
        self.bias.data.zero_()

    def forward(self, images):
        if images.any():  # Not the look at its width.
            torch.passed.append(len(images))
        return super().forward(images.flatten(1))


@pytest.fixture
def passed(monkeypatch):
    """Kept where it is no part of the backbone's code."""
    monkeypatch.setitem(BACKBONES, "counted", Counted)
    monkeypatch.setattr(torch, "passed", [], raising=False)
    monkeypatch.setattr(features, "PIECE", 64)
    return torch.passed


@pytest.fixture
def finish(digits, tmp_path):
    def finish(name, out, split="validation", stop=lambda: False, **settings):
        config = make_config(METHODS[name], {"backbone": "counted", "input_size": 8} | settings)
        spec = RunSpec(
            method=METHODS[name],
            config=config,
            seed=0,
            stream=digits.manifest,
            split=split,
            code={},
        )
        options = RunOptions(device="cpu", save_seconds=50, should_stop=stop)
        options = replace(options, features=Location.of(tmp_path / "features"))
        data = RunData.scored_on(split, digits.shards)
        run = Run(spec, data, Location.of(tmp_path / out), options)
        while run.running:
            run.advance()
        assert run.record.status == "completed", run.record.error
        return run

    return finish


def test_trials_methods_and_final_runs_share_the_features(finish, passed, digits):
    searched = sum(map(sum, digits.manifest.trained_counts("validation")))
    assert searched < digits.images("train")
    finish("air", "a", width=20)
    assert sum(passed) == searched + digits.images("validation")
    finish("ranpac", "b", width=20)
    final = finish("simplecil", "c", "test")
    assert sum(passed) == sum(map(digits.images, ("train", "validation", "test")))

    shard = digits.shard("test", 0)  # Of images, the model says what it said of their features.
    rows = Reader(shard.images, shard.labels, torch.device("cpu"))
    batch = rows.fetch(torch.arange(len(rows)))
    right = batch.labels[final.engine.predict(batch.images) == batch.labels]
    assert right.bincount().tolist() == final.record.class_correct[-1][:2]

    passed.clear()
    finish("simplecil", "d", "test", input_size=10)
    assert sum(passed) == digits.images("train") + digits.images("test")


def test_runs_side_by_side_wait_for_each_other(finish, passed, digits):
    finish("simplecil", "warm", input_size=9)  # Hashing code is not for threads.
    once = sum(passed)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda out: finish("simplecil", out), "ab"))
    assert sum(passed) == 2 * once
    assert runs[0].record.weights_sha256 == runs[1].record.weights_sha256


def test_a_stop_or_a_damaged_file_costs_one_piece(finish, passed, tmp_path):
    with pytest.raises(Interrupted):
        finish("simplecil", "a", stop=lambda: sum(passed) > 200)
    resumed, spent = finish("simplecil", "a").record, sum(passed)
    files = list(tmp_path.glob("features/*/*/features.npy"))
    rows = sum((file.stat().st_size - 160) // 48 for file in files)
    assert rows <= spent <= rows + 64
    files[0].write_bytes(files[0].read_bytes()[:-40] + bytes(40))
    assert finish("simplecil", "b").record.weights_sha256 == resumed.weights_sha256
    assert 0 < sum(passed) - spent <= 64


@pytest.fixture
def vit(tmp_path, monkeypatch):
    """Of 160 pixels. Its name is registered until the test ends."""
    save_file(timm.create_model("test_vit", num_classes=0).state_dict(), tmp_path / "w.safetensors")
    name = f"timm:test_vit@{tmp_path / 'w.safetensors'}"
    yield make_config(METHODS["air"], {"backbone": name}).backbone
    del BACKBONES[name]


@pytest.mark.parametrize(("input_size", "patches"), [(None, 100), (48, 9)])
def test_a_vit_runs_at_the_input_size(vit, input_size, patches):
    backbone, seen = make_backbone(vit, 16, input_size), []
    backbone.network.network.patch_embed.register_forward_hook(lambda *all: seen.append(all[2]))
    assert backbone(torch.zeros(2, 3, 16, 16, dtype=torch.uint8)).shape == (2, 64)
    assert seen[0].numel() == 2 * patches * 64


def test_a_sweep_keeps_the_features_and_its_model_predicts(vit, digits, tmp_path):
    settings = [f"--set=backbone={vit}", "--set=input_size=32", "--set=width=50", "--samples=2"]
    Command(
        tmp_path, "tune", "--space=air", f"--data={digits.location}", "--out=s", *settings
    ).finish()
    assert len(list(tmp_path.glob("s/features/*"))) == 1 and not list(
        tmp_path.glob("s/*/*/features")
    )
    assert "Pretrained" in (tmp_path / "s" / "report.html").read_text()
    Image.fromarray(digits.shard("test", 0).images[0]).save(tmp_path / "one.png")
    assert Predictor(tmp_path / "s")([tmp_path / "one.png"])[0] in digits.manifest.classes


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("vit_small_patch14_dinov2.lvd142", "vit_small_patch14_dinov2.lvd142m"),
        ("resnett18", "resnet18"),
    ],
)
def test_an_unknown_backbone_is_refused_with_the_nearest(typed, nearest):
    with pytest.raises(BadInput, match=f"The nearest is timm:{nearest}\\."):
        make_config(METHODS["simplecil"], {"backbone": f"timm:{typed}"})
