"""What a run leaves of its way: curves, TensorBoard events and each task's model."""

import itertools
import math
import struct
from contextlib import suppress
from dataclasses import replace

import pytest
from tensorboardX.proto.event_pb2 import Event

from algos import METHODS
from algos.parts.backbones import BACKBONES, ResNet
from orchestrator import LongTail
from orchestrator.errors import BadInput
from orchestrator.runs import checkpoint
from orchestrator.runs.tensorboard import log_latest_task
from orchestrator.stopping import Interrupted
from orchestrator.store import metrics
from orchestrator.store.curves import CURVES, read_curves, readable_name
from orchestrator.store.location import Location
from orchestrator.store.run_folder import read_model
from orchestrator.streams.draft import Drafter
from orchestrator.streams.writer import build_stream
from tests.support.runs import finish, start
from tests.support.toy import Toy

SMALL = {"batch_size": 4}


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    recipe = LongTail("digits", ratio=0.5, tasks=2, head=10, classes="0,1,2,3", image_size=8)
    return build_stream(Drafter().draft(recipe), Location.of(tmp_path_factory.mktemp("s")), print)


@pytest.fixture(autouse=True)
def _small_backbones(monkeypatch):
    for name in ("resnet32", "reduced_resnet18"):
        monkeypatch.setitem(BACKBONES, name, lambda _: ResNet((8,), 1, False, False))


def points(out, name=None):
    rows = [tuple(row.values()) for row in read_curves(Location.of(out)).to_pylist()]
    return [(task, step, value) for task, step, one, value in rows if one == name] if name else rows


class Talkative(Toy):
    def loss(self, task, batch):
        self.log("images (n)", len(batch))
        return super().loss(task, batch)


def test_curves_reach_the_file_the_callbacks_and_tensorboard(stream, tmp_path):
    run = start(stream, tmp_path, Talkative, settings=SMALL, after_task=log_latest_task)
    record = finish(run)
    losses = points(tmp_path, "loss/ce")
    assert [step for _, step, _ in losses] == list(range(1, record.steps + 1))
    assert [value for *_, value in points(tmp_path, "test_accuracy")] == record.accuracies
    assert points(tmp_path, "test_forgetting") == [(2, record.steps, metrics.forgetting(record))]
    assert run.latest() == {
        "test_accuracy": record.final_accuracy,
        "test_incremental_accuracy": record.incremental_accuracy,
        "test_mean_class_accuracy": record.mean_class_accuracy,
        "test_tail_accuracy": metrics.METRICS["tail"](record),
        "test_forgetting": metrics.forgetting(record),
        "train/loss/ce": losses[-1][2],
        "train/lr": 0.01,
        "train/images _n_": points(tmp_path, "images (n)")[-1][2],
    }
    assert start(stream, tmp_path, Talkative, settings=SMALL).latest() == run.latest()

    logged, folder = {}, f"tensorboard/Talkative,batch_size=4,seed=0,{record.id[:6]}"
    data = b"".join(file.read_bytes() for file in sorted((tmp_path / folder).iterdir()))
    while data:
        end = 12 + struct.unpack("<Q", data[:8])[0]
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        for one in event.summary.value:
            logged.setdefault(one.tag, []).append((event.step, pytest.approx(one.simple_value)))
    assert logged["train/loss/ce"] == [point[1:] for point in losses]
    assert logged["test/accuracy"] == list(enumerate(record.accuracies, 1))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("delta", {"memory_size": 8, "weight_average": 0.5}),
        ("icarl", {"first_epochs": 2, "epochs": 1, "weight_average": 0.5}),
    ],
)
def test_anytime_accuracy_changes_no_weight_and_stops_double_no_point(
    stream, tmp_path, name, settings
):
    same = {"method": METHODS[name], "settings": SMALL | settings | {"lr": 0.02}}
    plain = finish(start(stream, tmp_path / "plain", **same))
    watched = finish(start(stream, tmp_path / "watched", **same, evaluate_every=2))
    anytime = points(tmp_path / "watched", "test_anytime_accuracy")
    assert [step for _, step, _ in anytime] == list(range(2, plain.steps + 1, 2))

    calls, record = itertools.count(1), None
    while not record:
        with suppress(Interrupted):
            stops = {"evaluate_every": 2, "should_stop": lambda: next(calls) % 5 == 0}
            record = finish(start(stream, tmp_path / "broken", **same, **stops))
    assert points(tmp_path / "broken") == points(tmp_path / "watched")
    assert record.weights_sha256 == watched.weights_sha256 == plain.weights_sha256


