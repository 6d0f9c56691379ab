"""Runs that start alike share that start, and end with the bits that they would get alone."""

from dataclasses import dataclass

import pytest

from algos import METHODS
from algos.acting import Later
from algos.config import Recipe
from algos.testing import LearnerFault, check_learner
from orchestrator import LongTail
from orchestrator.runs.run import Run, RunOptions
from orchestrator.runs.spec import RunSpec
from orchestrator.runs.starts import Starts, start_names
from orchestrator.store.curves import read_curves
from orchestrator.store.location import Location
from orchestrator.streams.draft import Drafter
from orchestrator.streams.stream import RunData
from orchestrator.streams.writer import build_stream
from tests.support.runs import finish
from tests.support.toy import Toy, ToyConfig

SHORT = {"first_epochs": 1, "epochs": 1, "batch_size": 16, "lr": 0.01, "backbone": "tiny"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = Location.of(tmp_path_factory.mktemp("starts"))
    recipe = LongTail("digits", ratio=0.5, tasks=2, head=6, classes="0,1,2,3")
    stream = build_stream(Drafter().draft(recipe), folder / "stream", print)
    data = RunData.scored_on("validation", stream.shards)

    def run(out, method, settings, starts=None, **options):
        short = {name: value for name, value in SHORT.items() if hasattr(method.Config, name)}
        config = method.Config(**short | settings)
        spec = RunSpec(
            method=method,
            config=config,
            seed=0,
            stream=stream.manifest,
            split="validation",
            code={},
        )
        starts = starts and Starts(Location.of(starts), start_names(spec))
        options = RunOptions(device="cpu", save_seconds=60, starts=starts, **options)
        record = finish(Run(spec, data, Location.of(out), options))
        assert record.status == "completed", record.error
        return record

    return run


@pytest.fixture(autouse=True)
def _tiny_backbone(monkeypatch):
    from torch import nn

    from algos.parts.backbones import BACKBONES

    def tiny(image_size):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, 16), nn.BatchNorm1d(16))

    monkeypatch.setitem(BACKBONES, "tiny", tiny)


def shared_tasks(run, folder, method, leader, follower, every=(None, None)):
    run(folder / "leader", method, leader, folder / "starts", evaluate_every=every[0])
    forked = run(folder / "forked", method, follower, folder / "starts", evaluate_every=every[1])
    alone = run(folder / "alone", method, follower, evaluate_every=every[1])
    curves = [read_curves(Location.of(folder / name)) for name in ("forked", "alone")]
    assert curves[0] == curves[1] and "lr" in curves[0]["name"].to_pylist()
    for name in ("weights_sha256", "class_correct", "steps"):
        assert getattr(forked, name) == getattr(alone, name)
    assert forked.train_seconds >= forked.shared_seconds
    return forked.shared_tasks


@pytest.mark.parametrize(
    ("name", "common", "own", "tasks"),
    [
        ("tae", {}, {"gamma2": 0.3, "gamma3": 0.2, "beta": 0.9, "p": 0.1, "epochs": 2}, 1),
        ("tae", {"first_loss": "full"}, {"gamma2": 0.3}, 0),
        ("tae", {"first_loss": "full"}, {"p": 0.1}, 1),
        ("tae", {}, {"lr": 0.02}, 0),
        ("icarl", {"optimizer": "muon"}, {"distillation": 3.0, "readout": "linear"}, 1),
        ("delta", {"readout": "lda"}, {"readout": "linear"}, 2),
    ],
)
def test_a_fork_has_the_bits_of_a_run_alone(run, tmp_path, name, common, own, tasks):
    assert shared_tasks(run, tmp_path, METHODS[name], common, common | own) == tasks


@pytest.mark.parametrize(
    "name", [name for name, method in METHODS.items() if issubclass(method.Config, Recipe)]
)
def test_read_outs_share_all_training(run, tmp_path, name):
    method = METHODS[name]
    common = {"backbone": "resnet32"} if name == "memo" else {}  # It needs a ResNet's stages.
    own = {"test_flip": True} | ({"readout": "lda"} if method.Config().keeps_images() else {})
    assert shared_tasks(run, tmp_path, method, common, common | own) == 2


@pytest.mark.parametrize(
    ("own", "every", "tasks"),
    [({}, (1, 1), 2), ({}, (None, 1), 0), ({"readout": "class_mean"}, (1, 1), 0)],
)
def test_anytime_accuracy_is_shared_only_where_it_is_the_same(run, tmp_path, own, every, tasks):
    assert shared_tasks(run, tmp_path, METHODS["er"], {}, own, every) == tasks


@dataclass(frozen=True, kw_only=True)
class FibbingConfig(ToyConfig):
    scale: Later[float] = 1.0


class Fibbing(Toy):
    Config = FibbingConfig

    def loss(self, task, batch):
        return {"ce": self.config.scale * super().loss(task, batch)["ce"]}


class Honest(Fibbing):
    def loss(self, task, batch):
        return (Fibbing if task else Toy).loss(self, task, batch)


class EarlyTaE(METHODS["tae"]):
    def logits(self, images):
        return self.config.gamma2 * super().logits(images)


def test_a_false_declaration_is_caught_and_harms_no_run(run, tmp_path):
    with pytest.raises(LearnerFault, match="scale is declared to act from task 2, but task 1"):
        check_learner(Fibbing)
    check_learner(Honest)
    assert shared_tasks(run, tmp_path / "a", Fibbing, {}, {"scale": 2.0}) == 0
    assert shared_tasks(run, tmp_path / "b", Honest, {}, {"scale": 2.0}) == 1


def test_a_subclass_shares_what_it_has_not_read(run, tmp_path):
    assert shared_tasks(run, tmp_path / "a", EarlyTaE, {}, {"gamma2": 2.0}) == 0
    assert shared_tasks(run, tmp_path / "b", EarlyTaE, {}, {"p": 0.1}) == 1
    assert shared_tasks(run, tmp_path / "c", EarlyTaE, {}, {"readout": "lda"}) == 0


def test_a_start_that_is_damaged_or_from_other_hardware_is_trained_again(run, tmp_path):
    starts = tmp_path / "starts"
    run(tmp_path / "a", Honest, {}, starts)
    first = next(starts.glob("*-1"))
    first.write_bytes(first.read_bytes()[:-1])
    assert run(tmp_path / "b", Honest, {"scale": 2.0}, starts).shared_tasks == 0
    assert run(tmp_path / "c", Honest, {"scale": 3.0}, starts).shared_tasks == 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "another")
        assert run(tmp_path / "d", Honest, {"scale": 4.0}, starts).shared_tasks == 0
