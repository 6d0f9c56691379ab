import io
import itertools
import json
import os
import resource
import signal

import pytest
import torch

from algos import METHODS
from algos.data import Reader
from algos.parts.backbones import BACKBONES, ResNet
from orchestrator import LongTail
from orchestrator.errors import BadInput, Superseded
from orchestrator.runs.checkpoint import state_sha256
from orchestrator.runs.final import Order, run_final
from orchestrator.runs.run import RunOptions
from orchestrator.stopping import Interrupted
from orchestrator.store.curves import read_curves
from orchestrator.store.location import Location
from orchestrator.store.record import read_record
from orchestrator.store.run_folder import RunFolder, checkpoint_names, read_model
from orchestrator.streams.draft import Drafter
from orchestrator.streams.writer import build_stream
from tests.support.commands import Command
from tests.support.data import write_source
from tests.support.runs import finish, start


def result(record):
    return record.status, record.weights_sha256, record.accuracies, record.class_correct


@pytest.fixture(scope="module")
def unbroken(digits, tmp_path_factory):
    return finish(start(digits, tmp_path_factory.mktemp("unbroken")))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """For the real backbones."""
    folder = tmp_path_factory.mktemp("small")
    recipe = LongTail(write_source(folder / "data", train=(12, 12, 12, 12)), tasks=2)
    return build_stream(Drafter().draft(recipe), Location.of(folder / "stream"), print)


@pytest.fixture
def _shallow(monkeypatch):
    for name in ("resnet32", "reduced_resnet18"):
        monkeypatch.setitem(BACKBONES, name, lambda _: ResNet((8,), 1, False, False))


@pytest.mark.usefixtures("_shallow")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "delta",
            {"memory_size": 9, "readout": "lda", "memory": "balanced", "weight_average": 0.5},
        ),
        ("tae", {"first_epochs": 2, "epochs": 2}),
    ],
)
def test_stopping_at_every_kind_of_safe_point_changes_nothing(tmp_path, name, settings):
    recipe = LongTail(write_source(tmp_path / "data", train=(9, 2, 6, 3)), tasks=2)
    stream = build_stream(Drafter().draft(recipe), Location.of(tmp_path / "stream"), print)
    same = {"method": METHODS[name], "settings": {"batch_size": 8, "lr": 0.02, **settings}}
    expected, cursors = finish(start(stream, tmp_path / "unbroken", **same)), []

    def has_moved():
        return run.engine.cursor != cursors[-1]

    while True:
        run = start(stream, tmp_path / "broken", **same, should_stop=has_moved)
        cursors.append(run.engine.cursor)
        try:
            record = finish(run)
            break
        except Interrupted:
            pass
    assert result(record) == result(expected) and record.status == "completed" and record.exact
    assert {cursor.phase for cursor in cursors} == set(range({"delta": 3, "tae": 5}[name]))
    assert any(cursor.step for cursor in cursors)


def test_scores_are_those_of_the_model_on_all_classes_seen(digits, tmp_path):
    run, expected = start(digits, tmp_path), []
    for task in range(5):
        run.advance()
        hits = []
        for shard in digits.shards("test")[: task + 1]:
            batch = Reader(shard.images, shard.labels, torch.device("cpu")).fetch(torch.arange(88))
            hits += (run.engine.learner(batch.images).argmax(1) == batch.labels).tolist()
        expected.append(100 * sum(hits) / len(hits))
    assert run.record.accuracies == pytest.approx(expected) and len(set(expected)) > 1
    assert run.record.final_accuracy == pytest.approx(expected[-1])
    assert run.record.incremental_accuracy == pytest.approx(sum(expected) / 5)


@pytest.mark.parametrize(("split", "kept"), [("validation", 0), ("test", 1)])
def test_only_a_final_run_keeps_its_model(digits, anywhere, split, kept):
    assert finish(start(digits, anywhere, split=split)).status == "completed"
    assert len(checkpoint_names(anywhere)) == kept


