"""Which of several groups of final runs is best, and which differ from it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.reporting.groups import Group
from orchestrator.reporting.names import UPPER_BOUND, in_percent
from orchestrator.reporting.significance import LEVEL, paired_p_values
from orchestrator.store.metrics import merit


@dataclass(frozen=True)
class Standing:
    best: list[Group]
    """Several if their means are equal, and none without a rival."""
    p_values: dict[Group, float | None]
    """Of each of the others against the best, corrected. None with too few paired runs."""

    @classmethod
    def of(cls, groups: Iterable[Group], metric: str) -> "Standing":
        """The groups share a stream. The upper bound is no rival."""
        rivals = [one for one in groups if one.scores(metric) and one.first.method != UPPER_BOUND]
        if len(rivals) < 2:
            return cls([], {})
        merits = [round(merit(metric, one.spread(metric).mean), 9) for one in rivals]
        top = max(merits)
        grain = 100 / sum(rivals[0].first.scored_counts) if in_percent(metric) else 0
        p_values = paired_p_values([one.scores(metric) for one in rivals], grain)
        against = zip(rivals, merits, p_values[merits.index(top)].tolist(), strict=True)
        others = {one: None if math.isnan(p) else p for one, own, p in against if own < top}
        return cls([one for one in rivals if one not in others], others)

    def differs(self, group: Group) -> bool:
        p_value = self.p_values.get(group)
        return p_value is not None and p_value < LEVEL

    @property
    def untested(self) -> list[Group]:
        return [group for group, p_value in self.p_values.items() if p_value is None]
