"""The ways of a large stream, taken with a small one."""

import pickle
import subprocess
import sys

import pytest

from algos import METHODS
from orchestrator.runs.run import Run, RunOptions
from orchestrator.runs.spec import RunSpec
from orchestrator.store.location import Location
from orchestrator.streams import stream
from orchestrator.streams.lazy import Prefetched
from orchestrator.streams.stream import RunData, Stream
from tests.support.commands import wait_until

IN_SMALL_CHUNKS_WITH_RAY = """
import runpy
import ray  # As a space file does, which ties Ray's log to the terminal.
from orchestrator.streams import decoding
decoding.PARALLEL_ABOVE_BYTES, decoding.CHUNK_BYTES = 0, 50_000
runpy.run_module("orchestrator.build", run_name="__main__")
"""


def test_ray_data_builds_the_same_stream(tmp_path, digits):
    options = ["--data", "digits", "--ratio", "0.3", "--tasks", "5", "--out", tmp_path]
    command = [sys.executable, "-c", IN_SMALL_CHUNKS_WITH_RAY, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "100%" in done.stderr, done.stderr
    assert "INFO" not in done.stderr
    assert Stream.open(Location.of(tmp_path)).manifest == digits.manifest


@pytest.mark.parametrize("split", ["validation", "test"])
def test_reading_task_by_task_gives_the_same_weights(tmp_path, digits, monkeypatch, split):
    method = METHODS["er"]
    config = method.Config(batch_size=64, backbone="slim_resnet18")
    spec = RunSpec(
        method=method, config=config, seed=0, stream=digits.manifest, split=split, code={}
    )

    def outcome(name):
        data = pickle.loads(pickle.dumps(RunData.scored_on(split, digits.shards)))
        run = Run(
            spec, data, Location.of(tmp_path / name), RunOptions(device="cpu", save_seconds=99)
        )
        while run.running:
            run.advance()
        assert run.record.status == "completed"
        return type(data.train), run.record.weights_sha256, run.record.accuracies

    whole = outcome("whole")
    monkeypatch.setattr(stream, "HELD_WHOLE_BYTES", 0)
    assert (whole[0], outcome("lazy")) == (list, (Prefetched, *whole[1:]))


def test_the_next_task_is_read_ahead_and_earlier_ones_are_dropped():
    read = []
    shards = Prefetched(lambda index: read.append(index) or index * 10, 3)
    assert shards[0] == 0
    wait_until(lambda: read == [0, 1])
    assert (shards[1], shards[2], shards[0]) == (10, 20, 0) and read[:4] == [0, 1, 2, 0]
