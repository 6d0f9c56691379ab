"""A finished model keeps learning."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image

from algos.data import Reader
from algos.parts.backbones import BACKBONES, ResNet
from orchestrator import LongTail
from orchestrator.errors import BadInput
from orchestrator.runs.final import Order, run_final
from orchestrator.runs.predictor import Predictor
from orchestrator.runs.run import RunOptions
from orchestrator.runs.spec import RunSpec
from orchestrator.stopping import Interrupted
from orchestrator.store import metrics
from orchestrator.store.curves import read_curves
from orchestrator.store.location import Location
from orchestrator.streams.draft import Drafter
from orchestrator.streams.stream import Stream
from orchestrator.streams.writer import build_stream

SETTINGS = {
    "er": {"memory_size": 12, "batch_size": 4, "replay_size": 8, "optimizer": "adam", "lr": 0.01},
    "tae": {"first_epochs": 2, "epochs": 2, "batch_size": 8, "lr": 0.02, "memory_per_class": 2},
}
CLASSES = {"old": "0,1,2,3", "new": "4,5", "newer": "6,7,8,9", "both": "3,1,4", "small": "4,5"}


@pytest.fixture(scope="module", autouse=True)
def _small_and_unhashed():
    """Hashing the code takes longer than these runs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("resnet32", "reduced_resnet18"):
            patch.setitem(BACKBONES, name, lambda _: ResNet((8,), 1, False, False))
        patch.setattr("orchestrator.runs.final.source_hashes", lambda *_: {})
        patch.setattr("orchestrator.runs.own._edits", lambda *_: "")
        yield


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    def build(name, classes):
        tasks, size = len(classes.split(",")) // 2, 12 if name == "small" else 8
        recipe = LongTail(
            "digits", ratio=0.5, tasks=tasks, head=10, classes=classes, image_size=size
        )
        out = Location.of(tmp_path_factory.mktemp(name) / "stream")
        return str(build_stream(Drafter().draft(recipe), out, print).location)

    return {name: build(name, classes) for name, classes in CLASSES.items()}


@pytest.fixture(scope="module")
def parent(streams, tmp_path_factory):
    train(out := tmp_path_factory.mktemp("parent"), streams["old"])
    return out


def train(out, stream, method="er", **order):
    return run(out, Order(stream=str(stream), method=method, settings=SETTINGS[method], **order))


def go_on(out, parent, stream, should_stop=lambda: False, **order):
    return run(out, Order(stream=str(stream), parent=str(parent), **order), should_stop=should_stop)


def run(out, order, **options):
    record = run_final(
        order, Location.of(out), RunOptions(device="cpu", save_seconds=60, **options)
    )
    assert record.status == "completed", record.error
    return record


def result(record, out):
    curves = read_curves(Location.of(out)).to_pylist()
    return record.weights_sha256, record.class_correct, record.accuracies, record.steps, curves


@pytest.mark.parametrize("method", SETTINGS)
def test_going_on_with_the_same_stream_gives_the_unbroken_run(streams, tmp_path, method):
    whole = train(tmp_path / "whole", streams["old"], method)
    part = train(tmp_path / "part", streams["old"], method, first_tasks=1)
    rest = go_on(tmp_path / "rest", tmp_path / "part", streams["old"])
    assert result(rest, tmp_path / "rest") == result(whole, tmp_path / "whole")
    assert (rest.parent["id"], rest.parent["weights_sha256"]) == (part.id, part.weights_sha256)
    assert rest.exact and rest.steps == rest.planned_steps


def test_the_score_covers_old_and_new_classes_again_and_again(streams, parent, tmp_path):
    go_on(tmp_path / "a", parent, streams["new"])
    go_on(tmp_path / "b", tmp_path / "a", streams["newer"], first_tasks=1)
    record = go_on(tmp_path / "c", tmp_path / "b", streams["newer"])
    at_once = go_on(tmp_path / "d", tmp_path / "a", streams["newer"])
    assert result(record, tmp_path / "c") == result(at_once, tmp_path / "d")
    assert record.stream == at_once.stream and record.tasks == 5

    model, correct = Predictor(tmp_path / "c", device="cpu"), dict.fromkeys("0123456789", 0)
    for name in ("old", "new", "newer"):
        stream = Stream.open(Location.of(streams[name]))
        for shard in stream.shards("test"):
            rows = Reader(shard.images, shard.labels, torch.device("cpu"))
            guesses = model.engine.predict(rows.fetch(torch.arange(len(rows))).images)
            for label, guess in zip(shard.labels, guesses, strict=True):
                true = stream.manifest.classes[label]
                correct[true] += model.classes[guess] == true
    assert dict(zip(model.classes, record.class_correct[-1], strict=True)) == correct
    assert record.final_accuracy == pytest.approx(100 * sum(correct.values()) / 440)
    Image.fromarray(shard.images[0]).save(tmp_path / "image.png")
    assert model([tmp_path / "image.png"]) == [model.classes[guesses[0]]]
    assert RunSpec.of(record, type(model.engine.learner)).id == record.id != at_once.id


