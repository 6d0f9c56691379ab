"""What a run is. Two runs with one ID are the same run."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from algos.config import Config
from algos.engine import Engine
from algos.hardware import Hardware
from algos.learner import Learner
from orchestrator.runs.settings import first_defaults, method_name
from orchestrator.store.manifest import Manifest
from orchestrator.store.record import PRETRAINED, Record, short_hash


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    method: type[Learner]
    config: Config
    seed: int
    stream: Manifest
    split: str
    code: dict[str, str]
    task_limit: int | None = None
    """Run only this many of the stream's tasks."""
    parent: str | None = None
    """The ID of the run that this one goes on from."""

    @classmethod
    def of(cls, record: Record, method: type[Learner]) -> "RunSpec":
        """The run that a record describes."""
        return cls(
            method=method,
            config=method.Config(**first_defaults(method) | record.config),
            seed=record.seed,
            stream=Manifest(**record.stream),
            split=record.split,
            code=record.code,
            task_limit=record.tasks,
            parent=record.parent["id"] if record.parent else None,
        )

    @property
    def tasks(self) -> int:
        return len(self.stream.task_sizes[: self.task_limit])

    @property
    def chosen(self) -> dict[str, Any]:
        return self._departures(asdict(self.method.Config()))

    @cached_property
    def id(self) -> str:
        # Against the first defaults, so that neither a new field nor a new default moves an ID.
        what = [method_name(self.method), self._departures(first_defaults(self.method)), self.seed]
        what += [self.stream.fingerprint, self.split, self.tasks]
        return short_hash([*what, self.parent] if self.parent else what)

    @property
    def planned_steps(self) -> int:
        return sum(self.config.planned_steps(self.stream.trained_counts(self.split)[: self.tasks]))

    def _departures(self, defaults: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value for name, value in asdict(self.config).items() if value != defaults[name]
        }

    def new_engine(self, hardware: Hardware, **options: Any) -> Engine:
        return Engine(
            self.method,
            self.config,
            task_sizes=self.stream.task_sizes,
            image_size=self.stream.image_size,
            seed=self.seed,
            hardware=hardware,
            **options,
        )

    def new_record(self) -> Record:
        return Record(
            id=self.id,
            method=method_name(self.method),
            config=asdict(self.config),
            chosen=self.chosen,
            seed=self.seed,
            fingerprint=self.stream.fingerprint,
            split=self.split,
            tasks=self.tasks,
            quick=self.stream.quick,
            pretrained=self.config.backbone.startswith(PRETRAINED),
            planned_steps=self.planned_steps,
            code=self.code,
            code_has_values=True,
            stream={name: value for name, value in vars(self.stream).items() if name != "files"},
        )
