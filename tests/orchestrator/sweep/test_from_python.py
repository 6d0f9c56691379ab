"""`Space.run`, and `--debug`. The notebook's test makes the same call from a kernel."""

import os
import signal
import sys
import threading
from dataclasses import replace

import pytest
import ray
from ray import tune

from orchestrator import BadInput, LongTail, Space, Unfinished
from tests.support.commands import records, spied_steps, wait_until
from tests.support.toy import Toy


def surroundings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    files = [os.fstat(descriptor).st_ino for descriptor in (1, 2)]
    return handlers, files, sys.stdout, sys.stderr, dict(os.environ), os.getcwd()


class Heard(tune.Callback):
    def __init__(self):
        self.results = []

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.results.append(result)


def test_a_call_is_interrupted_and_resumed_and_leaves_the_caller_alone(digits, tmp_path, capsys):
    class Local(Toy):
        pass

    params = {"lr": tune.grid_search([0.1, 0.2]), "spy": str(tmp_path)}
    heard, stream = Heard(), LongTail(str(digits.location))
    space = Space(method=Local, stream=stream, params=params, callbacks=[heard], max_concurrent=1)

    def interrupt():
        wait_until(lambda: any(task == 2 for _, task, _ in spied_steps(tmp_path)))
        os.kill(os.getpid(), signal.SIGINT)
        (tmp_path / "hold").unlink()

    (tmp_path / "hold").touch()
    threading.Thread(target=interrupt, daemon=True).start()
    before = surroundings()
    with pytest.raises(KeyboardInterrupt):
        space.run(out=tmp_path / "out")
    assert surroundings() == before and not ray.is_initialized()
    results = space.run(out=tmp_path / "out")
    assert surroundings() == before
    assert sorted(results.trials["lr"]) == [0.1, 0.2] and len(results.finals) == 1
    runs = [*records(tmp_path / "out").values(), *records(tmp_path / "out", "final").values()]
    assert len(spied_steps(tmp_path)) == sum(run["steps"] for run in runs)
    assert {"validation_accuracy", "test_accuracy"} <= {key for one in heard.results for key in one}
    printed = capsys.readouterr()
    assert "Best settings" in printed.out and "INFO" not in printed.out + printed.err
    assert results.predictor().scores(digits.shard("test", 0).images[:3]).shape == (3, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": 3}, "Did you mean 'samples'"),
        ({"set": ["lr=1"]}, "must be a dictionary"),
        ({"out": 3}, "a folder or a URI"),
        ({"ratio": 100}, "ratio must be"),
    ],
)
def test_bad_options_raise(options, message):
    with pytest.raises(BadInput, match=message):
        Space(method=Toy, stream=LongTail("digits")).run(**options)


def test_debugging_runs_one_trial_here_and_keeps_nothing(digits, tmp_path, monkeypatch, capsys):
    class Curious(Toy):
        def grow(self, info):
            breakpoint()
            super().grow(info)

    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(os.getpid()))
    monkeypatch.chdir(tmp_path)
    params, stops = {"lr": tune.uniform(0.1, 0.2)}, []
    space = Space(method=Curious, stream=LongTail(str(digits.location)), params=params)
    space.run(debug=True)
    assert stops == [os.getpid()] * 5 and not list(tmp_path.iterdir())
    with pytest.raises(Unfinished):
        replace(space, params={"fault": "raise"}).run(debug=True)
    assert "Traceback" in capsys.readouterr().out
