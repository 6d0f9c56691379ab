import pytest

from orchestrator.cluster.resources import Node, Share, choose_share, offers, slots, spread
from orchestrator.errors import BadInput


@pytest.mark.parametrize(
    ("gpus", "fit"), [(1, 2), (0.25, 8), (1 / 3, 6), (1 / 6, 12), (0.4, 4), (0, 16)]
)
def test_how_many_trials_fit(gpus, fit):
    nodes = [Node(16, 2)]
    assert slots(choose_share(1, gpus, nodes, own_ray=True), nodes) == fit


@pytest.mark.parametrize("gpus", [0.25, "auto"])
def test_only_a_ray_of_our_own_falls_back_to_the_cpu(gpus):
    assert choose_share(2, gpus, [Node(4, 0)], own_ray=True) == Share(2, 0)
    with pytest.raises(BadInput, match=r"needs 0\.25 GPU.*--gpus-per-trial 0"):
        choose_share(2, gpus, [Node(4, 0)], own_ray=False)


def test_a_trial_must_fit_on_one_node():
    with pytest.raises(BadInput, match="needs 1 GPU and 4 CPU cores"):
        choose_share(4, 1, [Node(8, 0), Node(2, 1, count=5)], own_ray=False)


@pytest.mark.parametrize(
    ("trials", "idle", "gpus"),
    [(2, 2, 1), (4, 2, 0.5), (6, 2, 0.3333), (16, 2, 0.25), (4, 1, 0.25), (2, 0, 0.25)],
)
def test_few_trials_are_spread_over_idle_gpus(trials, idle, gpus):
    assert spread(Share(1, 0.25), trials, idle).gpus == gpus


@pytest.mark.parametrize(
    ("running", "launchable", "offered"),
    [([], [Node(8, 1, count=4)], 16), ([Node(8, 1)], [Node(8, 1)], 4), ([Node(8, 1)], [], 5)],
)
def test_a_cluster_is_offered_enough_to_make_it_grow(running, launchable, offered):
    assert offers(Share(1, 0.25), running, launchable) == offered


@pytest.mark.parametrize(("needed", "gpus"), [(0.01, 0.125), (0.2, 0.25), (0.21, 0.3333), (0.9, 1)])
def test_a_measured_share_leaves_a_quarter_to_spare(needed, gpus):
    assert Share(2, 0.25).fitting(needed) == Share(2, gpus)