def test_the_hash_sees_every_value_and_no_layout():
    def state(last=0.0, count=2, layout=torch.contiguous_format):
        weight, long = torch.arange(16.0).view(2, 2, 2, 2), torch.zeros(5000)
        long[2500] = last
        return {"weight": weight.to(memory_format=layout), "extra": {1: count, "list": [long]}}

    assert state_sha256(state(layout=torch.channels_last)) == state_sha256(state())
    assert len({state_sha256(one) for one in (state(), state(last=1e-9), state(count=3))}) == 3


@pytest.mark.usefixtures("_shallow")
def test_stored_bytes(digits, unbroken, tmp_path):
    assert (unbroken.model_bytes, unbroken.exemplar_bytes) == (4 * 10 * (3 * 16 * 16 + 1), 0)
    delta = finish(
        start(
            digits,
            tmp_path,
            METHODS["delta"],
            settings={"memory_size": 7, "batch_size": 256, "augment": False},
        )
    )
    assert delta.exemplar_bytes == 7 * 3 * 16 * 16


def test_a_truncated_checkpoint_gives_way_to_the_one_before(digits, tmp_path, unbroken):
    run = start(digits, tmp_path)
    for _ in range(3):
        run.advance()
    os.truncate(max(tmp_path.glob("checkpoints/*.pt")), 100)
    resumed = start(digits, tmp_path)
    assert resumed.engine.cursor.task == 2
    assert result(finish(resumed)) == result(unbroken)
    assert "damaged; continued from the one before" in resumed.record.notes[0]


