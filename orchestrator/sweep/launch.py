"""One launch of a sweep, from its checks to its report."""

import tempfile
from contextlib import ExitStack, suppress
from functools import partial

from orchestrator.cluster.environment import quiet_ray
from orchestrator.errors import BadInput, Unfinished
from orchestrator.reporting.outputs import write_outputs
from orchestrator.reporting.terminal import closing_lines, ranking_table
from orchestrator.stopping import Stop
from orchestrator.store.location import Location
from orchestrator.store.locks import locked
from orchestrator.store.sweep_folder import OUTPUTS, REPORT, SUMMARY
from orchestrator.streams.decoding import Decoder
from orchestrator.streams.draft import Drafter
from orchestrator.sweep.announcement import describe_resources, describe_sweep, describe_trials
from orchestrator.sweep.display import Display
from orchestrator.sweep.inputs import Inputs
from orchestrator.sweep.request import Request
from orchestrator.sweep.sweep import Sweep


def launch(request: Request, stop: Stop) -> bool:
    """Returns whether all went to its end."""
    _refuse_foreign_folder(request.out)
    options = request.options
    return (_dry_run if options.dry_run else _debug if options.debug else _run)(
        request, Display(), stop
    )


def _run(request: Request, display: Display, stop: Stop) -> bool:
    out = request.out
    with ExitStack() as stack:
        with Decoder(partial(quiet_ray, request.options.address)) as decode:
            resources = describe_resources(request.space, request.options.address)
            inputs = Inputs(request, Drafter(decode))
            check_lock = stack.enter_context(locked(out, display.say))
            display.say("\n".join([*describe_sweep(inputs), resources]))
            out.delete_partial_files()
            streams = inputs.build(decode, display.say)
        sweep = Sweep(inputs.request, inputs.stream, inputs.final_streams, display.say, check_lock)
        try:
            if sweep.unfinished:
                from orchestrator.sweep.workers import run_on_ray

                with display.live():
                    run_on_ray(sweep, streams, display, stop)
        except BaseException:
            with suppress(Unfinished):  # Tables of an earlier launch would now mislead.
                check_lock()
                write_outputs(sweep.parts, out)
            raise
        write_outputs(parts := sweep.parts, out)
    for part in parts:
        if part.trials:
            display.show(ranking_table(part))
    display.say("\n".join([*closing_lines(parts), f"Report: {out / REPORT}, with CSV beside it"]))
    return all(part.complete for part in parts)


def _dry_run(request: Request, display: Display, stop: Stop) -> bool:
    from orchestrator.sweep.estimate import describe_cost

    resources = describe_resources(request.space, request.options.address)
    inputs = Inputs(request, Drafter())
    display.say("\n".join([*describe_sweep(inputs), resources, *describe_trials(inputs)]))
    stream_bytes = inputs.bytes_to_build()
    if request.reused:  # A run's ID takes its stream's fingerprint, which takes building it.
        with tempfile.TemporaryDirectory() as scratch:
            inputs.build(Decoder(), lambda line: None, Location.of(scratch))
    sweep = Sweep(inputs.request, inputs.stream, inputs.final_streams, display.say)
    display.say("\n".join(describe_cost(sweep, stream_bytes)))
    display.say("This was a dry run: no sweep was written or started.")
    return True


def _debug(request: Request, display: Display, stop: Stop) -> bool:
    from orchestrator.sweep.debug import debug_first_trial

    return debug_first_trial(Inputs(request, Drafter()), display.say)


def _refuse_foreign_folder(out: Location) -> None:
    names = out.names()
    if SUMMARY not in names and (taken := [name for name in OUTPUTS if name in names]):
        raise BadInput(f"{out} is not a sweep, and its {taken[0]} would be lost. Change --out.")
