"""Single runs, driven in this process."""

from orchestrator.runs.run import Run, RunOptions
from orchestrator.runs.spec import RunSpec
from orchestrator.store.location import Location
from orchestrator.streams.stream import RunData
from tests.support.toy import Toy


def start(stream, out, method=Toy, split="test", settings=None, code=None, **options):
    config = method.Config(**settings or {})
    spec = RunSpec(
        method=method, config=config, seed=0, stream=stream.manifest, split=split, code=code or {}
    )
    options = RunOptions(**{"device": "cpu", "save_seconds": 60, **options})
    out = out if isinstance(out, Location) else Location.of(out)
    return Run(spec, RunData.scored_on(split, stream.shards), out, options)


def finish(run):
    while run.running:
        run.advance()
    return run.record
