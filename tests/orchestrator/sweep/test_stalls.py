import pytest

from orchestrator.sweep.stalls import Watch
from tests.support.records import make_record


@pytest.mark.parametrize(
    ("times", "is_repeat", "shown", "ended"),
    [
        ({}, False, 60, 300),
        ({}, True, 60, 600),
        ({"slowest_seconds": 100}, False, 400, 2000),
        ({"train_seconds": 7200}, False, 60, 3600),
    ],
)
def test_the_wait_is_far_above_the_trials_own_pace(times, is_repeat, shown, ended):
    record, watch = make_record([[1]], status="running", **times), Watch(300, is_repeat)
    states = []
    for _ in range(4000):
        watch.look(record, 1)
        states.append((watch.stalled, watch.overdue))
    assert (states.index((True, False)), states.index((True, True))) == (shown, ended)
    watch.look(make_record([[1]], status="running", steps=1), 1)
    assert not watch.stalled


def test_a_suspended_driver_blames_no_trial():
    watch = Watch(300, is_repeat=False)
    watch.look(None, 86_400)
    assert not watch.stalled


def test_an_outage_of_the_store_is_no_stall(monkeypatch):
    monkeypatch.setattr("orchestrator.store.outages.ongoing", lambda: True)
    watch = Watch(10, is_repeat=False)
    for _ in range(20):
        watch.look(None, 1)
    assert not watch.stalled
