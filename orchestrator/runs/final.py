"""A final run on its own, scored on test."""

from typing import Any

from orchestrator.errors import BadInput
from orchestrator.runs.run import Run, RunOptions
from orchestrator.runs.settings import first_defaults
from orchestrator.runs.spec import RunSpec
from orchestrator.stopping import Stop
from orchestrator.store.location import Location
from orchestrator.store.locks import locked
from orchestrator.store.record import RECORD, Record, changed_modules, differences, read_record
from orchestrator.store.run_folder import tidy
from orchestrator.streams.stream import RunData, Stream


def run_final(
    spec: RunSpec, stream: Stream, out: Location, options: RunOptions, stop: Stop
) -> Record:
    stream.manifest.check_scorable("test")
    stream.verify()
    with locked(out, options.say):
        earlier = read_record(out / RECORD)
        if earlier:
            _check_same_run(earlier, spec, out, options.accept_changed_code)
            if earlier.finished:
                options.say(f"{out} already holds this run.")
                tidy(out, earlier)
                return earlier
        data = RunData.scored_on("test", stream.shards)
        with stop.deferred():
            run = Run(spec, data, out, options)
            while run.running:
                run.advance()
    return run.record


def _check_same_run(earlier: Record, spec: RunSpec, out: Location, accept_code: bool) -> None:
    def identity(record: Record) -> dict[str, Any]:
        settings = first_defaults(spec.method) | record.config
        return settings | {
            "seed": record.seed,
            "the stream": record.fingerprint[:12],
            "the split": record.split,
            "the number of tasks": record.tasks,
        }

    now = spec.new_record()
    if earlier.method != now.method:
        raise BadInput(f"{out} holds a run of {earlier.method}. Change --out.")
    if changes := differences(identity(earlier), identity(now)):
        raise BadInput(f"{out} holds another run: {'; '.join(changes)}. Change --out.")
    if (changed := changed_modules(earlier.code, now.code)) and not accept_code:
        raise BadInput(
            f"{out} holds a run made before this code changed: {changed}. Change --out to start "
            "afresh, or keep its work with --accept-changed-code."
        )
