"""Each frozen method against its reference's formulas, in NumPy, on features given as they are."""

import numpy as np
import pytest
import torch

from algos import METHODS
from algos.frozen.base import FeatureRows
from algos.frozen.ranpac import PENALTIES, best_penalty
from tests.support.training import make_engine, readers, train

pytestmark = pytest.mark.usefixtures("shallow_resnet")
TASKS = [[30, 3], [12, 1, 5]]
LABELS = np.concatenate([rows.labels for rows in readers(TASKS)])
FEATURES = np.random.RandomState(0).randn(len(LABELS), 64) * (1 + np.arange(51)[:, None] % 3)
FEATURES += np.eye(64)[LABELS] * 4
QUERIES = np.random.RandomState(1).randn(6, 64)


def trained(name, **settings):
    parts = (torch.tensor(one).split([33, 18]) for one in (FEATURES.astype("f"), LABELS))
    data = [FeatureRows(*pair, torch.device("cpu")) for pair in zip(*parts, strict=True)]
    learner = train(make_engine(METHODS[name], TASKS, **settings), data)
    return learner, pytest.approx(learner(torch.tensor(QUERIES).float()).numpy(), abs=1e-3)


def ridge(hidden, targets, penalty):
    return np.linalg.solve(
        hidden.T @ hidden + penalty * np.eye(hidden.shape[1]), hidden.T @ targets
    )


def test_simplecil_takes_cosines_with_the_means_of_unnormalised_features():
    means = np.stack([FEATURES[label == LABELS].mean(0) for label in range(5)])
    lengths = np.outer(np.linalg.norm(QUERIES, axis=1), np.linalg.norm(means, axis=1))
    assert trained("simplecil")[1] == QUERIES @ means.T / lengths


@pytest.mark.parametrize("width", [0, 100])
def test_ranpac_is_ridge_regression_on_all_the_data_at_once(width):
    learner, scores = trained("ranpac", width=width, penalty=50.0)
    projection = learner.ridge.projection.numpy()
    hidden, queries = (
        np.maximum(one @ projection, 0) if width else one for one in (FEATURES, QUERIES)
    )
    assert scores == queries @ ridge(hidden, np.eye(5)[LABELS], 50)


@pytest.mark.parametrize("width", [20, 64])
def test_ranpacs_penalty_has_the_least_error_on_the_last_fifth(width):
    hidden, targets = FEATURES[:33, :width], np.eye(2)[LABELS[:33]]
    errors = [
        np.square(hidden[26:] @ ridge(hidden[:26], targets[:26], penalty) - targets[26:]).mean()
        for penalty in PENALTIES
    ]
    assert 0 < np.argmin(errors) < 16
    assert best_penalty(torch.tensor(hidden), torch.tensor(targets)) == PENALTIES[np.argmin(errors)]


def test_air_weighs_each_classs_sums_by_its_rarity():
    learner, scores = trained("air", width=100, gamma=0.7)
    hidden, queries = (
        np.maximum(one @ learner.ridge.projection.numpy(), 0) for one in (FEATURES, QUERIES)
    )
    counts = np.bincount(LABELS)
    shares = 5 / counts / (1 / counts).sum()
    classes = [hidden[label == LABELS] for label in range(5)]
    gram = sum(share * rows.T @ rows for share, rows in zip(shares, classes, strict=True))
    sums = np.stack([rows.sum(0) for rows in classes], 1) * shares
    assert scores == queries @ np.linalg.solve(gram + 0.7 * np.eye(100), sums)
