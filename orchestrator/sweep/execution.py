"""The part of a launch that needs Ray: the unfinished trials, then the final runs."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.cluster import connection
from orchestrator.cluster.probe import measure_share
from orchestrator.cluster.quiet import last_words, output_into
from orchestrator.cluster.resources import Share, choose_share, offers, slots, spread
from orchestrator.errors import BadInput, StorageError
from orchestrator.runs.spec import RunSpec
from orchestrator.stopping import Stop, how_to_resume
from orchestrator.store import outages
from orchestrator.store.location import Location
from orchestrator.store.sweep_folder import RAY_LOG
from orchestrator.streams.shards import read_shards
from orchestrator.streams.stream import RunData, Shard, Stream
from orchestrator.sweep.dispatcher import Dispatcher
from orchestrator.sweep.display import Display
from orchestrator.sweep.ledger import Trial
from orchestrator.sweep.ledgers import Ledgers
from orchestrator.sweep.request import Request
from orchestrator.sweep.trainable import Assignment
from orchestrator.sweep.tuning import run_tuner


def execute(
    request: Request, ledger: Ledgers, streams: Sequence[Stream], display: Display, stop: Stop
) -> None:
    for stream in streams:
        stream.verify()
    with (
        last_words(f"The driver ended abruptly: it or Ray was killed. {how_to_resume()}") as hush,
        output_into(request.out / RAY_LOG),
        connection.connected(request.address, request.space_file.module) as scratch,
    ):
        stop.listen()
        stop.before_forced_exit = hush
        launch = _Launch(request, ledger, streams, display, stop, scratch)
        again_after_outage(launch.search, request.out)
        again_after_outage(launch.score, request.out)


def again_after_outage(work: Callable[[], None], out: Location) -> None:
    """A worker that starts during an outage cannot tell it from a node without access, and stops.

    Any true fault comes again.
    """
    while True:
        before = outages.count()
        try:
            return work()
        except (BadInput, StorageError):
            if not out.is_local:
                out.names()  # Notices an outage that has only just begun, and waits for its end.
            if outages.count() == before:
                raise


class _Launch:
    def __init__(
        self,
        request: Request,
        ledger: Ledgers,
        streams: Sequence[Stream],
        display: Display,
        stop: Stop,
        scratch: Path,
    ) -> None:
        self._request, self._ledger, self._display = request, ledger, display
        self._stop, self._scratch = stop, scratch
        self._streams = {stream.manifest.fingerprint: stream for stream in streams}
        self._space = space = request.search.space
        self._launchable = connection.launchable_nodes() if request.address else []
        nodes = [*connection.running_nodes(), *self._launchable]
        self._share = choose_share(
            space.cpus_per_trial, space.gpus_per_trial, nodes, own_ray=request.address is None
        )
        if request.address:
            no_gpu = not self._share.gpus and space.gpus_per_trial is None
            display.say(
                f"Resources: {self._share} a trial, on the cluster at {request.address}"
                + ". None of its nodes, running or launchable, has a GPU" * no_gpu
            )
        # Enough for one stream's splits, so that the final runs reuse the search's training set.
        self._shards = functools.lru_cache(maxsize=3)(self._decode)

    def search(self) -> None:
        ledger = self._ledger
        if ledger.unfinished:
            templates = {part: one.template for part, one in ledger.parts.items()}
            self._run(ledger.waiting(), ledger.unfinished, templates)

    def score(self) -> None:
        if waiting := self._ledger.waiting_finals():
            self._display.say("Final runs: training on the whole stream, and scoring on test")
        for finals in waiting:
            self._run(iter(finals), len(finals), {final.part: final.spec for final in finals})

    def _run(self, trials: Iterator[Trial], count: int, templates: Mapping[str, RunSpec]) -> None:
        template = next(iter(templates.values()))
        shards = functools.partial(self._shards, template.stream.fingerprint)
        data = RunData.scored_on(template.split, shards)
        share = self._share
        if share.gpus and self._space.gpus_per_trial == "auto":
            share = self._measured(share, list(templates.values()), data)
        while count:
            share = spread(share, min(count, self._capacity(share)), connection.idle_gpus())
            dispatcher = Dispatcher(
                trials,
                self._ledger,
                self._display,
                capacity=functools.partial(self._capacity, share),
                awaited=functools.partial(self._awaited, share),
                should_stop=self._stop.requested,
                can_grow=0 < share.gpus < 1,
            )
            assignment = Assignment(
                templates=templates,
                split=template.split,
                out=self._request.out,
                token=dispatcher.state.token,
                share=share,
                save_seconds=self._request.save_seconds,
            )
            with self._stop.deferred():
                run_tuner(dispatcher, assignment, data, self._space.callbacks, self._scratch)
            trials, count = iter(dispatcher.out_of_memory), len(dispatcher.out_of_memory)
            if count:
                share = share.doubled()
                self._display.say(f"{count} ran out of GPU memory; trying again with {share}")

    def _measured(self, usual: Share, specs: Sequence[RunSpec], data: RunData) -> Share:
        self._display.say("Rehearsing a run on a whole GPU, to measure its memory")
        needed = measure_share(specs, data, usual.cpus)
        share = usual if needed is None else usual.fitting(needed)
        found = "It could not be measured" if needed is None else f"It needs {needed:.1%} of a GPU"
        self._display.say(f"{found}, so each run gets {share}")
        return share

    def _decode(self, fingerprint: str, split: str) -> Sequence[Shard]:
        return read_shards(self._streams[fingerprint], split)

    def _capacity(self, share: Share) -> int:
        running = connection.running_nodes()
        if self._request.address:
            fit = offers(share, running, self._launchable)
        else:
            fit = slots(share, running)
        return min(fit, self._ledger.max_concurrent)

    def _awaited(self, share: Share) -> str | None:
        if not slots(share, connection.running_nodes()):
            return f"a node with {share}"
        return f"a worker with {share}" if self._request.address else None
