"""The command line and the space file, resolved into one checked request."""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray import tune

from orchestrator.cli import SOURCE_OPTIONS
from orchestrator.errors import BadInput
from orchestrator.search.comparison import make_searches
from orchestrator.search.draws import QUICK_REPEATS, Search
from orchestrator.search.space_file import SpaceFile, load_space_file
from orchestrator.store.location import Location
from orchestrator.streams.draft import built_stream, refuse_recutting, source_name
from orchestrator.streams.longtail import NAMED_SOURCES, LongTail


@dataclass(frozen=True, kw_only=True)
class Request:
    space_file: SpaceFile
    searches: Mapping[str, Search]
    """One for each method."""
    recipe: LongTail
    final_recipes: list[list[LongTail]]
    """Each stream that is scored on test, in each of its class orders."""
    borrowed: frozenset[str]
    """The parts of the cut that the space set for another source than `--data` names."""
    one_order: bool
    """Whether order seeds were passed over, for a stream whose class order they cannot change."""
    quick: bool
    out: Location
    address: str | None
    save_seconds: float
    accept_changed_code: bool

    @property
    def search(self) -> Search:
        """For what all the searches have in common."""
        return next(iter(self.searches.values()))

    def suited_to(self, image_size: int) -> "Request":
        searches = {part: one.suited_to(image_size) for part, one in self.searches.items()}
        return replace(self, searches=searches)


def make_request(arguments: argparse.Namespace, address: str | None) -> Request:
    def given(**names: str) -> dict[str, Any]:
        values = {field: getattr(arguments, option) for field, option in names.items()}
        return {field: value for field, value in values.items() if value is not None}

    space_file = load_space_file(arguments.space)
    own = space_file.space.stream
    if own.source in NAMED_SOURCES and arguments.quick:
        own.task_sizes(NAMED_SOURCES[own.source])  # A quick run must not hide this mistake.
    options = given(**{name: name for name in (*SOURCE_OPTIONS, "ratio", "tasks")})
    data = given(source="data") | options
    recipe = replace(own, **data)
    other_data = recipe.source != own.source
    in_space = [name for name in SOURCE_OPTIONS if getattr(own, name) and not other_data]
    refuse_recutting(recipe, dict.fromkeys([*options, *in_space]))
    final = space_file.space.final
    finals = [replace(one, **data) if one.source == own.source else one for one in final.streams]
    resources = ("gpus_per_trial", "cpus_per_trial", "max_concurrent")
    space = replace(space_file.space, **given(**{name: name for name in resources}))
    for callback in space.callbacks:
        if not isinstance(callback, tune.Callback):
            raise BadInput(f"callbacks must hold ray.tune.Callback objects, not {callback!r}.")
    default_out = f"runs/{space_file.name}-{source_name(recipe)}{'-quick' * arguments.quick}"
    out = Location.of(arguments.out or default_out)
    if out.is_local and "/runtime_resources/working_dir_files/" in out.path:
        raise BadInput(
            "Ray deletes a job's working directory, and the sweep would go with it. "
            "Pass --out with a shared folder or a URI."
        )
    seeds = final.order_seeds[: QUICK_REPEATS if arguments.quick else None]
    families = _in_each_order(recipe, finals, seeds, arguments.quick)
    return Request(
        space_file=space_file,
        searches=make_searches(space, dict(arguments.set), arguments.quick, arguments.samples),
        recipe=recipe,
        final_recipes=families,
        borrowed=frozenset({"ratio", "tasks", "head"} - options.keys() if other_data else ()),
        one_order=any(len(family) < len(seeds) for family in families),
        quick=arguments.quick,
        out=out,
        address=address,
        save_seconds=arguments.save_every,
        accept_changed_code=arguments.accept_changed_code,
    )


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
