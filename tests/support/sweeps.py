"""A sweep's bookkeeping driven in this process, one trial at a time, without starting Ray."""

from orchestrator.runs.run import Run, RunOptions
from orchestrator.search.draws import Search
from orchestrator.store.location import Location
from orchestrator.streams.stream import RunData
from orchestrator.sweep.ledger import Ledger


def open_ledger(out, space, stream, accept=False, said=None):
    search = Search(space, {}, quick=False, samples=None)
    say = [].append if said is None else said.append
    return Ledger(
        Location.of(out),
        "test",
        search,
        stream.manifest,
        [[stream.manifest]],
        accept_changed_code=accept,
        say=say,
    )


def play(ledger, stream):
    """Yields after every task, before and after the pruner's verdict."""
    data = RunData.scored_on("validation", stream.shards)
    options = RunOptions(device="cpu", save_seconds=60, accept_changed_code=True)
    waiting, again = ledger.waiting(), []
    while trial := again.pop(0) if again else next(waiting, None):
        run = Run(trial.spec, data, trial.location, options)
        if not run.between_tasks:
            run.advance()
        while True:
            trial.refresh()
            yield
            if not run.running or ledger.prune_if_behind(trial):
                break
            run.advance()
        again += ledger.reopen_displaced()


def finish(ledger, stream):
    """Returns how many tasks that took."""
    return sum(1 for _ in play(ledger, stream))


def outcome(ledger):
    return [
        (trial.id, trial.record.status, trial.record.accuracies, trial.record.weights_sha256)
        for trial in ledger.trials
    ]
