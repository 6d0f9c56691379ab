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
from orchestrator import LongTail
from orchestrator.errors import Superseded
from orchestrator.runs.checkpoint import state_sha256
from orchestrator.stopping import Interrupted
from orchestrator.store.location import Location
from orchestrator.store.record import read_record
from orchestrator.store.run_folder import RunFolder, checkpoint_names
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


def test_a_kill_at_any_write_or_delete_loses_nothing(digits, tmp_path, unbroken, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(function):
        def call(*arguments, **options):
            if next(calls) == fatal:
                raise Killed
            return function(*arguments, **options)

        return call

    for fatal in itertools.count():
        calls, out = itertools.count(), tmp_path / str(fatal)
        with monkeypatch.context() as patch:
            patch.setattr(Location, "write", dying(Location.write))
            patch.setattr(Location, "delete", dying(Location.delete))
            try:
                finish(start(digits, out))
                break
            except Killed:
                pass
        reported = read_record(Location.of(out / "record.json"))
        resumed = start(digits, out)
        assert len(resumed.record.accuracies) >= len(reported.accuracies if reported else [])
        assert result(finish(resumed)) == result(unbroken)
    assert fatal > 15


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


def test_the_command_survives_signals_and_a_full_disk_without_ray(digits, tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError('a run must not need Ray')")
    out, settings = tmp_path / "run", {"first_epochs": 2, "epochs": 1, "batch_size": 32, "lr": 0.02}
    arguments = ["--stream", digits.location, "--out", out, "--save-every", 0.2]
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
    expected = finish(start(digits, tmp_path / "unbroken", METHODS["tae"], settings=settings))
    assert result(read_record(Location.of(out / "record.json"))) == result(expected)
    refusal = Command(tmp_path, "run", *tae, *arguments, "--seed", 1).finish(2)
    assert "seed was 0 and is now 1" in refusal


def test_first_tasks_ends_where_the_whole_run_stood_then(digits, tmp_path):
    arguments = ["--method", "er", "--stream", digits.location, "--out", "part"]
    arguments += ["--set", "batch_size=100"]
    output = Command(tmp_path, "run", *arguments, "--first-tasks", 2).finish()
    part = read_record(Location.of(tmp_path / "part" / "record.json"))
    whole = finish(start(digits, tmp_path / "whole", METHODS["er"], settings={"batch_size": 100}))
    assert (part.status, part.class_correct) == ("completed", whole.class_correct[:2])
    assert f"on the first 2 of {whole.tasks} tasks" in output
    refusal = Command(tmp_path, "run", *arguments).finish(2)
    assert f"the number of tasks was 2 and is now {whole.tasks}" in refusal
    too_many = Command(tmp_path, "run", *arguments, "--first-tasks", whole.tasks + 1).finish(2)
    assert "--first-tasks" in too_many
