"""`--debug`: the first trial in this process, where `breakpoint()` works. Nothing is kept."""

import tempfile
from collections.abc import Callable
from dataclasses import replace

import torch

from orchestrator.runs.device import choose_device
from orchestrator.runs.run import Run, RunOptions
from orchestrator.store.location import Location
from orchestrator.store.parts import in_part, settings_text
from orchestrator.store.record import LOG
from orchestrator.streams.decoding import Decoder
from orchestrator.streams.stream import RunData
from orchestrator.sweep.inputs import Inputs
from orchestrator.sweep.sweep import Sweep


def debug_first_trial(inputs: Inputs, say: Callable[[str], None]) -> bool:
    """Of a comparison, that of the first method that is the user's own, if there is one."""
    request, threads = inputs.request, torch.get_num_threads()
    part, search = min(
        request.searches.items(), key=lambda one: one[1].method.__module__.startswith("algos.")
    )
    device = "cpu" if request.space.gpus_per_trial == 0 else choose_device()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Location.of(folder)
        stream, *_ = inputs.build(Decoder(), lambda line: None, scratch)
        sweep = Sweep(replace(request, out=scratch, reused=()), inputs.stream, [], say)
        spec = sweep.trial_spec(part, search.draws[0], search.seeds[0])
        stream.manifest.check_scorable(spec.split)
        say(f"Debugging {in_part(part, 'trial 1')}: {settings_text(search.draws[0])}")
        options = RunOptions(device=device, save_seconds=float("inf"), say=say)
        torch.set_num_threads(request.space.cpus_per_trial)
        try:
            run = Run(spec, RunData.scored_on(spec.split, stream.shards), scratch / "run", options)
            while run.running:
                run.advance()
        finally:
            torch.set_num_threads(threads)
        if run.record.status != "completed":
            say(((scratch / "run" / LOG).read() or b"").decode(errors="replace"))
    say("This was a debugging run: nothing was kept.")
    return run.record.status == "completed"