def test_a_kill_at_any_write_or_delete_loses_nothing(small, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(function):
        def call(*arguments, **options):
            if next(calls) == fatal:
                raise Killed
            return function(*arguments, **options)

        return call

    unbroken = finish(start(small, tmp_path / "unbroken"))
    for fatal in itertools.count():
        calls, out = itertools.count(), tmp_path / str(fatal)
        with monkeypatch.context() as patch:
            patch.setattr(Location, "write", dying(Location.write))
            patch.setattr(Location, "delete", dying(Location.delete))
            try:
                finish(start(small, out, keep_models=True))
                break
            except Killed:
                pass
        reported = read_record(Location.of(out / "record.json"))
        resumed = start(small, out, keep_models=True)
        assert len(resumed.record.accuracies) >= len(reported.accuracies if reported else [])
        assert result(finish(resumed)) == result(unbroken)
        assert read_curves(Location.of(out)) == read_curves(Location.of(tmp_path / "unbroken"))
        assert read_model(Location.of(out), 1)
    assert fatal > 10


def test_a_worker_that_outlives_its_launch_cannot_write(digits, anywhere, unbroken):
    leftover = start(digits, anywhere)
    leftover.advance()
    finish(start(digits, anywhere))
    checkpoints = checkpoint_names(anywhere)
    with pytest.raises(Superseded):
        leftover.advance()
    assert result(read_record(anywhere / "record.json")) == result(unbroken)
    assert checkpoint_names(anywhere) == checkpoints


def test_a_takeover_between_the_check_and_the_rename_still_wins(tmp_path, monkeypatch):
    leftover = RunFolder(Location.of(tmp_path))
    check = leftover._check_owner

    def check_then_stall():
        check()
        RunFolder(Location.of(tmp_path)).write("record.json", b"new")

    monkeypatch.setattr(leftover, "_check_owner", check_then_stall)
    with pytest.raises(Superseded):
        leftover.write("record.json", b"stale")
    assert (tmp_path / "record.json").read_bytes() == b"new"


def test_other_hardware_continues_and_is_recorded(digits, tmp_path):
    start(digits, tmp_path).advance()
    torch.set_num_threads(2)
    try:
        record = finish(start(digits, tmp_path))
    finally:
        torch.set_num_threads(1)
    assert (record.status, record.exact, record.threads) == ("completed", False, 2)
    assert "threads was 1 and is now 2" in record.notes[0]


def test_a_checkpoint_of_other_code_is_used_only_if_accepted(digits, tmp_path):
    start(digits, tmp_path, code={"toy": "old"}).advance()
    assert start(digits, tmp_path, code={"toy": "new"}).engine.cursor.task == 0
    accepted = start(digits, tmp_path, code={"toy": "new"}, accept_changed_code=True)
    assert (accepted.engine.cursor.task, accepted.record.exact) == (1, False)


def test_loading_runs_no_code(digits, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    buffer = io.BytesIO()
    torch.save({"format": 1, "engine": Payload()}, buffer)
    RunFolder(Location.of(tmp_path)).add_checkpoint((1, 0, 0), buffer.getvalue())
    assert "it was not loaded" in start(digits, tmp_path).record.error
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("fault", "status"), [("raise", "failed"), ("nan", "diverged")])
def test_a_faulty_run_has_no_score(digits, tmp_path, fault, status):
    finish(start(digits, tmp_path, settings={"fault": fault}))
    record = json.loads((tmp_path / "record.json").read_text())
    assert (record["status"], record["final_accuracy"]) == (status, None)
    assert record["error"] in (tmp_path / "log.txt").read_text()


def test_the_command_survives_signals_and_a_full_disk_without_ray(small, tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError('a run must not need Ray')")
    out, settings = tmp_path / "run", {"first_epochs": 2, "epochs": 1, "batch_size": 4, "lr": 0.002}
    arguments = ["--stream", small.location, "--out", out, "--save-every", 0.1]
    tae = ["--method", "tae", *(f"--set={name}={value}" for name, value in settings.items())]

    def checkpoints():
        return set(out.glob("checkpoints/*.pt"))

    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        before, command = checkpoints(), Command(tmp_path, "run", *tae, *arguments)
        command.wait_for(lambda: checkpoints() - before)  # noqa: B023
        command.process.send_signal(number)
        assert ("To resume, repeat" in command.finish(status)) == (status > 0)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    before = checkpoints()
    output = Command(tmp_path, "run", *tae, *arguments, preexec_fn=small_disk).finish(1)
    assert "Cannot write" in output and "To resume" in output and "Traceback" not in output
    assert checkpoints() == before and not list(out.rglob("*.partial"))

    Command(tmp_path, "run", "--config", out / "record.json", *arguments).finish()
    expected = finish(start(small, tmp_path / "unbroken", METHODS["tae"], settings=settings))
    assert result(read_record(Location.of(out / "record.json"))) == result(expected)
    with pytest.raises(BadInput, match="seed was 0 and is now 1"):
        run_here(out, stream=str(small.location), method="tae", settings=settings, seed=1)


def test_first_tasks_ends_where_the_whole_run_stood_and_from_goes_on(small, tmp_path):
    stream, part = ["--stream", small.location], tmp_path / "part"
    first = Command(tmp_path, "run", "--method", "er", *stream, "--out", part, "--first-tasks", 1)
    whole = finish(start(small, tmp_path / "whole", METHODS["er"]))
    assert "on the first 1 of 2 tasks" in first.finish()
    assert read_record(Location.of(part / "record.json")).class_correct == whole.class_correct[:1]
    Command(
        tmp_path, "run", "--from", part, *stream, "--out", "rest", "--evaluate-every", 2
    ).finish()
    assert result(read_record(rest := Location.of(tmp_path / "rest" / "record.json"))) == result(
        whole
    )
    assert "test_anytime_accuracy" in read_curves(rest.parent)["name"].to_pylist()
    for tasks, words in ((None, "number of tasks was 1 and is now 2"), (3, "--first-tasks")):
        with pytest.raises(BadInput, match=words):
            run_here(part, stream=str(small.location), method="er", first_tasks=tasks)


def run_here(out, **order):
    return run_final(Order(**order), Location.of(out), RunOptions(device="cpu", save_seconds=60))
