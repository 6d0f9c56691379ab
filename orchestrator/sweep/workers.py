"""The part of a launch that needs Ray: connecting, each run's share and data, and the Tuners."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator.cluster import connection
from orchestrator.cluster.probe import measure_share
from orchestrator.cluster.quiet import last_words, output_into
from orchestrator.cluster.resources import Share, choose_share, offers, slots, spread
from orchestrator.errors import BadInput, StorageError
from orchestrator.search.space import MAX_TRIALS
from orchestrator.stopping import Stop, how_to_resume
from orchestrator.store import outages
from orchestrator.store.location import Location
from orchestrator.store.sweep_folder import RAY_LOG
from orchestrator.streams.shards import SharedData
from orchestrator.streams.stream import Stream
from orchestrator.sweep.display import Display
from orchestrator.sweep.supervisor import Supervisor
from orchestrator.sweep.sweep import Sweep
from orchestrator.sweep.tuner import run_tuner


def run_on_ray(sweep: Sweep, streams: Sequence[Stream], display: Display, stop: Stop) -> None:
    for stream in streams:
        stream.verify()
    request = sweep.request
    methods = [search.method for search in request.searches.values()]
    with (
        last_words(f"The driver ended abruptly: it or Ray was killed. {how_to_resume()}") as hush,
        output_into(request.out / RAY_LOG),
        connection.connected(request.options.address, methods, request.module) as scratch,
        ThreadPoolExecutor(1) as decoder,
    ):
        stop.listen()
        stop.before_forced_exit = hush
        workers = _Workers(sweep, SharedData(streams, decoder), display, stop, scratch)
        again_after_outage(workers.run, request.out)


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


class _Workers:
    def __init__(
        self, sweep: Sweep, data: SharedData, display: Display, stop: Stop, scratch: Path
    ) -> None:
        self._sweep, self._data, self._display = sweep, data, display
        self._stop, self._scratch = stop, scratch
        self._space, self._address = sweep.request.space, sweep.request.options.address
        self._launchable = connection.launchable_nodes() if self._address else []
        nodes = [*connection.running_nodes(), *self._launchable]
        cpus, gpus = self._space.cpus_per_trial, self._space.gpus_per_trial
        self._share = choose_share(cpus, gpus, nodes, own_ray=self._address is None)
        if self._address:
            no_gpu = not self._share.gpus and gpus is None
            display.say(
                f"Resources: {self._share} a trial, on the cluster at {self._address}"
                + ". None of its nodes, running or launchable, has a GPU" * no_gpu
            )

    def run(self) -> None:
        """One Tuner does it all, unless the runs' share of a GPU has to change."""
        sweep, enlarged = self._sweep, None
        while sweep.unfinished:
            share = enlarged or self._usual_share()
            undrawn = sum(one.summary.planned - len(one.trials) for one in sweep.parts)
            tpe = sum(one.max_concurrent for one in sweep.request.searches.values())
            count = min(len([*sweep.queue]) + min(undrawn, tpe), self._capacity(share))
            share = spread(share, count, connection.idle_gpus())
            supervisor = Supervisor(
                sweep,
                self._display,
                capacity=functools.partial(self._capacity, share),
                awaited=functools.partial(self._awaited, share),
                should_stop=self._stop.requested,
                gpus=share.gpus,
            )
            with self._stop.deferred():
                run_tuner(sweep, supervisor, share, self._data, self._scratch)
            if count := len(supervisor.out_of_memory):
                enlarged = share.doubled()
                self._display.say(f"{count} ran out of GPU memory; trying again with {enlarged}")

    def _usual_share(self) -> Share:
        usual, sweep = self._share, self._sweep
        if not (usual.gpus and self._space.gpus_per_trial == "auto"):
            return usual
        self._display.say("Rehearsing a run on a whole GPU, to measure its memory")
        firsts = {job.part: job.spec for job in reversed([*sweep.queue])} or {
            part: sweep.trial_spec(part, search.draws[0], search.seeds[0])
            for part, search in sweep.request.searches.items()
        }
        needed = measure_share(
            [
                (one, self._data.put(one.stream.fingerprint, one.split).result())
                for one in firsts.values()
            ],
            usual.cpus,
        )
        share = usual if needed is None else usual.fitting(needed)
        found = "It could not be measured" if needed is None else f"It needs {needed:.1%} of a GPU"
        self._display.say(f"{found}, so each run gets {share}")
        return share

    def _capacity(self, share: Share) -> int:
        running = connection.running_nodes()
        fit = offers(share, running, self._launchable) if self._address else slots(share, running)
        return min(fit, self._space.max_concurrent or MAX_TRIALS)

    def _awaited(self, share: Share) -> str | None:
        if not slots(share, connection.running_nodes()):
            return f"a node with {share}"
        return f"a worker with {share}" if self._address else None
