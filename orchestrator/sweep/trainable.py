"""The Tune trainable: a thin adapter that advances a `Run` by one task per step."""

import functools
import gc
import io
import math
import signal
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any, Final

from orchestrator.startup import heavy_imports

# A worker loads this module first.
with heavy_imports():
    import ray
    import torch
    from ray import tune

    from algos.learner import Learner
    from orchestrator.cluster.parcel import Parcel
    from orchestrator.cluster.resources import Share
    from orchestrator.errors import BadInput, StorageError, Superseded
    from orchestrator.runs.device import choose_device
    from orchestrator.runs.features import FEATURES
    from orchestrator.runs.run import Run, RunOptions
    from orchestrator.runs.spec import RunSpec
    from orchestrator.runs.starts import Starts
    from orchestrator.runs.tensorboard import log_latest_task
    from orchestrator.stopping import Interrupted
    from orchestrator.store.location import Location
    from orchestrator.store.record import Record
    from orchestrator.store.sweep_folder import STARTS, DriverState, run_folder
    from orchestrator.streams.stream import RunData

POLL_SECONDS = 1.0
# A network file system can take this long to show another machine's write.
VISIBILITY_SECONDS = 10.0


class Outcome:
    """How a worker's step ended. Plain text, which every Tune callback can log."""

    TASK_DONE: Final = "task done"
    FINISHED: Final = "finished"
    FAILED: Final = "failed"
    OUT_OF_MEMORY: Final = "out of memory"
    INTERRUPTED: Final = "interrupted"
    CANNOT_SAVE: Final = "cannot save"
    REFUSED: Final = "refused"


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What all runs of one `Tuner` have in common."""

    methods: Mapping[str, type[Learner]]
    """By part. They travel once, with the user's live code."""
    out: Location
    token: str
    share: Share
    save_seconds: float
    evaluate_every: int | None
    keep_models: bool
    streams: Mapping[str, str]
    """Where each lies, by its fingerprint."""


class RunTrainable(tune.Trainable):
    def setup(self, config: dict[str, Any], parcel: Parcel[Assignment]) -> None:  # type: ignore[override]
        self._parcel = parcel
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # Inherited from our own Ray.
        # The first optimiser takes seconds to import its parts, which would pass for a slow step.
        with heavy_imports():
            torch.optim.SGD([torch.zeros(1)])
        self._run: Run | None = None
        self._terminated, self._polled_at = False, -math.inf

    @functools.cached_property
    def _assignment(self) -> Assignment:
        """Opened within a step, where a refusal reaches the driver and a hang is noticed."""
        assignment = self._parcel.open()
        torch.set_num_threads(assignment.share.cpus)
        return assignment

    def take(self, blank: Record, data: RunData, starts: Collection[str]) -> None:
        """Before the first step. Tune's config is for what callbacks should see.

        The data is one copy in the object store, which the runs on a node map read-only.
        """
        self._job: tuple[Record, RunData, Collection[str]] = blank, data, starts

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        vars(self).pop("_job", None)
        self._run, self._terminated, self._polled_at = None, False, -math.inf
        if torch.cuda.is_initialized():  # Hand the last trial's memory back to the neighbours.
            gc.collect()
            torch.cuda.empty_cache()
        return True

    def step(self) -> dict[str, Any]:
        result = self._step()
        # Trackers plot against this, and Tune's own count starts again at each attempt.
        return result | {"training_iteration": len(self._run.record.accuracies) if self._run else 0}

    def _step(self) -> dict[str, Any]:
        if self._run and self._run.record.status == "failed":
            # The driver knows. Raising retires this process, whose CUDA context may be broken.
            raise RuntimeError(self._run.record.error)
        try:
            with self._saving_on_sigterm(), self._output_to_log():
                run = self._advance()
        except (Interrupted, Superseded):
            return {"outcome": Outcome.INTERRUPTED}
        except StorageError as error:
            return {"outcome": Outcome.CANNOT_SAVE, "message": str(error)}
        except BadInput as error:
            return {"outcome": Outcome.REFUSED, "message": str(error)}
        record = run.record
        if record.status == "failed":
            return {"outcome": Outcome.OUT_OF_MEMORY if run.out_of_memory else Outcome.FAILED}
        if record.status == "diverged":
            return {"outcome": Outcome.FINISHED}
        return {
            "outcome": Outcome.TASK_DONE if run.running else Outcome.FINISHED,
            "task": len(record.accuracies),
            **run.latest(),
        }

    def _advance(self) -> Run:
        if self._run is None:
            self._run = self._open()
            # A kill may have come between the last task and the pruner's verdict on it.
            if not self._run.running or self._run.between_tasks:
                return self._run
        self._run.advance()
        return self._run

    def _open(self) -> Run:
        assignment = self._assignment
        self._check_storage()
        blank, data, starts = self._job
        spec = RunSpec.of(blank, assignment.methods[self.config["part"]])
        options = RunOptions(
            device=_device(assignment.share),
            gpu=",".join(map(str, ray.get_gpu_ids())) or None,
            save_seconds=assignment.save_seconds,
            evaluate_every=assignment.evaluate_every,
            keep_models=assignment.keep_models and spec.split == "test",
            stream_path=assignment.streams[spec.stream.fingerprint],
            accept_changed_code=True,  # The driver has set aside whatever was not accepted.
            should_stop=self._should_stop,
            after_task=log_latest_task,
            features=assignment.out / FEATURES,
            starts=Starts(assignment.out / STARTS, starts),
        )
        return Run(spec, data, assignment.out / run_folder(spec.split) / spec.id, options)

    def _check_storage(self) -> None:
        out, deadline = self._assignment.out, time.monotonic() + VISIBILITY_SECONDS
        while time.monotonic() < deadline:
            with suppress(StorageError):
                driver = DriverState.read(out)
                if driver and driver.token == self._assignment.token:
                    return
            time.sleep(POLL_SECONDS)
        raise BadInput(
            f"The node {socket.gethostname()} cannot see {out}. On a cluster, --out must be a "
            "shared folder or a URI that every node can read and write."
        )

    def _should_stop(self) -> bool:
        if not self._terminated and time.monotonic() - self._polled_at >= POLL_SECONDS:
            self._polled_at = time.monotonic()
            with suppress(StorageError):  # The next poll will do.
                driver = DriverState.read(self._assignment.out)
                if driver and driver.token != self._assignment.token:
                    raise Superseded
                return bool(driver and driver.stopping)
        return self._terminated

    @contextmanager
    def _saving_on_sigterm(self) -> Iterator[None]:
        previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)

    @contextmanager
    def _output_to_log(self) -> Iterator[None]:
        log = _Forward(lambda text: self._run.folder.log(text) if self._run else None)
        with redirect_stdout(log), redirect_stderr(log):
            yield


class _Forward(io.StringIO):
    def __init__(self, target: Callable[[str], None]) -> None:
        super().__init__()
        self._target = target

    def write(self, text: str) -> int:
        self._target(text)
        return len(text)


def _device(share: Share) -> str:
    if not share.gpus:
        return "cpu"
    if torch.cuda.is_available():
        return choose_device()
    node_id = ray.get_runtime_context().get_node_id()
    resources = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id)
    if any(name.startswith("accelerator_type:") for name in resources):
        raise BadInput(
            f"The node {socket.gethostname()} has a GPU that PyTorch {torch.__version__} cannot "
            "use. Check its driver and that PyTorch is a CUDA build."
        )
    return "cpu"  # Ray knows of no such hardware: the operator declared logical GPUs.
