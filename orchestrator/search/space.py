"""What a space file declares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from orchestrator.errors import BadInput, is_number, unknown, whole_number
from orchestrator.store.metrics import RANKING
from orchestrator.streams.longtail import MAX_CLASSES, LongTail

if TYPE_CHECKING:
    from orchestrator.results import Results

MAX_TRIALS = 10_000
MAX_REPEATS = 100
SEARCHES = ("random", "grid", "tpe")
MAX_METHODS = 100
# A live trial is heard from every few seconds.
LEAST_STALL_SECONDS = 10

Method = str | type
Settings = dict[str, Any]


class Published(NamedTuple):
    """In a comparison: a method at its defaults and these values, not tuned, and marked so."""

    method: Method
    params: Mapping[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class Asha:
    """Stop a trial at a rung unless it is among the best of those that have reached it."""

    first_rung: int = 2
    """The first rung comes after this many tasks."""
    reduction: int = 3
    """One trial in this many goes on, and each rung is this many times later than the last."""
    within: Sequence[str] = ()
    """Trials are rivals only if they agree in these settings, such as the amount of replay."""
    wait: bool = False
    """Every trial stops at a rung until all have come there. Fewer then go on, in any order."""

    def __post_init__(self) -> None:
        # One task tells nothing about forgetting, and TaE's settings do not act on it at all.
        for name in ("first_rung", "reduction"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 2, MAX_CLASSES))
        within = [self.within] if isinstance(self.within, str) else self.within
        if not (isinstance(within, list | tuple) and all(isinstance(one, str) for one in within)):
            raise BadInput(f"within must list the names of settings, not {self.within!r}.")
        object.__setattr__(self, "within", tuple(within))
        if not isinstance(self.wait, bool):
            raise BadInput(f"wait must be True or False, not {self.wait!r}.")

    def __str__(self) -> str:
        """Stored sweeps know their search by these words."""
        return repr(self).replace(", within=()", "").replace(", wait=False", "")


@dataclass(frozen=True, kw_only=True)
class Final:
    """The runs that are scored on test: every combination of what is listed here."""

    best: int | None = 1
    """How many of the best settings. 0 only searches, and leaves the test split unseen. None makes
    a table: every setting, and no search."""
    seeds: Sequence[int] = ()
    """By default, the space's."""
    streams: Sequence[LongTail] = ()
    """By default, the space's stream."""
    order_seeds: Sequence[int] = ()
    """Class orders that each stream's score is averaged over. By default, its own."""
    settings: Sequence[Mapping[str, Any]] = ()
    """Sets of plain values, each laid over the best settings in turn: a longer schedule, say."""

    def __post_init__(self) -> None:
        _check_dictionaries("settings", self.settings)
        if self.best is not None:
            object.__setattr__(self, "best", whole_number("best", self.best, 0, MAX_TRIALS))
        for name in ("seeds", "order_seeds"):
            object.__setattr__(self, name, _seeds(name, getattr(self, name)))
        object.__setattr__(self, "streams", _listed("streams", self.streams, _stream))


@dataclass(frozen=True, kw_only=True)
class Space:
    method: Method | Sequence[Method | tuple[Method, Mapping[str, Any]]]
    """A method's name, or a `Learner` class of your own. A list of them is a comparison, in which
    each may come with params of its own, or be `Published`."""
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
    seeds: Sequence[int] = ()
    """Train each trial with these in place of `seed`, and rank it on the mean."""
    seeds_for_best: int | None = None
    """Only so many trials, the best with the first of `seeds`, are run with the others."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What tables and figures call each method."""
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
        if self.search == "tpe" and self.prune and self.prune.wait:
            raise BadInput("TPE learns from finished trials, so they cannot wait: drop wait=True.")
        if self.final.best is None and (self.search == "tpe" or self.prune or self.tune_tasks):
            raise BadInput("Final(best=None) searches nothing: drop tpe, prune and tune_tasks.")
        _check_dictionaries("variants", self.variants)
        if not 1 <= len(self.entries) <= MAX_METHODS:
            raise BadInput(f"A comparison lists from 1 to {MAX_METHODS} methods.")
        if isinstance(self.method, Published):
            raise BadInput("Published belongs in a list of methods. Alone, use Final(best=None).")
        for entry in self.entries:
            if len(entry) != 2 or not isinstance(entry[1], Mapping):
                raise BadInput(f"List a method, or a (method, params) pair, not {entry!r}.")
        if not isinstance(self.callbacks, list | tuple):
            raise BadInput(f"callbacks must be a list, not {self.callbacks!r}.")
        for name, choices in (("search", SEARCHES), ("metric", list(RANKING))):
            if getattr(self, name) not in choices:
                raise unknown(name, getattr(self, name), choices)
        for name, low, high in (
            ("samples", 1, MAX_TRIALS),
            ("seed", 0, 2**32 - 1),
            ("cpus_per_trial", 1, 100_000),
            ("max_concurrent", 1, MAX_TRIALS),
            ("tune_tasks", 1, MAX_CLASSES),
            ("seeds_for_best", 1, MAX_TRIALS),
        ):
            if getattr(self, name) is not None or name in ("samples", "seed", "cpus_per_trial"):
                object.__setattr__(self, name, whole_number(name, getattr(self, name), low, high))
        object.__setattr__(self, "seeds", _seeds("seeds", self.seeds))
        if self.seeds_for_best and len(self.seeds) < 2:
            raise BadInput("seeds_for_best needs two or more seeds, as in seeds=[0, 1, 2].")
        if (self.seeds_for_best or MAX_TRIALS) < (self.final.best or 0):
            raise BadInput("seeds_for_best must be at least Final's best, which is chosen of them.")
        if not isinstance(self.names, Mapping) or not all(
            isinstance(text, str) for pair in self.names.items() for text in pair
        ):
            raise BadInput(f"names must be a dictionary of texts, not {self.names!r}.")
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
        pairs = [tuple(one) if isinstance(one, list) else one for one in listed]
        return [one if isinstance(one, tuple) else (one, {}) for one in pairs]

    def run(self, **options: Any) -> "Results":
        """Launch or resume the sweep. The options are the command's: `out=`, `quick=True`,
        `set={"epochs": 5}` and so on.

        Raises `BadInput`, `Unfinished`, or `KeyboardInterrupt` once the trials have saved.
        """
        from orchestrator.sweep.call import run_space

        return run_space(self, options)


def _seeds(name: str, given: object) -> tuple[int, ...]:
    return _listed(name, given, lambda one: whole_number(f"Each of {name}", one, 0, 2**32 - 1))


def _stream(given: object) -> LongTail:
    if not isinstance(given, LongTail):
        raise BadInput(f"streams must hold LongTail(...) objects, not {given!r}.")
    return given


def _listed(name: str, given: object, check: Callable[[Any], Any]) -> tuple[Any, ...]:
    if not isinstance(given, list | tuple | range) or len(given) > MAX_REPEATS:
        raise BadInput(f"{name} must be a list of at most {MAX_REPEATS}, not {given!r}.")
    return tuple(dict.fromkeys(map(check, given)))


def _check_dictionaries(name: str, given: object) -> None:
    if not (isinstance(given, list | tuple) and all(isinstance(one, Mapping) for one in given)):
        raise BadInput(f"{name} must be a list of dictionaries, not {given!r}.")
