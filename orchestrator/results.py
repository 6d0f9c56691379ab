"""Sweeps and runs, read from their files, for use from Python."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.errors import BadInput, unknown
from orchestrator.reporting.groups import compare
from orchestrator.reporting.names import counted
from orchestrator.reporting.outputs import Report, read_places
from orchestrator.reporting.paper import TableOptions
from orchestrator.reporting.terminal import closing_lines, table_lines
from orchestrator.store.location import Location
from orchestrator.store.parts import Row
from orchestrator.store.record import RECORD
from orchestrator.store.sweep_folder import REPORT

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.runs.predictor import Predictor

Place = str | os.PathLike[str] | Location


class _Model(NamedTuple):
    place: str
    """As the user gave it, with a URI's options."""
    part: str
    """Of a comparison."""
    method: str
    seed: int


class Results:
    """A snapshot of any sweeps, runs and record files. Only `predictor` loads torch.

    `methods` are the classes of your own methods, for `predictor` to use in place of a file.
    """

    def __init__(self, places: Place | Iterable[Place], methods: Iterable[type] = ()) -> None:
        listed = [places] if isinstance(places, str | os.PathLike | Location) else places
        self.places = list({Location.of(text): text for text in map(_text, listed)}.values())
        self._methods = {method.__name__: method for method in methods if isinstance(method, type)}
        self._found = {place: read_places([Location.of(place)]) for place in self.places}
        self._sweeps = [part for sweeps, _ in self._found.values() for part in sweeps]
        self._runs = [row for _, runs in self._found.values() for row in runs]

    @classmethod
    def open(cls, *places: Place) -> "Results":
        if not places:
            raise BadInput("Results.open needs the folders of sweeps or runs.")
        return cls(places)

    @property
    def complete(self) -> bool:
        done = [*(one.complete for one in self._sweeps), *(one.completed for one in self._runs)]
        return bool(done) and all(done)

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each run that was scored on validation, each method's best first."""
        from orchestrator.reporting import frames

        return frames.trials(self._sweeps, self._runs)

    @cached_property
    def finals(self) -> "pd.DataFrame":
        """A row for each run that was scored on test."""
        from orchestrator.reporting import frames

        return frames.finals(self._sweeps, self._runs)

    @cached_property
    def curves(self) -> "pd.DataFrame":
        """Columns id, task, step, name and value."""
        from orchestrator.reporting import frames

        return frames.curves([*(row for part in self._sweeps for row in part.rows), *self._runs])

    def report(self, out: Place = "report", **options: Any) -> str:
        """Write what the `report` command does, with its options. Returns the page's path."""
        for name in options.keys() - TableOptions.__dataclass_fields__.keys():
            raise unknown("option", name, TableOptions.__dataclass_fields__)
        folder = Location.of(_text(out))
        Report(self._sweeps, self._runs, TableOptions(**options)).write(folder)
        return str(folder / REPORT)

    def predictor(
        self, method: str | None = None, seed: int | None = None, **options: Any
    ) -> "Predictor":
        """The first final run of that method and seed: in a search, its winner's on validation.

        Other keywords, such as `device` and `code`, go to `Predictor`.
        """
        model = self._model(method, seed)
        from orchestrator.runs.predictor import Predictor

        options.setdefault("code", self._methods.get(model.method))
        return Predictor(model.place, method=model.part or None, seed=model.seed, **options)

    def _model(self, method: str | None, seed: int | None) -> _Model:
        models = []
        for place, (sweeps, runs) in self._found.items():
            for part in sweeps:
                models += _models(place, part.summary.part, part.finals)
            models += _models(place.removesuffix(RECORD) or ".", "", runs)
        if not models:
            raise BadInput("There is no model yet: no final run has completed.")
        names = sorted({one.part or one.method for one in models})
        if method is None and len(names) > 1:
            raise BadInput(f"These results hold several methods. Name one: {', '.join(names)}.")
        wanted = str(method or names[0]).lower()
        if not (own := [one for one in models if (one.part or one.method).lower() == wanted]):
            raise unknown("method", method, names)
        for model in own:
            if seed in (None, model.seed):
                return model
        seeds = ", ".join(map(str, sorted({one.seed for one in own})))
        raise BadInput(f"No completed final run has seed {seed!r}. The seeds are: {seeds}.")

    def __repr__(self) -> str:
        if not self.places:  # As after a dry run.
            return "Results of nothing"
        trials = sum(len(part.trials) for part in self._sweeps)
        finals = sum(len(part.finals) for part in self._sweeps)
        counts = {"trial": trials, "final run": finals, "single run": len(self._runs)}
        words = [counted(count, noun) for noun, count in counts.items() if count]
        words.append("complete" if self.complete else "unfinished")
        places = ", ".join(str(Location.of(one)) for one in self.places[:3])
        head = f"Results of {places}{', …' * (len(self.places) > 3)}: {', '.join(words)}"
        return "\n".join([head, *closing_lines(self._sweeps), *table_lines(compare(self._runs))])


def _text(place: Place) -> str:
    if isinstance(place, Location):  # Only the URI that it was opened with has the store's options.
        return place.root if place.root and Location.of(place.root) == place else str(place)
    if not isinstance(place, str | os.PathLike):
        raise BadInput(f"Expected a folder, not {place!r}.")
    return os.fspath(place)


def _models(place: str, part: str, rows: Sequence[Row]) -> list[_Model]:
    records = [row.record for row in rows if row.record and row.completed]
    return [_Model(place, part, one.method, one.seed) for one in records if one.split == "test"]
