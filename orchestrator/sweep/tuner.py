"""One fresh `Tuner` over a sweep's queue. Tune places the runs; our files remember them."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.cluster.parcel import Parcel
from orchestrator.cluster.resources import Share
from orchestrator.store.curves import readable_name
from orchestrator.store.sweep_folder import run_folder
from orchestrator.streams.shards import SharedData
from orchestrator.sweep.queue import Job
from orchestrator.sweep.supervisor import Supervisor
from orchestrator.sweep.sweep import Sweep
from orchestrator.sweep.trackers import Continuity
from orchestrator.sweep.trainable import Assignment, RunTrainable

T = TypeVar("T")


def run_tuner(
    sweep: Sweep, supervisor: Supervisor, share: Share, data: SharedData, scratch: Path
) -> None:
    request, callbacks = sweep.request, sweep.request.space.callbacks
    link = _Link(sweep, supervisor, data)
    assignment = Assignment(
        methods={part: search.method for part, search in request.searches.items()},
        out=request.out,
        token=supervisor.state.token,
        share=share,
        save_seconds=request.options.save_every,
        evaluate_every=request.options.evaluate_every,
        keep_models=request.options.keep_models,
        streams={key: str(stream.location) for key, stream in data.streams.items()},
    )
    backbones = sorted({name for one in request.searches.values() for name in one.backbones})
    parcel = Parcel.pack(assignment, list(assignment.methods.values()), backbones)
    trainable = tune.with_parameters(RunTrainable, parcel=parcel)
    tune.Tuner(
        tune.with_resources(trainable, {"CPU": share.cpus, "GPU": share.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_Offers(link),
            scheduler=_Verdicts(link),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: link.name(trial),
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=assignment.token,
            storage_path=str(scratch / "tune"),
            stop=_Ticks(link),
            callbacks=[_StartsAndDeaths(link), link.continuity, *callbacks],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()
    sweep.queue.put_all_back()
    if link.error:
        raise link.error
    supervisor.raise_if_stopped()


class _Link:
    """The way from Tune's hooks to the supervisor. Tune would bury an error as a trial's own."""

    def __init__(self, sweep: Sweep, supervisor: Supervisor, data: SharedData) -> None:
        self.supervisor, self._sweep, self._data = supervisor, sweep, data
        self.continuity = Continuity(sweep.request.space.callbacks, sweep.out)
        self.error: Exception | None = None
        self._pending: dict[str, tuple[Job, Future[Any]]] = {}

    def offer(self, key: str) -> Any:
        if (job := self.supervisor.offer(key)) is None:
            return Searcher.FINISHED if self.supervisor.idle else None
        config = {"id": job.id, "part": job.part, "seed": job.spec.seed}
        config["settings"] = asdict(job.spec.config)
        self.continuity.expect(key, job.location, config)
        self._pending[key] = job, self._data.put(job.spec.stream.fingerprint, job.spec.split)
        return config

    def name(self, trial: TuneTrial) -> str:
        job, _ = self._pending[trial.trial_id]
        return f"{run_folder(job.spec.split)}-{readable_name(job.spec.new_record())}"

    def start(self, key: str, actor: Any) -> None:
        """Tune has yet to ask for the first step, and an actor takes our calls in order."""
        job, data = self._pending.pop(key)
        actor.take.remote(job.spec.new_record(), data.result(), self._sweep.queue.shared(job))
        self.supervisor.started(key, lambda: ray.kill(actor))

    def call(self, function: Callable[..., T], *arguments: Any, on_error: T) -> T:
        try:
            return on_error if self.error else function(*arguments)
        except Exception as error:
            self.error = error
            return on_error

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()  # Tune pickles its hooks for a restore that we never ask for.


class _Offers(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def suggest(self, trial_id: str) -> Any:
        return self._link.call(self._link.offer, trial_id, on_error=Searcher.FINISHED)

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        pass

    def save_to_dir(self, *args: Any, **kwargs: Any) -> None:
        pass


class _Verdicts(FIFOScheduler):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def on_trial_result(
        self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]
    ) -> str:
        link = self._link
        goes_on = link.call(link.supervisor.reported, trial.trial_id, result, on_error=False)
        return self.CONTINUE if goes_on else self.STOP


class _StartsAndDeaths(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        actor = trial.temporary_state.ray_actor
        self._link.call(self._link.start, trial.trial_id, actor, on_error=None)

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        cause = str(trial.get_error() or "Ray gave no cause").strip()[-1000:]
        self._link.call(self._link.supervisor.died, trial.trial_id, cause, on_error=None)


class _Ticks(tune.Stopper):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._link.call(self._link.supervisor.tick, on_error=True)
