"""Which settings a sweep tries. A random draw depends on the seed and its position alone."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

from algos.config import Config
from orchestrator.errors import BadInput
from orchestrator.runs.backbones import suited_defaults
from orchestrator.runs.settings import (
    check_name,
    check_value,
    find_method,
    make_config,
    method_name,
)
from orchestrator.search.domains import Choice, Domain, Interval, read_domain
from orchestrator.search.space import MAX_TRIALS, Settings, Space

QUICK_TRIALS = 4
# Of best settings, of seeds, of streams and of class orders.
QUICK_REPEATS = 2
# So many draws in a row that were all tried before mean that the space is used up.
REDRAWS = 2000


class Search:
    """A space with the command line applied, checked in full."""

    def __init__(
        self,
        space: Space,
        forced: Mapping[str, Any] | None = None,
        quick: bool = False,
        samples: int | None = None,
        published: bool = False,
    ) -> None:
        """`forced` are the settings of `--set`, which overrule all others."""
        forced = forced or {}
        self._given, self.published = (forced, quick, samples, published), published
        self.space = space if samples is None else replace(space, samples=samples)
        most = QUICK_REPEATS if quick else None
        self.seeds = space.seeds[:most] or (space.seed,)
        self.final_seeds = space.final.seeds[:most] or self.seeds
        if quick:
            best = space.final.best and min(space.final.best, QUICK_REPEATS)
            self.space = replace(self.space, final=replace(space.final, best=best))
        self.method = find_method(space.method)
        self.fixed: Settings = {}
        self.domains: dict[str, Domain] = {}
        for name, given in space.params.items():
            if name not in forced:
                self._add(name, given)
        if quick:
            self._shorten()
        self.fixed |= {name: check_value(self.method, name, text) for name, text in forced.items()}

        self.variants = self._read_variants(forced, quick)
        self.searched = [*self.domains, *self.variants[0]]
        self._grid = {
            name: domain.values
            for name, domain in self.domains.items()
            if isinstance(domain, Choice) and domain.grid
        }
        if space.variants and space.search == "tpe":
            raise BadInput("TPE cannot search variants. Use search='random' or 'grid'.")
        if self._grid and space.search == "tpe":
            raise BadInput(
                f"TPE cannot search a grid. Use tune.choice for {', '.join(self._grid)}."
            )
        limit = QUICK_TRIALS if quick and samples is None else MAX_TRIALS + 1
        if not quick and math.prod(map(len, self._grid.values())) > MAX_TRIALS:
            raise _too_many()
        draws = list(itertools.islice(self._draw(), limit))
        if len(draws) > MAX_TRIALS:
            raise _too_many()
        # Two draws are one config if a setting is spelt out in one and implied in the other.
        distinct = {self.config(settings): settings for settings in draws}
        self.configs, self.draws = list(distinct), list(distinct.values())
        """One per trial. TPE replaces all but the first few as results come in."""
        for name in space.prune.within if space.prune else ():
            check_name(self.method, name)
        self.final_settings = self._read_final_settings(forced, quick)

    def suited_to(self, image_size: int) -> "Search":
        """The same search, with other defaults where the images' size calls for them."""
        if not (defaults := suited_defaults(self.method, image_size)):
            return self
        return Search(replace(self.space, params={**defaults, **self.space.params}), *self._given)

    @property
    def ranks(self) -> bool:
        """False for a table, whose settings all go straight to their final runs."""
        return self.space.final.best is not None

    @property
    def draws_at_random(self) -> bool:
        return len(self.domains) > len(self._grid)

    @property
    def finals_per_stream(self) -> int:
        return (
            len(self.draws[: self.space.final.best])
            * len(self.final_seeds)
            * len(self.final_settings)
        )

    @property
    def planned_repeats(self) -> int:
        """Runs of trials with the other seeds, if no trial is pruned."""
        return self.ranks * len(self.draws[: self.space.seeds_for_best]) * len(self.seeds[1:])

    @property
    def log_scaled(self) -> list[str]:
        return [name for name, one in self.domains.items() if isinstance(one, Interval) and one.log]

    @property
    def max_concurrent(self) -> int:
        """TPE learns only from finished trials, so by default it runs in about four waves."""
        usual = max(2, len(self.draws) // 4) if self.space.search == "tpe" else MAX_TRIALS
        return self.space.max_concurrent or usual

    def config(self, settings: Settings) -> Config:
        return make_config(self.method, self.fixed | settings)

    def describe(self) -> dict[str, str]:
        """Everything that decides which trials are drawn and pruned, except how many."""
        space = self.space
        return {
            "the method": method_name(self.method),
            "the search": space.search,
            "pruning": str(space.prune or "off"),
            "the metric": space.metric,
            "the seed": ", then ".join(map(str, dict.fromkeys([space.seed, self.seeds[0]]))),
            "tune_tasks": str(space.tune_tasks),
            "the list of variants": str(self.variants),
        } | {name: str(value) for name, value in (self.fixed | self.domains).items()}

    def random_settings(self, index: int, attempt: int) -> Settings:
        """Each setting has a draw of its own, so editing one domain leaves the others' alone."""
        settings = {}
        for name, domain in self.domains.items():
            if name not in self._grid:
                digest = hashlib.sha256(repr((self.space.seed, index, attempt, name)).encode())
                quantile = int.from_bytes(digest.digest()[:6]) / 2**48
                settings[name] = check_value(self.method, name, domain.at(quantile))
        return settings

    def _add(self, name: str, given: object) -> None:
        check = partial(check_value, self.method, name)
        check_name(self.method, name)
        domain = read_domain(name, given, check)
        if domain is None:
            self.fixed[name] = check(given)
        elif self.space.search != "grid":
            self.domains[name] = domain
        elif isinstance(domain, Choice):
            self.domains[name] = replace(domain, grid=True)
        else:
            raise BadInput(f"A grid needs a list of values for {name}, such as tune.choice([...]).")

    def _read_variants(self, forced: Mapping[str, Any], quick: bool) -> list[Settings]:
        """All with the same names: a variant that leaves one out gets its usual value."""
        given = [
            {name: check_value(self.method, name, value) for name, value in variant.items()}
            for variant in self.space.variants or [{}]
        ]
        decided = {*forced, *(self.method.Config.QUICK_LIMITS if quick else ())}
        names = [name for variant in given for name in variant if name not in decided]
        if clash := [name for name in names if name in self.domains]:
            raise BadInput(f"{clash[0]} is both searched and set by a variant.")
        usual = {field.name: field.default for field in fields(self.method.Config)} | self.fixed
        self.fixed = {name: value for name, value in self.fixed.items() if name not in names}
        filled = [{name: variant.get(name, usual[name]) for name in names} for variant in given]
        return list({tuple(variant.values()): variant for variant in filled}.values())

    def _read_final_settings(self, forced: Mapping[str, Any], quick: bool) -> list[Settings]:
        decided = {*forced, *(self.method.Config.QUICK_LIMITS if quick else ())}
        distinct = {}
        for given in self.space.final.settings[: QUICK_REPEATS if quick else None] or [{}]:
            checked = {name: check_value(self.method, name, value) for name, value in given.items()}
            more = {name: value for name, value in checked.items() if name not in decided}
            # Making the configs refuses now what would fail only after the search.
            distinct[tuple(self.config(settings | more) for settings in self.draws)] = more
        return list(distinct.values())

    @property
    def trial_backbones(self) -> list[str]:
        domain = self.domains.get("backbone")
        searched = domain.values if isinstance(domain, Choice) else ()
        return [*searched, *(config.backbone for config in self.configs)]

    @property
    def backbones(self) -> list[str]:
        """All that a run of this search may use."""
        in_finals = [one["backbone"] for one in self.final_settings if "backbone" in one]
        return self.trial_backbones + in_finals

    def _shorten(self) -> None:
        defaults = self.method.Config()
        for name, short in self.method.Config.QUICK_LIMITS.items():
            was_searched = self.domains.pop(name, None) is not None
            usual = self.fixed.get(name, getattr(defaults, name))
            if was_searched or short < usual:
                self.fixed[name] = short
        for name, value in self.method.Config.QUICK_DEFAULTS.items():
            if name not in self.space.params:
                self.fixed[name] = value

    def _draw(self) -> Iterator[Settings]:
        tried = set()
        for index in range(self.space.samples):
            draws = (self.random_settings(index, attempt) for attempt in range(REDRAWS))
            settings = next((draw for draw in draws if tuple(draw.values()) not in tried), None)
            if settings is None:
                return
            tried.add(tuple(settings.values()))
            for values in itertools.product(*self._grid.values()):
                for variant in self.variants:
                    yield settings | dict(zip(self._grid, values, strict=True)) | variant


def _too_many() -> BadInput:
    return BadInput(f"The space has more than {MAX_TRIALS:,} trials, which is the limit.")
