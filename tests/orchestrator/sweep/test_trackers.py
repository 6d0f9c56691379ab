"""W&B offline and MLflow on a file store. Skipped unless both are installed."""

import importlib.util
import json
import signal

import pytest

from tests.support.commands import Command, records, spied_steps, write_space

PREAMBLE = """
import os
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.air.integrations.wandb import WandbLoggerCallback

trackers = [
    MLflowLoggerCallback(f"file://{os.getcwd()}/mlruns", experiment_name="toy"),
    WandbLoggerCallback(project="toy"),
]
"""
ENV = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("mlflow", "wandb"))), reason="needs mlflow and wandb"
)
def test_a_relaunch_continues_the_trackers_runs(tmp_path):
    arguments = f"params={{'spy': {str(tmp_path)!r}}}, callbacks=trackers"
    launch = ["tune", "--space", write_space(tmp_path, arguments, preamble=PREAMBLE), "--out=out"]
    (tmp_path / "hold").touch()
    first = Command(tmp_path, *launch, env=ENV)
    first.wait_for(lambda: any(task == 2 for _, task, _ in spied_steps(tmp_path)))
    first.wait_for(lambda: list(tmp_path.glob("out/wandb/offline-run-*")))
    first.process.send_signal(signal.SIGTERM)
    first.finish(143)
    (tmp_path / "hold").unlink()
    Command(tmp_path, *launch, env=ENV).finish()

    (trial,) = records(tmp_path / "out").values()
    (curve,) = tmp_path.glob("mlruns/*/*/metrics/validation_accuracy")
    points = {
        int(step): json.loads(value)
        for _, value, step, *_ in map(str.split, curve.read_text().splitlines())
    }
    assert points == dict(enumerate(trial["accuracies"], 1))
    keys = [file.read_text() for file in tmp_path.glob("mlruns/*/*/tags/longtail_run")]
    sessions = [
        run.name.rpartition("-")[2] for run in sorted(tmp_path.glob("out/wandb/offline-run-*"))
    ]
    assert len(keys) == 2 and set(sessions) == set(keys) and sessions[0] == sessions[1]
