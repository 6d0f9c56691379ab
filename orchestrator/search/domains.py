"""Ray Tune's domains, read into forms that can be checked before launch and compared later."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray.tune.search import sample

from orchestrator.errors import BadInput


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]
    grid: bool = False

    def at(self, quantile: float) -> Any:
        return self.values[int(quantile * len(self.values))]

    def __str__(self) -> str:
        return f"{'each' if self.grid else 'one'} of {', '.join(map(str, self.values))}"


@dataclass(frozen=True)
class Interval:
    """From `low` to `high`, both included."""

    low: float
    high: float
    log: bool
    whole: bool
    step: float | None

    @property
    def ceiling(self) -> float:
        """Where draws end. Whole numbers round down, so the highest needs room above it."""
        return self.high + (self.whole and not self.step)

    def at(self, quantile: float) -> float:
        low, high = self.low, self.ceiling
        value = low * (high / low) ** quantile if self.log else low + (high - low) * quantile
        return self.snap(value)

    def snap(self, value: float) -> float:
        value = round(value / self.step) * self.step if self.step else value
        # Twelve digits hide the last-bit differences between machines' maths libraries.
        value = min(max(float(f"{value:.12g}"), self.low), self.high)
        return math.floor(value) if self.whole else value

    def __str__(self) -> str:
        step = f" in steps of {self.step:g}" if self.step else ""
        return f"{'log-' * self.log}uniform from {self.low:.10g} to {self.high:.10g}{step}"


Domain = Choice | Interval


def is_domain(given: object) -> bool:
    return isinstance(given, sample.Domain | dict)


def read_domain(name: str, given: object, check: Callable[[Any], Any]) -> Domain | None:
    """The domain with its every extreme passed through `check`, or None for a plain value."""
    if isinstance(given, dict) and set(given) == {"grid_search"}:
        return _choice(name, given["grid_search"], check, grid=True)
    if isinstance(given, sample.Categorical):
        return _choice(name, given.categories, check, grid=False)
    if isinstance(given, sample.Float | sample.Integer):
        return _interval(name, given, check)
    if isinstance(given, sample.Domain):
        raise BadInput(f"{name}: tune.sample_from cannot be checked before launch. Use a range.")
    if isinstance(given, list | tuple | set | range):
        raise BadInput(f"{name} is a list. Wrap it in tune.choice(...) or tune.grid_search(...).")
    return None


def _choice(name: str, values: Any, check: Callable[[Any], Any], grid: bool) -> Choice:
    checked = tuple(dict.fromkeys(map(check, values)))
    if not checked:
        raise BadInput(f"{name} has no values to choose from.")
    return Choice(checked, grid)


def _interval(
    name: str, given: sample.Float | sample.Integer, check: Callable[[Any], Any]
) -> Interval:
    sampler, step = given.get_sampler(), None
    if isinstance(sampler, sample.Quantized):
        sampler, step = sampler.get_sampler(), sampler.q
    whole, low, high = isinstance(given, sample.Integer), given.lower, given.upper
    if isinstance(sampler, sample.Normal) or not math.isfinite(high - low):
        raise BadInput(f"{name} needs a domain with bounds, such as tune.uniform.")
    if whole:  # As in Tune: the upper bound is left out unless there is a step.
        step = None if step == 1 else step
        low, high = (low, high - 1) if not step else (-(-low // step) * step, high // step * step)
    if low > high:
        raise BadInput(f"The domain of {name} is empty: from {given.lower} to {given.upper}.")
    interval = Interval(low, high, isinstance(sampler, sample.LogUniform), whole, step)
    # A continuous draw never lands on a bound, so tune.uniform(0.9, 1) is fine for beta.
    margin = 0 if whole or step else (high - low) * 1e-9
    for shown, drawn in ((low, low + margin), (high, high - margin), (None, interval.at(0.371))):
        try:
            check(drawn)
        except BadInput as error:
            cause = str(error).replace(repr(drawn), repr(drawn if shown is None else shown))
            if margin and "whole number" in cause:
                cause = f"{name} is a whole number, so use tune.randint or tune.choice."
            raise BadInput(f"The domain of {name}, {interval}, does not fit: {cause}") from None
    return interval
