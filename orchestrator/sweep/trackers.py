"""Keeps a run in one W&B or MLflow run, though Tune sees a new trial at each attempt.

Ray's callbacks have no option for that, so this sets their attributes just before they act.
"""

import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from orchestrator.store.location import Location
from orchestrator.store.record import short_hash

TOKEN, TAG = ".tracker", "longtail_run"


class Continuity(tune.Callback):
    """Must come before the user's callbacks."""

    def __init__(self, callbacks: Sequence[tune.Callback], sweep: Location) -> None:
        self._wandb = _of_kind(callbacks, "WandbLoggerCallback")
        self._mlflow = _of_kind(callbacks, "MLflowLoggerCallback")
        self._sweep = sweep
        self._keys: dict[str, str] = {}

    def expect(self, trial_id: str, run: Location, config: Mapping[str, Any]) -> None:
        """The token lies in the run's folder, so a run that starts afresh is tracked afresh."""
        if self._wandb or self._mlflow:
            if not (token := (run / TOKEN).read()):
                (run / TOKEN).write(token := secrets.token_hex(8).encode())
            # With the config, because MLflow refuses to change a parameter.
            self._keys[trial_id] = short_hash([token.decode(), config])

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        key = self._keys.pop(trial.trial_id, "")
        for callback in self._wandb:
            callback.kwargs |= {"id": key, "resume": "allow"}
            callback.group = callback.group or self._sweep.name  # Or each launch is a group.
            if self._sweep.is_local and "WANDB_DIR" not in os.environ:
                callback.kwargs.setdefault("dir", self._sweep.path)  # Tune's folder is temporary.
        for callback in self._mlflow:
            callback.tags = callback.tags | {TAG: key}
            client = callback.mlflow_util._get_client()
            experiments = [callback.mlflow_util.experiment_id]
            for run in client.search_runs(experiments, f"tags.{TAG} = '{key}'", max_results=1):
                client.update_run(run.info.run_id, status="RUNNING")
                callback._trial_runs[trial] = run.info.run_id


def _of_kind(callbacks: Sequence[tune.Callback], name: str) -> list[Any]:
    """By name, because importing either library takes seconds."""
    return [one for one in callbacks if name in (kind.__name__ for kind in type(one).__mro__)]
