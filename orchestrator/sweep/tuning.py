"""Runs a dispatcher's trials in a fresh `Tuner`. Tune places them; our files remember them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.cluster.parcel import Parcel
from orchestrator.store.sweep_folder import run_folder
from orchestrator.streams.stream import RunData
from orchestrator.sweep.dispatcher import Dispatcher
from orchestrator.sweep.trackers import Continuity
from orchestrator.sweep.trainable import Assignment, RunTrainable

T = TypeVar("T")


def run_tuner(
    dispatcher: Dispatcher,
    assignment: Assignment,
    data: RunData,
    callbacks: Sequence[tune.Callback],
    scratch: Path,
) -> None:
    link, continuity = _Link(dispatcher), Continuity(callbacks, assignment.out)
    methods = [template.method for template in assignment.templates.values()]
    backbones = sorted({name for part in assignment.templates for name in dispatcher.codes[part]})
    parcel = Parcel.pack(assignment, methods, backbones)
    # One copy in the object store, which the trials on a node map read-only.
    trainable = tune.with_parameters(RunTrainable, parcel=parcel, codes=dispatcher.codes, data=data)
    share = assignment.share
    tune.Tuner(
        tune.with_resources(trainable, {"CPU": share.cpus, "GPU": share.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_Offers(link, continuity),
            scheduler=_Verdicts(link),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: f"{run_folder(assignment.split)}-{trial.config['id']}",
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=assignment.token,
            storage_path=str(scratch / "tune"),
            stop=_Ticks(link),
            callbacks=[_StartsAndDeaths(link), continuity, *callbacks],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()
    if link.error:
        raise link.error
    dispatcher.raise_if_stopped()


class _Link:
    """The way from Tune's hooks to the dispatcher. Tune would bury an error as a trial's own."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.error: Exception | None = None

    def call(self, function: Callable[[Dispatcher], T], on_error: T) -> T:
        try:
            return on_error if self.error else function(self._dispatcher)
        except Exception as error:
            self.error = error
            return on_error

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()  # Tune pickles its hooks for a restore that we never ask for.


class _Offers(Searcher):
    def __init__(self, link: _Link, continuity: Continuity) -> None:
        super().__init__()
        self._link, self._continuity = link, continuity

    def suggest(self, trial_id: str) -> Any:
        def offer(dispatcher: Dispatcher) -> Any:
            if trial := dispatcher.offer(trial_id):
                config = {
                    "id": trial.id,
                    "part": trial.part,
                    "seed": trial.spec.seed,
                    "settings": asdict(trial.spec.config),
                }
                self._continuity.expect(trial_id, trial.location, config)
                return config
            return Searcher.FINISHED if dispatcher.idle else None

        return self._link.call(offer, on_error=Searcher.FINISHED)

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
        goes_on = self._link.call(lambda it: it.reported(trial.trial_id, result), on_error=False)
        return self.CONTINUE if goes_on else self.STOP


class _StartsAndDeaths(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        actor: Any = trial.temporary_state.ray_actor
        self._link.call(lambda it: it.started(trial.trial_id, lambda: ray.kill(actor)), None)

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        cause = str(trial.get_error() or "Ray gave no cause").strip()[-1000:]
        self._link.call(lambda it: it.died(trial.trial_id, cause), on_error=None)


class _Ticks(tune.Stopper):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._link.call(Dispatcher.tick, on_error=True)
