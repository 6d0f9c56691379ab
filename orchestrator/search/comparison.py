"""A space that lists several methods is one search for each, on equal terms."""

import runpy
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from algos import METHODS
from algos.config import Config
from orchestrator.errors import BadInput, unknown
from orchestrator.runs.own import name_parts
from orchestrator.runs.settings import method_name
from orchestrator.search.domains import is_domain
from orchestrator.search.draws import Search
from orchestrator.search.space import Published, Space
from orchestrator.search.space_file import SHIPPED

# More replay is more compute, so a comparison leaves it alone unless it is asked.
BUDGETS = ("pairing",)


def make_searches(
    space: Space, forced: Mapping[str, Any], quick: bool, samples: int | None
) -> dict[str, Search]:
    """By the name of each part of the sweep. A single method's has no name."""
    if not isinstance(space.method, list | tuple):
        return {"": Search(space, forced, quick, samples)}
    searches, known = {}, set[str]()
    parts = name_parts(method for method, _ in space.entries)
    for (part, method), entry in zip(parts.items(), space.entries, strict=True):
        settings = {field.name for field in fields(method.Config)}
        known |= settings
        published = isinstance(entry, Published)
        try:
            alone = (_held if published else _alone)(space, method, settings, entry[1])
            searches[part] = Search(alone, _only(settings, forced), quick, samples, published)
        except BadInput as error:
            raise BadInput(f"{part}: {error}") from None
    for shared in (space.params, forced, *space.variants, *space.final.settings):
        if strangers := [name for name in shared if name not in known]:
            raise unknown("setting", strangers[0], sorted(known))
    if space.prune and (strangers := [one for one in space.prune.within if one not in known]):
        raise unknown("setting", strangers[0], sorted(known))
    _check_equal_terms(searches)
    return searches


def _alone(space: Space, method: type, settings: set[str], own: Mapping[str, Any]) -> Space:
    variants = [_only(settings - set(own), variant) for variant in space.variants]
    decided = {*BUDGETS, *(name for variant in variants for name in variant)}
    usual = {} if space.final.best is None else _usual_domains(method)
    final_settings = [_only(settings, one) for one in space.final.settings]
    return replace(
        space,
        method=method,
        params={**_only(settings - decided, usual), **_only(settings, space.params), **own},
        variants=variants,
        prune=space.prune and replace(space.prune, within=sorted(settings & {*space.prune.within})),
        final=replace(space.final, settings=final_settings),
    )


def _held(space: Space, method: type, settings: set[str], own: Mapping[str, Any]) -> Space:
    """It takes the shared plain values, such as the memory's size, and goes straight to test."""
    if searched := [name for name, given in own.items() if is_domain(given)]:
        raise BadInput(f"a Published method is not tuned, so {searched[0]} must be a plain value.")
    plain = {name: given for name, given in space.params.items() if not is_domain(given)}
    table = replace(space.final, best=None)
    space = replace(space, final=table, search="random", prune=None, tune_tasks=None)
    return _alone(replace(space, params=plain, variants=()), method, settings, own)


def _usual_domains(method: type) -> dict[str, Any]:
    """What the shipped space searches, of the method or of the nearest one that it derives from."""
    built_in = next((base for base in method.__mro__ if base in METHODS.values()), None)
    if built_in is None:
        return {}
    params = runpy.run_path(str(SHIPPED / f"{method_name(built_in)}.py"))["space"].params
    return {name: given for name, given in params.items() if is_domain(given)}


def _only(names: set[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in names}


def _check_equal_terms(searches: Mapping[str, Search]) -> None:
    owners: dict[tuple[type, Config], str] = {}
    for part, search in searches.items():
        for config in search.configs:
            if (owner := owners.setdefault((search.method, config), part)) != part:
                raise BadInput(f"{owner} and {part} would make the same run. List it once.")
    ranks = any(search.ranks for search in searches.values())
    trials = {part: len(one.draws) for part, one in searches.items() if _can_be_tuned(one)}
    if ranks and len(set(trials.values())) > 1:
        counts = ", ".join(f"{part} {count}" for part, count in trials.items())
        raise BadInput(
            f"The methods would get unequal numbers of trials: {counts}. Give each a range to "
            "search, as in (Mine, {'lr': tune.loguniform(0.01, 0.3)}), and no grid of its own."
        )
    budgets = {
        part: sorted(set(map(_budget, search.configs)))
        for part, search in searches.items()
        if hasattr(search.method.Config, "memory_size")
    }
    kinds = {tuple(budget) for budget in budgets.values()}
    if len(kinds) > 1 or (ranks and any(len(kind) > 1 for kind in kinds)):
        listed = "; ".join(f"{part} {' or '.join(budget)}" for part, budget in budgets.items())
        raise BadInput(
            f"The methods must share one memory budget, but have: {listed}. Set memory_size in "
            "params, and list other budgets in Final(settings=...)."
        )


def _can_be_tuned(search: Search) -> bool:
    """A built-in method with no usual ranges loses nothing by having one trial."""
    built_in = search.method in METHODS.values()
    has_ranges = len(search.draws) > 1 or not built_in or bool(_usual_domains(search.method))
    return has_ranges and not search.published


def _budget(config: Config) -> str:
    limits = {name: getattr(config, name, None) for name in ("memory_size", "memory_per_class")}
    return " ".join(f"{name}={limit}" for name, limit in limits.items() if limit is not None)
