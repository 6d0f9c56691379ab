"""`record.json`: what a run is, how far it has come, and how it scored."""

import hashlib
import json
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.errors import BadInput, unknown
from orchestrator.store.defaults import changes
from orchestrator.store.location import Location

FORMAT = 1
RECORD, LOG, CONFUSION = "record.json", "log.txt", "confusion.json"
PRETRAINED = "timm:"
"""How the name of a pretrained backbone starts."""
VALUE = "the value of "
"""How a name in `Record.code` starts if it is not a module's."""
METRICS = ("mean_class_accuracy", "final_accuracy", "incremental_accuracy")
LONGEST_DIFFERENCE = 200
Status = Literal["running", "completed", "pruned", "diverged", "failed"]


@dataclass(kw_only=True)
class Record:
    format: int = FORMAT
    id: str
    method: str
    config: dict[str, Any]
    chosen: dict[str, Any]
    """The part of `config` that departs from today's defaults."""
    seed: int
    fingerprint: str
    split: str
    tasks: int
    quick: bool
    pretrained: bool = False
    parent: dict[str, Any] | None = None
    """The `id`, `path`, `tasks` and `weights_sha256` of the run that this one went on from."""

    status: Status = "running"
    error: str | None = None
    final_accuracy: float | None = None
    incremental_accuracy: float | None = None
    mean_class_accuracy: float | None = None
    weights_sha256: str | None = None
    model_bytes: int | None = None
    exemplar_bytes: int | None = None
    accuracies: list[float] = field(default_factory=list)
    """After each task, on all classes seen so far, in percent."""

    steps: int = 0
    planned_steps: int
    saved_steps: int = 0
    """`steps` at the newest checkpoint."""
    train_seconds: float = 0.0
    evaluate_seconds: float = 0.0
    save_seconds: float = 0.0
    shared_tasks: int = 0
    """Tasks whose training was taken from a run that starts alike."""
    shared_seconds: float = 0.0
    """The part of `train_seconds` that the other run spent on those."""
    slowest_seconds: float = 0.0
    """Of the longest step, action or save so far."""

    device: str = ""
    processor: str = ""
    precision: str = ""
    threads: int = 0
    torch: str = ""
    host: str = ""
    gpu: str | None = None
    """The GPU that Ray assigned on that host."""
    exact: bool = True
    """False once the run has continued on other hardware or with other code."""
    notes: list[str] = field(default_factory=list)
    pruned_in: str | None = None
    """The search that pruned the run. Its verdict binds no other."""
    code: dict[str, str]
    """A hash of each module, and each value of the user's, that the run depends on."""
    code_has_values: bool = False
    """False in records from before values were hashed."""

    stream: dict[str, Any]
    """The stream's manifest, without its list of files."""
    streams: list[dict[str, Any]] = field(default_factory=list)
    """The `fingerprint`, `tasks` and, if known, `path` of each stream that `stream` joins."""
    class_correct: list[list[int]] = field(default_factory=list)
    """After each task, the correct predictions for each class seen so far."""

    def __post_init__(self) -> None:
        """JSON has no tuples, and an earlier version had other defaults and fewer fields."""
        changed = changes(self.method)
        config = {name: change.first for name, change in changed.items()} | self.config
        self.config = {
            name: tuple(config[name]) if isinstance(config[name], list) else config[name]
            for name in self.config | config
        }
        self.chosen = {
            name: value
            for name, value in self.config.items()
            if (value != changed[name].today if name in changed else name in self.chosen)
        }

    @property
    def finished(self) -> bool:
        """A failed run is not: the cause may be gone, so the next launch tries it again."""
        return self.status in ("completed", "pruned", "diverged")

    @property
    def progress(self) -> float:
        return (
            1.0 if self.status == "completed" else min(1, self.steps / max(1, self.planned_steps))
        )

    @property
    def scored_counts(self) -> list[int]:
        return self.stream[f"{self.split}_counts"]

    @property
    def scored_unevenly(self) -> bool:
        """Whether some classes weigh more than others in the plain accuracy."""
        return len(set(self.scored_counts) - {0}) > 1

    def score(self, metric: str, tasks: int | None = None) -> float:
        """The metric as it stood after `tasks` tasks; by default, after the latest."""
        if metric not in METRICS:
            raise unknown("metric", metric, METRICS)
        if metric == "mean_class_accuracy":
            # In whole numbers, so that on even classes it is the accuracy to the last bit.
            counted = zip(self.class_correct[:tasks][-1], self.scored_counts, strict=False)
            pairs = [(correct, count) for correct, count in counted if count]
            if not pairs:  # An ancestor's tasks, whose test images have since gone.
                return self.accuracies[:tasks][-1]
            scale = math.lcm(*(count for _, count in pairs))
            total = sum(correct * scale // count for correct, count in pairs)
            return 100 * total / (scale * len(pairs))
        accuracies = self.accuracies[:tasks]
        return accuracies[-1] if metric == "final_accuracy" else sum(accuracies) / len(accuracies)


def read_record(file: Location) -> Record | None:
    content = file.read_json(FORMAT)
    try:
        return None if content is None else Record(**content)
    except TypeError:
        raise BadInput(f"{file} is not a run's record.") from None


def short_hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def told(name: str) -> str:
        both = f"was {old.get(name, 'not set')} and is now {new.get(name, 'not set')}"
        # Two long lists, as of variants, would fill the screen and not show what differs.
        return f"{name} {both if len(both) <= LONGEST_DIFFERENCE else 'has changed'}"

    return [
        told(name)
        for name in {**old, **new}
        if name not in old or name not in new or old[name] != new[name]
    ]


def changed_modules(old: dict[str, str], new: dict[str, str]) -> str:
    return list_changes({name for name in {*old, *new} if old.get(name) != new.get(name)})


def list_changes(names: Collection[str]) -> str:
    """Without the values of a module that is listed itself."""
    modules = tuple(f"{VALUE}{name.partition(':')[0]}." for name in names)
    return ", ".join(sorted(name for name in names if not name.startswith(modules)))
