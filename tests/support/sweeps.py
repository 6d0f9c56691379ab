"""A sweep's bookkeeping driven in this process, one run at a time, without starting Ray."""

from orchestrator.runs.run import Run, RunOptions
from orchestrator.runs.starts import Starts
from orchestrator.streams.stream import RunData
from orchestrator.sweep.request import Options, make_request
from orchestrator.sweep.sweep import Sweep


def open_sweep(out, space, stream, said=None, **options):
    request = make_request(space, Options(out=str(out), **options), "test")
    say = [].append if said is None else said.append
    return Sweep(request, stream.manifest, [[stream.manifest]], say)


def start(sweep, job, stream):
    starts = Starts(sweep.out / "starts", sweep.queue.shared(job))
    options = RunOptions(device="cpu", save_seconds=60, accept_changed_code=True, starts=starts)
    return Run(job.spec, RunData.scored_on(job.spec.split, stream.shards), job.location, options)


def play_one(sweep, job, stream):
    """Yields after every task, before the pruner's verdict."""
    run = start(sweep, job, stream)
    if run.running and not run.between_tasks:
        run.advance()
    while True:
        job.refresh()
        yield
        if not (run.running and sweep.goes_on(job)):
            break
        run.advance()
    sweep.ended(job)


def play(sweep, stream, finals=False):
    while (job := sweep.take()) and (finals or job.spec.split != "test"):
        yield from play_one(sweep, job, stream)
    sweep.queue.put_all_back()


def finish(sweep, stream, finals=False):
    """Returns how many tasks that took."""
    return sum(1 for _ in play(sweep, stream, finals))


def only(sweep):
    (part,) = sweep.parts
    return part


def trials_left(sweep):
    return only(sweep).summary.planned - sum(trial.finished for trial in only(sweep).trials)


def outcome(sweep):
    return [
        (trial.id, trial.record.status, trial.record.accuracies, trial.record.weights_sha256)
        for trial in only(sweep).trials
    ]
