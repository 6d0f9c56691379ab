"""The one training loop. It owns stepping, precision, randomness, logging and the safe points."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor

from algos.acting import declared, watched
from algos.config import Config
from algos.curves import MOST_NAMES, STEPS_BETWEEN_READS, Curves
from algos.data import Batch, Rows
from algos.graphs import Captured, Step
from algos.hardware import Hardware
from algos.learner import Do, Fit, Learner, Task, TaskInfo
from algos.parts.average import averaged_state, blend
from algos.parts.folding import Folds, folding
from algos.parts.tensors import each
from algos.randomness import Random
from algos.stepper import Carried, Stepper


class Diverged(ArithmeticError):
    """A loss, weight or score is no longer a finite number."""


class Cursor(NamedTuple):
    """The next thing to do."""

    task: int = 0
    phase: int = 0
    step: int = 0


class Engine:
    def __init__(
        self,
        method: type[Learner],
        config: Config,
        *,
        task_sizes: Sequence[int],
        image_size: int,
        seed: int,
        hardware: Hardware,
        note: Callable[[str], None] = lambda note: None,
        most_steps: int | None = None,
    ) -> None:
        """`most_steps` cuts every `Fit` short, for rehearsals that measure time or memory."""
        self.hardware, self._note, self.most_steps = hardware, note, most_steps
        self.cursor = Cursor()
        self.steps_done = 0
        self.curves = Curves(hardware.device)
        """Of the current task."""
        self.action_is_next = False
        """At this safe point, what follows is indivisible and may take long."""
        self.settings_read: set[str] = set()
        """Of those that declare when they act, all that the method has read so far."""
        self._seed, self._config = seed, config
        self._infos = [
            TaskInfo(index, sum(task_sizes[:index]), size) for index, size in enumerate(task_sizes)
        ]
        self._grown = 0
        self._steppers: list[Stepper] = []
        self._loaded_optimizers: list[dict[str, Any]] = []
        self._carried: Carried = {}
        self._average: list[Tensor] = []
        self._folds: Folds = {}
        """For `predict`. Whatever may change a weight empties it."""
        with Random(seed).as_global("construct", 0, hardware.device):
            self.learner = method(watched(config, self.settings_read), image_size)

    def train_task(self, data: Rows) -> Iterator[Cursor]:
        """Train what is left of the current task, pausing at every point where it can be saved."""
        self._grow_to(self.cursor.task + 1)
        task = Task(self._infos[self.cursor.task], data)
        while self.cursor.phase < len(phases := self.learner.phases(task)):
            phase = phases[self.cursor.phase]
            # By name, so that an ablation which drops a phase leaves the others' draws alone.
            namesakes = sum(one.name == phase.name for one in phases[: self.cursor.phase])
            random = Random(self._seed, self.cursor.task, phase.name, namesakes)
            if not self.cursor.step:
                self.curves.start_phase()
            self.action_is_next = isinstance(phase, Do)
            if isinstance(phase, Do):
                yield self.cursor
                self._do(phase, task, random)
            else:
                yield from self._fit(phase, random)
            if self.curves.is_full:
                self._note(f"'{phase.name}' logs over {MOST_NAMES} names; the rest have no curve.")
            self.cursor = Cursor(self.cursor.task, self.cursor.phase + 1)
        self.action_is_next = True  # The caller's evaluation.
        yield self.cursor

    def finish_task(self) -> None:
        self.cursor = Cursor(self.cursor.task + 1)
        self.curves.start_task()

    @contextmanager
    def midway(self) -> Iterator[None]:
        """For `scores` in the middle of a task. Training goes on as if it had not been."""
        with torch.no_grad(), self.hardware.in_use(), self.learner.eval().scoring_midway():
            yield

    def scores(self, images: Tensor) -> Tensor:
        if self.learner.training:
            self.learner.eval()
        with torch.no_grad(), self.hardware.in_use(), folding(self._folds):
            return self.learner(images)

    def predict(self, images: Tensor) -> Tensor:
        scores = self.scores(images)
        if scores.isnan().any():
            raise Diverged(f"the scores are NaN after task {self.cursor.task + 1}")
        return scores.argmax(1)

    def state_dict(self) -> dict[str, Any]:
        optimizers = [stepper.optimizer.state_dict() for stepper in self._steppers]
        return {
            "cursor": list(self.cursor),
            "steps_done": self.steps_done,
            "grown": self._grown,
            "learner": self.learner.state_dict(),
            "optimizers": optimizers or self._loaded_optimizers,
            "carried": self._carried,
            "average": self._average,
            "settings_read": sorted(self.settings_read),
            "curves": self.curves.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._grow_to(state["grown"])
        self.learner.load_state_dict(state["learner"], strict=True)
        self.cursor = Cursor(*state["cursor"])
        self.steps_done = state["steps_done"]
        self._loaded_optimizers, self._carried = state["optimizers"], state["carried"]
        self._average = [one.to(self.hardware.device) for one in state.get("average", [])]
        self.settings_read.update(state.get("settings_read", declared(type(self._config))))
        self.curves.load_state_dict(state.get("curves"))

    def load_with_own_readout(self, state: dict[str, Any], data: Rows) -> None:
        """The state of a run with another read-out, that has just trained a task on `data`."""
        self._grow_to(state["grown"])
        own = self.learner.state_dict()
        learner = {name: value for name, value in state["learner"].items() if not _reads_out(name)}
        learner |= {name: value for name, value in own.items() if _reads_out(name)}
        self.load_state_dict(state | {"learner": learner})
        if any(map(_reads_out, own)):
            task = Task(self._infos[self.cursor.task], data)
            self._do(Do("read-out", self.learner.fit_readout), task, Random(self._seed))  # type: ignore[arg-type]

    def _grow_to(self, tasks: int) -> None:
        device, self._folds = self.hardware.device, {}
        for info in self._infos[self._grown : tasks]:
            with Random(self._seed, info.index).as_global("grow", 0, device):
                self.learner.grow(info)
            self.learner.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            self.learner.eval()
            self._grown += 1

    def _do(self, phase: Do, task: Task, random: Random) -> None:
        self.learner.eval()
        with torch.no_grad(), self._training(random, "action", 0, {}):
            phase.action(task, random)
        self.curves.end_action(self.steps_done)
        self.learner.eval()

    def _fit(self, fit: Fit, random: Random) -> Iterator[Cursor]:
        learner, folds = self.learner, Folds()
        names: dict[Tensor, str] = {weight: name for name, weight in learner.named_parameters()}
        device = self.hardware.device
        self._steppers = [Stepper(one, device, place) for place, one in enumerate(fit.updates)]
        for stepper, saved in zip_longest(self._steppers, self._loaded_optimizers):
            stepper.start(self._carried, names, saved)
        self._loaded_optimizers = []
        trained = dict.fromkeys(weight for update in fit.updates for weight in update.parameters)
        averaged = averaged_state(learner, trained) if fit.average else []
        self._average = self._average or [tensor.detach().clone() for tensor in averaged]
        take_step = self._step_of(fit)
        for step in range(fit.steps)[self.cursor.step : self.most_steps]:
            yield self.cursor
            if not learner.training:
                learner.train()
            with self._training(random, "step", step, folds):
                for stepper in self._steppers:
                    stepper.set_rate(step)
                take_step(fit.feed(step, random))
                blend(self._average, averaged, fit.average, step + 1)
                if fit.after_step:
                    fit.after_step(step, random)
            self.cursor = self.cursor._replace(step=step + 1)
            self.steps_done += 1
            rates = {name: rate for one in self._steppers for name, rate in one.rates().items()}
            self.curves.end_step(self.steps_done, step + 1, fit.steps, rates)
            if self.cursor.step % STEPS_BETWEEN_READS == 0 or self.cursor.step == fit.steps:
                self._check_finite(fit)
        each("copy_", averaged, self._average)
        for stepper in self._steppers:
            stepper.hand_on(self._carried, names)
        self._steppers, self._average = [], []
        learner.eval()

    def _step_of(self, fit: Fit) -> Step:
        """All that is done with a batch, as a CUDA graph where that can be."""
        learner, steppers, config = self.learner, self._steppers, self.learner.config
        prepare, curves = fit.prepare or (lambda batch: batch), self.curves

        def update(batch: Batch) -> None:
            for stepper in steppers:
                stepper.step(batch, curves)

        def whole(batch: Batch) -> None:
            update(prepare(batch))

        def state() -> list[Tensor]:
            buffers = [buffer for buffer in learner.buffers() if buffer.dtype != torch.uint8]
            moments = [tensor for stepper in steppers for tensor in stepper.state()]
            return [*learner.parameters(), *buffers, *moments]

        if not (
            self.hardware.device.type == "cuda" and config.cuda_graphs and learner.STATIC_LOSSES
        ):
            return whole
        if not all(stepper.capturable for stepper in steppers):
            self._note(f"'{fit.name}' runs without CUDA graphs, which its optimiser cannot be in.")
            return whole
        if fit.capture_prepare:
            return Captured(whole, state, config.deterministic, self._note)
        captured = Captured(update, state, config.deterministic, self._note)
        return lambda batch: captured(prepare(batch))

    @contextmanager
    def _training(self, random: Random, purpose: str, index: int, folds: Folds) -> Iterator[None]:
        self._folds = {}
        with (
            self.hardware.in_use(),
            self.curves.recording(),
            folding(folds, everything=False),
            random.as_global(purpose, index, self.hardware.device),
        ):
            yield

    def _check_finite(self, fit: Fit) -> None:
        self.curves.read()
        phase = f"of '{fit.name}' in task {self.cursor.task + 1}"
        if self.curves.fault:
            step, terms = self.curves.fault
            step -= self.steps_done - self.cursor.step
            raise Diverged(f"the loss is not finite at step {step} {phase}: {terms}")
        sums = {name: weight.detach().sum() for name, weight in self.learner.named_parameters()}
        if sums and not torch.stack([*sums.values()]).isfinite().all():
            name = next(name for name, total in sums.items() if not total.isfinite())
            raise Diverged(f"the weight {name} is not finite by step {self.cursor.step} {phase}")


def _reads_out(name: str) -> bool:
    return name.startswith("readout.")
