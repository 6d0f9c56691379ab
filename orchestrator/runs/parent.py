"""A finished run, as the start of one that keeps learning."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from algos import hardware
from algos.config import Config
from algos.learner import Learner
from orchestrator.errors import BadInput
from orchestrator.runs import checkpoint
from orchestrator.runs.choosing import choose_run
from orchestrator.runs.lineage import Lineage
from orchestrator.runs.own import Code, trained_method
from orchestrator.runs.run import Inheritance
from orchestrator.runs.settings import first_defaults, make_config
from orchestrator.runs.spec import RunSpec
from orchestrator.store.curves import read_curves
from orchestrator.store.location import Location
from orchestrator.store.record import Record, changed_modules, differences
from orchestrator.store.run_folder import read_model

FIXED = ("backbone", "input_size", "optimizer")
"""Settings that give the saved state its meaning, where loading it would not notice a change."""
INHERITED = (
    *("accuracies", "class_correct", "steps", "exact"),
    *("train_seconds", "evaluate_seconds", "save_seconds", "slowest_seconds"),
    *("shared_tasks", "shared_seconds", "device", "processor", "precision", "threads", "torch"),
)


@dataclass(frozen=True)
class Parent:
    folder: Location
    record: Record
    method: type[Learner]
    engine: dict[str, Any]

    @classmethod
    def open(
        cls,
        folder: Location,
        method: str | None,
        seed: int | None,
        code: Code,
        accept_changed_code: bool,
    ) -> "Parent":
        """A run, or the first of a sweep's final runs that has this method and seed."""
        folder, record = choose_run(folder, method, seed)
        if record.split != "test":
            raise BadInput(f"{folder} is a search trial. Go on from a final run.")
        engine, _ = checkpoint.unpack(*read_model(folder))
        return cls(folder, record, trained_method(record, code, accept_changed_code), engine)

    @property
    def settings(self) -> dict[str, Any]:
        return first_defaults(self.method) | self.record.config

    def config_with(self, changes: Mapping[str, Any]) -> Config:
        old, config = self.settings, make_config(self.method, self.settings | dict(changes))
        for name, value in asdict(config).items():
            shrinks = name == "memory_size" and None not in (value, old[name]) and value < old[name]
            if shrinks or (name in FIXED and value != old[name]):
                raise BadInput(
                    f"The model was trained with {name}={old[name]}, which cannot "
                    f"{'shrink' if shrinks else 'change'} as it goes on."
                )
        return config

    def check_fits(self, spec: RunSpec) -> None:
        engine = spec.new_engine(hardware.prepare(spec.config, "cpu"))
        try:
            engine.load_state_dict(self.engine)
        except RuntimeError as error:
            changes = "; ".join(differences(self.settings, asdict(spec.config)))
            cause = f"these settings: {changes}." if changes else f"today's code: {error}"
            raise BadInput(f"The model in {self.folder} does not fit {cause}") from None

    def inheritance(self, spec: RunSpec, lineage: Lineage) -> Inheritance:
        old, config = self.record, spec.config
        planned = config.planned_steps(spec.stream.trained_counts("test")[: spec.tasks])
        notes = [f"Went on from {self.folder}, after its {old.tasks} tasks.", *lineage.notes()]
        if changes := differences(self.settings, asdict(config)):
            notes.append(f"From task {old.tasks + 1}: {'; '.join(changes)}.")
        record = replace(
            spec.new_record(),
            parent={name: getattr(old, name) for name in ("id", "tasks", "weights_sha256")}
            | {"path": str(self.folder)},
            streams=lineage.entries(spec.tasks),
            planned_steps=old.steps + sum(planned[old.tasks :]),
            notes=notes,
            **{name: copy.deepcopy(getattr(old, name)) for name in INHERITED},
        )
        if changed := changed_modules(old.code, spec.code):
            record.notes.append(f"The earlier tasks were trained with other code: {changed}.")
            record.exact = False
        return Inheritance(self.engine, record, read_curves(self.folder))