def test_anytime_accuracy_at_a_tasks_end_is_the_tasks_accuracy(stream, tmp_path):
    settings = SMALL | {"memory_size": 8}
    finish(start(stream, tmp_path, METHODS["delta"], settings=settings, evaluate_every=1))
    assert set(points(tmp_path, "test_accuracy")) < set(points(tmp_path, "test_anytime_accuracy"))


def test_within_an_offline_task_the_methods_own_head_is_scored(stream, tmp_path):
    def anytime(readout):
        settings = SMALL | {"first_epochs": 2, "epochs": 2, "lr": 0.02, "readout": readout}
        finish(
            start(stream, tmp_path / readout, METHODS["icarl"], settings=settings, evaluate_every=2)
        )
        return points(tmp_path / readout, "test_anytime_accuracy")

    assert anytime("class_mean") == anytime("linear")


def test_a_method_that_cannot_score_within_a_task_trains_on(stream, tmp_path):
    class Shy(Toy):
        def scoring_midway(self):
            raise KeyError("no means yet")

    record = finish(start(stream, tmp_path, Shy, evaluate_every=1))
    assert record.status == "completed" and "no means yet" in record.notes[0]


def test_a_diverged_run_keeps_its_curves(stream, tmp_path):
    record = finish(start(stream, tmp_path, settings={"fault": "nan"}))
    assert "loss/ce (nan) went first" in record.error
    assert {(task, math.isnan(one)) for task, _, one in points(tmp_path, "loss/ce")} == {
        (1, False),
        (2, True),
    }


def test_damaged_curves_cost_only_themselves(stream, tmp_path):
    start(stream, tmp_path).advance()
    (tmp_path / CURVES).write_bytes((tmp_path / CURVES).read_bytes()[:-9])
    assert read_curves(Location.of(tmp_path)).column_names == ["task", "step", "name", "value"]
    assert finish(start(stream, tmp_path)).status == "completed"
    assert {task for task, *_ in points(tmp_path)} == {2}


def test_a_name_is_short_and_fit_for_a_file(stream, tmp_path):
    record = start(stream, tmp_path).record
    odd = replace(record, config=(chosen := {"a": "timm:x/y", "b": (0.51234, 1)}), chosen=chosen)
    assert readable_name(odd) == f"Toy,a=timm_x_y,b=0.512+1,seed=0,{record.id[:6]}"
    many = dict.fromkeys(map(str, range(100)), 1)
    assert len(readable_name(replace(record, config=many, chosen=many))) < 100


@pytest.mark.parametrize("split", ["test", "validation"])
def test_each_tasks_model_is_kept_on_request(stream, tmp_path, split):
    run, hashes = start(stream, tmp_path, split=split, keep_models=True), []
    with pytest.raises(BadInput, match="its status is running"):
        read_model(Location.of(tmp_path), 1)
    while run.running:
        run.advance()
        hashes.append(checkpoint.state_sha256(run.engine.learner.state_dict()))
    models = [checkpoint.unpack(*read_model(Location.of(tmp_path), task)) for task in (1, 2, None)]
    kept = [checkpoint.state_sha256(state["learner"]) for state, _ in models]
    assert kept == [*hashes, run.record.weights_sha256]


def test_a_model_that_is_not_there_is_explained(stream, tmp_path):
    finish(start(stream, tmp_path))
    next(tmp_path.glob("checkpoints/*.pt")).write_bytes(b"damaged")
    for task, words in ((1, "--keep-models"), (2, "missing or damaged"), (3, "from 1 to 2")):
        with pytest.raises(BadInput, match=words):
            read_model(Location.of(tmp_path), task)
