"""What a space file declares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.errors import BadInput, is_number, unknown, whole_number
from orchestrator.store.record import METRICS
from orchestrator.streams.longtail import MAX_CLASSES, LongTail

MAX_TRIALS = 10_000
MAX_REPEATS = 100
SEARCHES = ("random", "grid", "tpe")
MAX_METHODS = 100
# A live trial is heard from every few seconds.
LEAST_STALL_SECONDS = 10

Method = str | type


@dataclass(frozen=True, kw_only=True)
class Asha:
    """Stop a trial at a rung unless it is among the best of those that have reached it."""

    first_rung: int = 2
    """The first rung comes after this many tasks."""
    reduction: int = 3
    """One trial in this many goes on, and each rung is this many times later than the last."""

    def __post_init__(self) -> None:
        # One task tells nothing about forgetting, and TaE's settings do not act on it at all.
        for name in ("first_rung", "reduction"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 2, MAX_CLASSES))


@dataclass(frozen=True, kw_only=True)
class Final:
    """The runs that are scored on test: every combination of what is listed here."""

    best: int | None = 1
    """How many of the best settings. None makes a table: every setting, and no search."""
    seeds: Sequence[int] = ()
    """By default, the space's seed."""
    streams: Sequence[LongTail] = ()
    """By default, the space's stream."""
    order_seeds: Sequence[int] = ()
    """Class orders that each stream's score is averaged over. By default, its own."""
    settings: Sequence[Mapping[str, Any]] = ()
    """Sets of plain values, each laid over the best settings in turn: a longer schedule, say."""

    def __post_init__(self) -> None:
        _check_dictionaries("settings", self.settings)
        if self.best is not None:
            object.__setattr__(self, "best", whole_number("best", self.best, 1, MAX_TRIALS))
        for name in ("seeds", "streams", "order_seeds"):
            values = getattr(self, name)
            if not isinstance(values, list | tuple | range) or len(values) > MAX_REPEATS:
                raise BadInput(f"{name} must be a list of at most {MAX_REPEATS}, not {values!r}.")
            if name != "streams":
                values = [whole_number(f"Each of {name}", one, 0, 2**32 - 1) for one in values]
            elif not all(isinstance(one, LongTail) for one in values):
                raise BadInput(f"streams must hold LongTail(...) objects, not {values!r}.")
            object.__setattr__(self, name, tuple(dict.fromkeys(values)))


@dataclass(frozen=True, kw_only=True)
class Space:
    method: Method | Sequence[Method | tuple[Method, Mapping[str, Any]]]
    """A method's name, or a `Learner` class of your own. A list of them is a comparison, in which
    each may come with params of its own."""
    stream: LongTail
    params: Mapping[str, Any] = field(default_factory=dict)
    """Config fields: a Ray Tune domain is searched, and a plain value is fixed."""
    variants: Sequence[Mapping[str, Any]] = ()
    """Sets of plain values, each laid over `params` in turn: the rows of an ablation."""
    samples: int = 16
    """Draws from the domains. Each is combined with every point of the grid, if there is one."""
    search: str = "random"
    """`random`, `grid` (which also treats `tune.choice` as a grid) or `tpe`."""
    prune: Asha | None = None
    metric: str = "mean_class_accuracy"
    """What trials are ranked by, on validation. The default lets no class outweigh another."""
    tune_tasks: int | None = None
    """Search on this many tasks only. Final runs always have them all."""
    final: Final = field(default_factory=Final)
    seed: int = 0
    """Seeds the draws, and every trial's training."""
    gpus_per_trial: float | Literal["auto"] | None = None
    """A fraction of one GPU, 0 for the CPU, or `auto` to measure it. By default a quarter, if
    there is any GPU."""
    cpus_per_trial: int = 1
    """Cores per trial, which is also its number of threads."""
    max_concurrent: int | None = None
    """Trials at a time. By default, as many as fit; with TPE, a quarter of the trials."""
    callbacks: Sequence[Any] = ()
    """Ray Tune callbacks, such as W&B's or MLflow's."""
    stall_seconds: float = 300
    """A trial without progress is restarted, but never sooner than this."""

    def __post_init__(self) -> None:
        if not isinstance(self.stream, LongTail):
            raise BadInput(f"stream must be a LongTail(...), not {self.stream!r}.")
        if not isinstance(self.params, Mapping):
            raise BadInput(f"params must be a dictionary, not {self.params!r}.")
        if not isinstance(self.prune, Asha | None):
            raise BadInput(f"prune must be orchestrator.Asha(...) or None, not {self.prune!r}.")
        if not isinstance(self.final, Final):
            raise BadInput(f"final must be orchestrator.Final(...), not {self.final!r}.")
        if self.final.best is None and (self.search == "tpe" or self.prune or self.tune_tasks):
            raise BadInput("Final(best=None) searches nothing: drop tpe, prune and tune_tasks.")
        _check_dictionaries("variants", self.variants)
        if not 1 <= len(self.entries) <= MAX_METHODS:
            raise BadInput(f"A comparison lists from 1 to {MAX_METHODS} methods.")
        for entry in self.entries:
            if len(entry) != 2 or not isinstance(entry[1], Mapping):
                raise BadInput(f"List a method, or a (method, params) pair, not {entry!r}.")
        if not isinstance(self.callbacks, list | tuple):
            raise BadInput(f"callbacks must be a list, not {self.callbacks!r}.")
        for name, choices in (("search", SEARCHES), ("metric", METRICS)):
            if getattr(self, name) not in choices:
                raise unknown(name, getattr(self, name), choices)
        for name, low, high in (
            ("samples", 1, MAX_TRIALS),
            ("seed", 0, 2**32 - 1),
            ("cpus_per_trial", 1, 100_000),
            ("max_concurrent", 1, MAX_TRIALS),
            ("tune_tasks", 1, MAX_CLASSES),
        ):
            if getattr(self, name) is not None or name not in ("max_concurrent", "tune_tasks"):
                object.__setattr__(self, name, whole_number(name, getattr(self, name), low, high))
        if not (is_number(self.stall_seconds) and self.stall_seconds >= LEAST_STALL_SECONDS):
            raise BadInput(
                f"stall_seconds must be at least {LEAST_STALL_SECONDS}, not {self.stall_seconds!r}."
            )
        gpus = self.gpus_per_trial
        fraction = is_number(gpus) and (gpus == 0 or 0.01 <= float(gpus or 0) <= 1)
        if not (fraction or gpus is None or gpus == "auto"):
            raise BadInput(
                f"gpus_per_trial must be 0, or from 0.01 to 1, or 'auto', not {gpus!r}: a trial "
                "uses one GPU at most."
            )

    @property
    def entries(self) -> list[tuple[Any, Any]]:
        """Each method, and the params that are its own."""
        listed = self.method if isinstance(self.method, list | tuple) else [self.method]
        return [tuple(one) if isinstance(one, list | tuple) else (one, {}) for one in listed]


def _check_dictionaries(name: str, given: object) -> None:
    if not (isinstance(given, list | tuple) and all(isinstance(one, Mapping) for one in given)):
        raise BadInput(f"{name} must be a list of dictionaries, not {given!r}.")
