"""A common start: the state after a task's training, left by one run for those that start alike."""

import io
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

import torch

from algos import METHODS
from algos.acting import AFTER_TRAINING
from algos.data import Rows
from algos.engine import Engine
from orchestrator.runs.checkpoint import FORMAT, load
from orchestrator.runs.settings import method_name
from orchestrator.runs.spec import RunSpec
from orchestrator.store.location import Location
from orchestrator.store.record import VALUE, Record, short_hash


def start_names(spec: RunSpec) -> list[str]:
    """One for each task. Two runs with one name are declared to train alike until then."""
    acts_from, settings = _acts_from(spec), asdict(spec.config)
    common = [method_name(spec.method), spec.seed, spec.stream.fingerprint, spec.split, spec.code]
    common += [spec.parent] if spec.parent else []
    names, digest = [], ""
    for task in range(1, spec.tasks + 1):
        if task == 1 or task in acts_from.values():
            acting = {name: one for name, one in settings.items() if acts_from.get(name, 1) <= task}
            digest = short_hash([*common, acting])
        names.append(f"{digest}-{task}")
    return names


def _acts_from(spec: RunSpec) -> dict[str, int]:
    """Only a built-in method is known to fit its read-out last, and to learn nothing from it."""
    as_shipped = spec.method in METHODS.values() and not any(
        name.startswith(VALUE) for name in spec.code
    )
    return {
        name: task
        for name, task in spec.config.acts_from().items()
        if as_shipped or task != AFTER_TRAINING
    }


@dataclass(frozen=True)
class Starts:
    folder: Location
    names: Collection[str]
    """Those that another run has, or will have, in common with this one."""

    def take(
        self,
        spec: RunSpec,
        engine: Engine,
        record: Record,
        data: Rows,
        evaluate_every: int | None = None,
    ) -> bool:
        """Skip the current task's training, if that gives the very bits that doing it would."""
        file = self._file(spec, engine, record)
        if file is None or (content := file.read_sealed()) is None:
            return False
        start = load(file, content)
        if engine.cursor.phase and engine.steps_done == start["engine"]["steps_done"]:
            return False  # Resumed with the steps behind it.
        read, acts_from = start["engine"]["settings_read"], _acts_from(spec)
        differing = [name for name in read if start["config"][name] != record.config[name]]
        if start["hardware"] != engine.hardware.describe() or any(
            acts_from.get(name) != AFTER_TRAINING for name in differing
        ):
            return False
        if start.get("evaluate_every") != evaluate_every or (evaluate_every and differing):
            return False  # Its anytime accuracies are not this run's.
        if differing:
            engine.load_with_own_readout(start["engine"], data)
        else:
            engine.load_state_dict(start["engine"])
        record.shared_tasks += 1
        record.shared_seconds += start["train_seconds"] - record.train_seconds
        record.train_seconds, record.steps = start["train_seconds"], engine.steps_done
        record.slowest_seconds = max(record.slowest_seconds, start["slowest_seconds"])
        return True

    def leave(
        self, spec: RunSpec, engine: Engine, record: Record, evaluate_every: int | None = None
    ) -> None:
        """The engine has just trained its current task."""
        if file := self._file(spec, engine, record):
            start: dict[str, Any] = {"format": FORMAT, "engine": engine.state_dict()}
            start |= {"hardware": engine.hardware.describe(), "config": record.config}
            start |= {name: getattr(record, name) for name in ("train_seconds", "slowest_seconds")}
            start["evaluate_every"] = evaluate_every
            torch.save(start, buffer := io.BytesIO())
            file.write_sealed(buffer.getvalue())

    def _file(self, spec: RunSpec, engine: Engine, record: Record) -> Location | None:
        """A run that has changed hardware or code part-way is like no other."""
        name = start_names(spec)[engine.cursor.task] if self.names and record.exact else None
        return self.folder / name if name and name in self.names else None
