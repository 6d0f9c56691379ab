import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune

from orchestrator import LongTail, Space
from orchestrator.search.draws import Search
from tests.support.properties import seeded

PARAMS = {"gamma2": tune.loguniform(0.01, 100), "p": tune.choice([0.1, 0.2])}


def search(params=PARAMS, overrides=None, quick=False, more=None, **space):
    space = Space(method="tae", stream=LongTail("digits"), params=params, **space)
    return Search(space, overrides or {}, quick, more)


@seeded
@given(st.integers(0, 2**32 - 1), st.integers(1, 8))
def test_raising_samples_keeps_the_earlier_draws(seed, samples):
    few, many = (search(seed=seed, samples=count).draws for count in (samples, samples + 3))
    assert many[:samples] == few and len(many) == samples + 3


def test_editing_one_domain_leaves_the_other_draws_alone():
    edited = search({"beta": tune.uniform(0.9, 1), **PARAMS, "p": 0.5}).draws
    assert [point["gamma2"] for point in edited] == [point["gamma2"] for point in search().draws]


def test_log_uniform_draws_fill_each_decade_equally():
    draws = [point["gamma2"] for point in search(samples=2000).draws]
    shares = [
        sum(10**power <= draw < 10 ** (power + 1) for draw in draws) / 2000
        for power in range(-2, 2)
    ]
    assert shares == pytest.approx([0.25] * 4, abs=0.03)


@pytest.mark.parametrize(
    ("name", "domain", "values"),
    [
        ("epochs", tune.randint(1, 4), [1, 2, 3]),
        ("epochs", tune.lograndint(1, 4), [1, 2, 3]),
        ("epochs", tune.qrandint(10, 30, 10), [10, 20, 30]),
        ("p", tune.quniform(0.1, 0.3, 0.1), [0.1, 0.2, 0.3]),
        ("p", tune.choice([1, 1.0, 0.5]), [0.5, 1.0]),
    ],
)
def test_a_small_space_is_tried_once_each_with_tunes_own_values(name, domain, values):
    assert sorted(point[name] for point in search({name: domain}).draws) == values
    assert {round(float(value), 9) for value in domain.sample(size=300)} == set(values)


def test_a_grid_shares_each_random_draw():
    points = search(PARAMS | {"reweight": tune.grid_search([True, False])}, samples=2).draws
    assert [point.pop("reweight") for point in points] == [True, False, True, False]
    assert points[0] == points[1] != points[2] == points[3]


def test_grid_search_covers_every_choice():
    params = {"p": tune.choice([0.1, 0.2]), "beta": tune.grid_search([0.5, 0.9])}
    points = search(params, search="grid", samples=1).draws
    assert [(point["p"], point["beta"]) for point in points] == [
        (0.1, 0.5),
        (0.1, 0.9),
        (0.2, 0.5),
        (0.2, 0.9),
    ]


def test_variants_are_laid_over_the_params():
    variants = [{}, {"p": 0.1}, {"reweight": False}, {"p": 0.5}]
    assert search({"p": 0.5}, variants=variants).draws == [
        {"p": 0.5, "reweight": True},
        {"p": 0.1, "reweight": True},
        {"p": 0.5, "reweight": False},
    ]
    assert [config.p for config in search({}, {"p": "0.9"}, variants=variants).configs] == [0.9] * 2


def test_quick_shortens_and_the_command_line_overrides_it():
    params = PARAMS | {"first_epochs": 3, "epochs": tune.choice([100, 200]), "lr": 0.3}
    quick = search(params, quick=True)
    config = quick.configs[0]
    assert (len(quick.draws), config.first_epochs, config.epochs, config.lr) == (4, 3, 8, 0.3)
    overridden = search(params, {"epochs": "50", "p": "0.7"}, quick=True, more=6)
    assert [(config.epochs, config.p) for config in overridden.configs] == [(50, 0.7)] * 6
