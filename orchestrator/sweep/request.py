"""A space and the options of a launch, resolved into one checked request."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from types import ModuleType
from typing import Any, Literal

from ray import tune

from orchestrator.cli import SAVE_SECONDS, SOURCE_OPTIONS
from orchestrator.errors import BadInput, is_number, unknown, whole_number
from orchestrator.runs.settings import method_name
from orchestrator.search.comparison import make_searches
from orchestrator.search.draws import QUICK_REPEATS, Search
from orchestrator.search.space import Space
from orchestrator.store.location import Location
from orchestrator.store.record import RECORD
from orchestrator.store.sweep_folder import SUMMARY
from orchestrator.streams.draft import built_stream, refuse_recutting, source_name
from orchestrator.streams.longtail import NAMED_SOURCES, LongTail

Path = str | os.PathLike[str]
OF_THE_STREAM = (*SOURCE_OPTIONS, "ratio", "tasks")
OF_THE_SPACE = ("gpus_per_trial", "cpus_per_trial", "max_concurrent")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Of the command and of `Space.run`, under the same names. `tune --help` explains them."""

    data: Any = None
    out: Path | None = None
    quick: bool = False
    dry_run: bool = False
    debug: bool = False
    samples: int | None = None
    set: Mapping[str, Any] = field(default_factory=dict)
    reuse: Sequence[Path] | Path = ()
    address: str | None = None
    gpus_per_trial: float | Literal["auto"] | None = None
    cpus_per_trial: int | None = None
    max_concurrent: int | None = None
    save_every: float = SAVE_SECONDS
    evaluate_every: int | None = None
    keep_models: bool = False
    accept_changed_code: bool = False
    stream: Mapping[str, Any] = field(default_factory=dict)
    """Those that are fields of `LongTail`."""
    command: str = ""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        own = {one.name for one in fields(cls)} - {"stream", "command"}
        if strangers := sorted(given.keys() - {*own, *OF_THE_STREAM}):
            raise unknown("option", strangers[0], {*own, *OF_THE_STREAM})
        given = {name: value for name, value in given.items() if value is not None}
        stream = {name: given[name] for name in OF_THE_STREAM if name in given}
        return cls(stream=stream, **{name: given[name] for name in own & given.keys()})

    def __post_init__(self) -> None:
        if not isinstance(self.set, Mapping):
            raise BadInput(f"set must be a dictionary of settings, not {self.set!r}.")
        if not (is_number(self.save_every) and self.save_every >= 0):
            raise BadInput(f"save_every must be a number of seconds, not {self.save_every!r}.")
        if self.evaluate_every is not None:
            whole_number("evaluate_every", self.evaluate_every, 1, 10**9)
        if self.dry_run and self.debug:
            raise BadInput("Pass --dry-run or --debug, not both.")


@dataclass(frozen=True, kw_only=True)
class Request:
    name: str
    space: Space
    module: ModuleType | None = None
    """The space's file, if it has one."""
    options: Options
    searches: Mapping[str, Search]
    """One for each method."""
    recipe: LongTail
    final_recipes: list[list[LongTail]]
    """Each stream that is scored on test, in each of its class orders."""
    borrowed: frozenset[str]
    """The parts of the cut that the space set for another source than `--data` names."""
    one_order: bool
    """Whether order seeds were passed over, for a stream whose class order they cannot change."""
    out: Location
    reused: Sequence[Location]

    def suited_to(self, image_size: int) -> "Request":
        searches = {part: one.suited_to(image_size) for part, one in self.searches.items()}
        return replace(self, searches=searches)


def make_request(
    space: Space, options: Options, name: str | None = None, module: ModuleType | None = None
) -> Request:
    own, quick = space.stream, options.quick
    if own.source in NAMED_SOURCES and quick:
        own.task_sizes(NAMED_SOURCES[own.source])  # A quick run must not hide this mistake.
    data = {**options.stream, **({} if options.data is None else {"source": options.data})}
    recipe = replace(own, **data)
    other_data = recipe.source != own.source
    in_space = [name for name in SOURCE_OPTIONS if getattr(own, name) and not other_data]
    refuse_recutting(recipe, dict.fromkeys([*options.stream, *in_space]))
    final = space.final
    finals = [replace(one, **data) if one.source == own.source else one for one in final.streams]
    resources = {name: getattr(options, name) for name in OF_THE_SPACE}
    space = replace(space, **{name: one for name, one in resources.items() if one is not None})
    for callback in space.callbacks:
        if not isinstance(callback, tune.Callback):
            raise BadInput(f"callbacks must hold ray.tune.Callback objects, not {callback!r}.")
    searches = make_searches(space, options.set, quick, options.samples)
    parts = [part or method_name(search.method) for part, search in searches.items()]
    if strangers := [one for one in space.names if one not in parts]:
        raise unknown("method in names", strangers[0], parts)
    name = name or (parts[0] if len(parts) == 1 else "comparison")
    out = _place("out", options.out or f"runs/{name}-{source_name(recipe)}{'-quick' * quick}")
    if out.is_local and "/runtime_resources/working_dir_files/" in out.path:
        raise BadInput(
            "Ray deletes a job's working directory, and the sweep would go with it. "
            "Pass --out with a shared folder or a URI."
        )
    seeds = final.order_seeds[: QUICK_REPEATS if quick else None]
    families = _in_each_order(recipe, finals, seeds, quick)
    return Request(
        name=name,
        space=space,
        module=module,
        options=options,
        searches=searches,
        recipe=recipe,
        final_recipes=families,
        borrowed=frozenset({"ratio", "tasks", "head"} - {*options.stream} if other_data else ()),
        one_order=any(len(family) < len(seeds) for family in families),
        out=out,
        reused=_reused(options.reuse, out),
    )


def _place(option: str, given: object) -> Location:
    if not isinstance(given, str | os.PathLike):
        raise BadInput(f"{option} takes a folder or a URI, not {given!r}.")
    return Location.of(given)


def _reused(given: object, out: Location) -> list[Location]:
    listed = given if isinstance(given, list | tuple) else [given]
    places = [_place("reuse", one) for one in listed]
    places = [place.parent if place.name == RECORD else place for place in places]
    for place in places:
        if not any((place / name).is_file() for name in (SUMMARY, RECORD)):
            raise BadInput(f"--reuse takes a sweep or a run, and {place} is neither.")
    return [place for place in dict.fromkeys(places) if place != out]


def _in_each_order(
    searched: LongTail, finals: list[LongTail], order_seeds: Sequence[int], quick: bool
) -> list[list[LongTail]]:
    def family(recipe: LongTail) -> list[LongTail]:
        seeds = order_seeds if recipe.is_shuffled else order_seeds[:1]
        return [replace(recipe, order_seed=seed) for seed in seeds] or [recipe]

    families = [*map(family, finals[: QUICK_REPEATS if quick else None] or [searched])]
    recipes = {searched, *(recipe for family in families for recipe in family)}
    for source, cuts in Counter(recipe.source for recipe in recipes).items():
        if cuts > 1 and built_stream(LongTail(source)):
            raise BadInput(
                f"The space needs {cuts} cuts of its data, but {source} is one built stream. "
                "Pass the data set that it was built from."
            )
    return families
