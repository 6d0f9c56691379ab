"""The conditions of a run, and its other facts, as named columns."""

from collections.abc import Mapping
from typing import Any

from orchestrator.reporting.names import UPPER_BOUND
from orchestrator.store.record import Record

MEMORY_SETTINGS = ("memory_size", "memory_per_class")
CONDITION_COLUMNS = ("data", "ratio", "tasks", "tasks_trained", "memory", "order", "quick")


def memory_text(record: Record) -> str:
    if record.method == UPPER_BOUND:
        return "every image"
    total, each = map(record.config.get, MEMORY_SETTINGS)
    limits = [f"{total:,} in all"] if total is not None else []
    return ", ".join(limits + ([f"{each:,} a class"] if each is not None else [])) or "none"


def memory_images(record: Record) -> int | None:
    """The most images that the budget allows after the last task. None if it has no limit."""
    if record.method == UPPER_BOUND:
        return None
    total, each = map(record.config.get, MEMORY_SETTINGS)
    limits = (total, each and each * classes_learnt(record))
    return min((limit for limit in limits if limit is not None), default=0)


def classes_learnt(record: Record) -> int:
    return sum(record.stream["task_sizes"][: record.tasks])


def conditions(record: Record) -> dict[str, Any]:
    stream = record.stream
    tasks, memory = len(stream["task_sizes"]), memory_images(record)
    values = (stream["source"], stream["ratio"], tasks, record.tasks, memory, stream["order"])
    return dict(zip(CONDITION_COLUMNS, (*values, record.quick), strict=True))


def with_settings(columns: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A setting whose name is taken, as DELTA's `memory` is, gets a prefix."""
    named = {f"setting_{name}" if name in columns else name: settings[name] for name in settings}
    return {**columns, **named}
