"""Intervals and paired tests over seeds.

From `scipy.special`, and only once needed: importing `scipy.stats` would add a second to a launch.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

LEVEL = 0.05
FEWEST_PAIRS = 3
Pairing = TypeVar("Pairing", bound=Hashable)


def half_interval(deviation: float, count: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 1 - LEVEL / 2)) * deviation / math.sqrt(count)


def paired_p_values(scores: Sequence[Mapping[Pairing, float]], grain: float = 0) -> np.ndarray:
    """Between every two rows, by Student's paired test. NaN where they share too few runs.

    Holm's correction is over all pairs of rows, since the best was picked from these same scores.
    `grain` is the step in which scores move: equal differences on a small test set are no proof.
    """
    keys = list(dict.fromkeys(key for row in scores for key in row))
    table = np.array([[row.get(key, np.nan) for key in keys] for row in scores])
    adjusted = np.full((len(scores), len(scores)), np.nan)
    first, second = np.triu_indices(len(scores), 1)
    differences = table[first] - table[second]
    pairs = np.isfinite(differences).sum(1)
    if not (enough := pairs >= FEWEST_PAIRS).any():
        return adjusted
    from scipy.special import stdtr

    first, second, differences, pairs = (one[enough] for one in (first, second, differences, pairs))
    variance = np.nanvar(differences, axis=1, ddof=1).clip(min=max(grain**2 / 6, 1e-24))
    t = np.abs(np.nanmean(differences, axis=1)) / np.sqrt(variance / pairs)
    adjusted[first, second] = adjusted[second, first] = _holm(2 * stdtr(pairs - 1, -t))
    return adjusted


def _holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