def test_old_classes_without_their_stream_are_left_out_and_named(streams, tmp_path):
    shutil.copytree(streams["old"], tmp_path / "here")
    old = train(tmp_path / "parent", tmp_path / "here")
    shutil.move(tmp_path / "here", tmp_path / "there")
    blind = go_on(tmp_path / "blind", tmp_path / "parent", streams["new"])
    given = {"old_streams": [str(tmp_path / "there")]}
    told = go_on(tmp_path / "told", tmp_path / "parent", streams["new"], **given)
    assert blind.weights_sha256 == told.weights_sha256 and blind.id != told.id
    assert blind.class_correct[-1] == [0] * 4 + told.class_correct[-1][4:]
    assert blind.final_accuracy == pytest.approx(metrics.accuracy(told, [4, 5]))
    assert f"leaves out 4 old classes ({', '.join(old.stream['classes'])})" in blind.notes[1]
    assert "leaves out" not in " ".join(told.notes)
    for metric in metrics.RANKING:  # As a report does.
        for tasks in (1, 2, 3):
            metrics.measure(blind, metric, tasks)


def test_a_sweeps_run_finds_the_sweeps_stream(streams, parent, tmp_path):
    shutil.copytree(streams["old"], tmp_path / "streams" / "digits")
    shutil.copytree(parent, final := tmp_path / "final" / "id")
    record = json.loads((final / "record.json").read_text())
    del record["streams"], record["parent"]  # As an earlier version wrote it.
    (final / "record.json").write_text(json.dumps(record))
    assert all(go_on(tmp_path / "out", final, streams["new"]).scored_counts)


def test_it_resumes_and_only_as_itself(streams, parent, tmp_path):
    expected = go_on(tmp_path / "whole", parent, streams["newer"], settings={"lr": 0.02})
    assert "lr was 0.01 and is now 0.02" in expected.notes[1]
    for stop_at in (0, 2, 6):
        with pytest.raises(Interrupted):
            stops = iter([False] * stop_at + [True])
            go_on(tmp_path / "out", parent, streams["newer"], stops.__next__, settings={"lr": 0.02})
    record = go_on(tmp_path / "out", parent, streams["newer"], settings={"lr": 0.02})
    assert result(record, tmp_path / "out") == result(expected, tmp_path / "whole")
    with pytest.raises(BadInput, match=f"holds a run that went on from {record.parent['id']}"):
        train(tmp_path / "out", streams["newer"])


@pytest.mark.parametrize(
    ("stream", "order", "words"),
    [
        ("both", {}, r"already knows these classes of .*: (1, 3|3, 1)\. "),
        ("old", {}, "already knows"),
        ("small", {}, "--image-size 8"),
        ("new", {"seed": 1}, "seed 1, only with 0"),
        ("new", {"method": "tae"}, "is a run of er, not of tae"),
        ("new", {"config": "any"}, "or else with --config"),
        ("new", {"parent": None}, "Say what to train"),
        ("new", {"first_tasks": 2}, "--first-tasks"),
        ("new", {"settings": {"backbone": "resnet32"}}, "backbone=reduced_resnet18"),
        ("new", {"settings": {"memory_size": 4}}, "cannot shrink"),
        ("new", {"settings": {"readout": "lda"}}, "does not fit these settings: readout was"),
        ("new", {"old_streams": ["newer"]}, "not a stream that the model has learnt"),
        ("new", {"parent": "new"}, "is not a run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    streams, parent, tmp_path, stream, order, words
):
    order = Order(**{"stream": streams[stream], "parent": str(parent)} | order)
    order = replace(
        order,
        parent=streams.get(order.parent, order.parent),
        old_streams=[streams[name] for name in order.old_streams],
    )
    with pytest.raises(BadInput, match=words):
        run(tmp_path / "out", order)
    assert not (tmp_path / "out").exists()


def test_the_parent_is_never_written_to(streams, parent):
    with pytest.raises(BadInput, match="another folder"):
        go_on(parent, parent, streams["new"])
