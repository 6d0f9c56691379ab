"""Runs as pandas frames: a row a run, and a column for each setting, condition and metric."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from orchestrator.reporting.conditions import CONDITION_COLUMNS, conditions, with_settings
from orchestrator.reporting.ties import Ranking
from orchestrator.store.curves import SCHEMA, read_curves
from orchestrator.store.metrics import RANKING, measure
from orchestrator.store.parts import Part, Row

OF_SEARCH = ("rank", "trial", "score", "tied_with_winner")
OF_RUN = (
    "id",
    "method",
    "seed",
    "status",
    *RANKING,
    *CONDITION_COLUMNS,
    "order_seed",
    "tasks_done",
)
PLACE = ("error", "sweep", "path")
Run = tuple[Row, Part | None, dict[str, Any]]
"""With its sweep, and its place in a ranking."""


def trials(sweeps: Sequence[Part], singles: Sequence[Row]) -> pd.DataFrame:
    """A trial's runs with other seeds follow it, and share its rank and score."""
    runs: list[Run] = []
    for part in sweeps:
        ranking = Ranking.of(part)
        for rank, trial in ranking.order:
            cells = (rank, int(trial.number), ranking.scores.get(trial), ranking.holds(trial))
            standing = dict(zip(OF_SEARCH, cells, strict=True))
            runs += [(row, part, standing) for row in (trial, *trial.repeats)]
    frame = _frame(runs + _singles(singles, "validation"), OF_SEARCH)
    return frame.astype(
        {"rank": "Int64", "trial": "Int64", "score": float, "tied_with_winner": "boolean"}
    )


def finals(sweeps: Sequence[Part], singles: Sequence[Row]) -> pd.DataFrame:
    runs: list[Run] = [(row, part, {}) for part in sweeps for row in part.finals]
    return _frame(runs + _singles(singles, "test"), ())


def curves(rows: Iterable[Row]) -> pd.DataFrame:
    """Of runs that share an ID, the first that has any."""
    found: dict[str, pd.DataFrame] = {}
    for row in rows:
        if row.record and row.record.id not in found and (table := read_curves(row.location)):
            found[row.record.id] = table.to_pandas()
    frames = found or {"": SCHEMA.empty_table().to_pandas()}
    return pd.concat(frames, names=["id"]).reset_index(level="id").reset_index(drop=True)


def _singles(rows: Sequence[Row], split: str) -> list[Run]:
    return [(row, None, {}) for row in rows if row.record and row.record.split == split]


def _frame(runs: Sequence[Run], leading: Sequence[str]) -> pd.DataFrame:
    """A run that is given twice counts once."""
    blank = dict.fromkeys((*leading, *OF_RUN, *PLACE))
    rows: dict[object, dict[str, Any]] = {}
    for row, part, standing in runs:
        known, record = (
            blank | standing | {"status": row.state(), "path": str(row.location)},
            row.record,
        )
        settings = row.settings
        if part:
            known |= {"id": row.id, "method": part.summary.method, "sweep": part.summary.name}
            settings = part.summary.fixed | settings
        if record:
            known |= {name: getattr(record, name) for name in ("id", "method", "seed", "error")}
            known |= conditions(record) | {"order_seed": record.stream["order_seed"]}
            known["tasks_done"] = len(record.accuracies)
            # An unfinished run's scores are of an earlier task, and not comparable.
            known |= {metric: measure(record, metric) for metric in RANKING if row.completed}
            settings = record.config
        outcome = record and (record.status, record.weights_sha256, tuple(record.accuracies))
        rows.setdefault((known["id"], outcome), with_settings(known, settings))
    frame = pd.DataFrame(list(rows.values())) if rows else pd.DataFrame(columns=list(blank))
    return frame.astype(dict.fromkeys(RANKING, float))
