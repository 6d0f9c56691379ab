"""One run, task by task: train, evaluate, save, and resume exactly where it stopped."""

import itertools
import socket
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from algos import hardware
from algos.data import Reader, Rows
from algos.engine import Cursor, Diverged, Engine
from algos.frozen.base import OnFrozenFeatures
from orchestrator.errors import BadInput, StorageError, Unfinished, whole_number
from orchestrator.runs import checkpoint
from orchestrator.runs.code import source_hashes
from orchestrator.runs.evaluation import accuracy_midway, evaluate, stored_bytes
from orchestrator.runs.features import FEATURES, Features
from orchestrator.runs.spec import RunSpec
from orchestrator.runs.starts import Starts
from orchestrator.stopping import Interrupted
from orchestrator.store import curves
from orchestrator.store.location import Location, encode_json
from orchestrator.store.record import (
    CONFUSION,
    FORMAT,
    Record,
    Status,
    changed_modules,
    differences,
)
from orchestrator.store.run_folder import RunFolder
from orchestrator.streams.stream import RunData, Shard

PROGRESS_SECONDS = 3.0
# Before a long indivisible action, save once this share of the saving interval has passed.
EARLY_SAVE_SHARE = 0.3


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a run is carried out. None of it changes the result."""

    device: str
    save_seconds: float
    accept_changed_code: bool = False
    evaluate_every: int | None = None
    """Steps between the points of the anytime accuracy; by default there are none."""
    keep_models: bool = False
    """Keep the model after each task."""
    stream_path: str | None = None
    """Noted in the record, so that a run which goes on from this one finds the test images."""
    gpu: str | None = None
    features: Location | None = None
    """Where a frozen backbone's features are kept; by default, in the run's folder."""
    starts: Starts | None = None
    should_stop: Callable[[], bool] = lambda: False
    say: Callable[[str], None] = lambda line: None
    after_task: Callable[[RunFolder, Record], None] = lambda folder, record: None

    def __post_init__(self) -> None:
        if self.evaluate_every is not None:
            whole_number("--evaluate-every", self.evaluate_every, 1, 10**9)


class Inheritance(NamedTuple):
    """What a run that goes on from another starts with."""

    engine: dict[str, Any]
    record: Record
    curves: pa.Table


class Run:
    """Raises `Interrupted` once it has saved on request, and `Unfinished` if it cannot save.

    The method's own errors end the run, and are found in its record.
    """

    engine: Engine

    def __init__(
        self,
        spec: RunSpec,
        data: RunData,
        out: Location,
        options: RunOptions,
        inheritance: Inheritance | None = None,
    ) -> None:
        self._spec, self._data, self._options = spec, data, options
        self.folder = RunFolder(out)
        self.record = inheritance.record if inheritance else spec.new_record()
        self._curves = curves.read_curves(out)
        self.out_of_memory = False
        self._saved_cursor = Cursor()
        self._saved_at = self._reported_at = self._clock = time.monotonic()
        with self._recording_failure():
            device = hardware.prepare(spec.config, options.device)
            self.engine = spec.new_engine(device, note=self._note_once)
            self._resume(inheritance)
            self._note_stream()
            self._features = None
            if isinstance(self.engine.learner, OnFrozenFeatures):
                code = source_hashes(OnFrozenFeatures, [spec.config.backbone])
                self._features = Features(self.engine, code, options.features or out / FEATURES)
            self._note_hardware()
            if self.engine.cursor.task == spec.tasks:
                self._complete()
            else:
                self.folder.write_record(self.record)

    @property
    def running(self) -> bool:
        return self.record.status == "running"

    @property
    def between_tasks(self) -> bool:
        return self.engine.cursor.task > 0 and self.engine.cursor == Cursor(self.engine.cursor.task)

    def latest(self) -> dict[str, float]:
        """After a task: its scores, and where each of its curves ended."""
        return curves.latest_values(self._curves, self.record) if self.record.accuracies else {}

    def advance(self) -> None:
        """Finish the current task and score it."""
        engine, record = self.engine, self.record
        with self._recording_failure():
            task = engine.cursor.task
            self._train(self._data.train[task])
            self._evaluate(task)
            self._write_curves(curves.task_scores(record))
            engine.finish_task()
            self._options.after_task(self.folder, record)
            is_final_model = task + 1 == record.tasks and record.split == "test"
            if self._options.keep_models and not is_final_model:  # That one is always kept.
                self.folder.keep_model(task + 1, checkpoint.pack(engine.state_dict(), record))
            if task + 1 == record.tasks:
                self._complete()
            else:
                self._save()

    def _train(self, shard: Shard) -> None:
        spec, engine, starts = self._spec, self.engine, self._options.starts
        every = self._options.evaluate_every
        self._lap()
        rows = self._rows(shard, self._after_training)
        if starts and starts.take(spec, engine, self.record, rows, every):
            self._say(f"Task {engine.cursor.task + 1} was trained by a run that starts alike")
            self.record.evaluate_seconds += self._lap()
            return
        for _ in engine.train_task(rows):
            if every and engine.curves.steps and engine.steps_done % every == 0:
                self._evaluate_midway()
            self._after_training()
        if starts:
            starts.leave(spec, engine, self.record, every)
            self.record.save_seconds += self._lap()

    def _rows(self, shard: Shard, pause: Callable[[], None]) -> Rows:
        if self._features:
            return self._features.rows(shard, pause)
        return Reader(shard.images, shard.labels, self.engine.hardware.device)

    def _after_training(self) -> None:
        self.record.train_seconds += self._lap()
        self._safe_point()

    def _evaluate_midway(self) -> None:
        engine, record = self.engine, self.record
        if engine.curves.has(engine.steps_done, name := f"{record.split}_{curves.ANYTIME}"):
            return
        record.train_seconds += self._lap()
        try:
            accuracy = accuracy_midway(engine, self._scored(), self._after_scoring)
            engine.curves.add(engine.steps_done, name, accuracy)
        except (Unfinished, BadInput):
            raise
        except Exception as error:  # Looking on must not end a run.
            if hardware.is_out_of_memory(error):
                raise
            self._note_once(
                f"The method cannot always score within a task: {hardware.explain(error)[:200]}"
            )
        record.evaluate_seconds += self._lap()

    def _after_scoring(self) -> None:
        self.record.evaluate_seconds += self._lap()
        self._safe_point()

    def _scored(self) -> Iterator[Rows]:
        shards = itertools.islice(self._data.scored, self.engine.cursor.task + 1)
        return (self._rows(shard, self._after_scoring) for shard in shards)

    def _evaluate(self, task: int) -> None:
        record, stream = self.record, self._spec.stream
        confusion = evaluate(self.engine, self._scored(), self._after_scoring)
        record.evaluate_seconds += self._lap()
        correct = [confusion[label, label] for label in range(sum(stream.task_sizes[: task + 1]))]
        record.class_correct.append(correct)
        record.accuracies.append(100 * sum(correct) / confusion.total())
        if task + 1 == record.tasks:
            cells = [[*pair, count] for pair, count in sorted(confusion.items())]
            self.folder.write(CONFUSION, encode_json({"format": FORMAT, "cells": cells}))
        self._say(
            f"Task {task + 1} of {record.tasks}: {record.accuracies[-1]:.2f}% on {record.split}"
            + " (QUICK)" * record.quick
        )

    def _safe_point(self) -> None:
        self.record.steps = self.engine.steps_done
        stopping = self._options.should_stop()
        share = EARLY_SAVE_SHARE if self.engine.action_is_next else 1
        due = self._clock - self._saved_at >= share * self._options.save_seconds
        if (due or stopping) and self.engine.cursor != self._saved_cursor:
            self._save()
        elif self._clock - self._reported_at >= PROGRESS_SECONDS:
            with suppress(StorageError):  # Only progress. If it lasts, the next save will say so.
                self._write_record()
        if stopping:
            raise Interrupted

    def _save(self) -> None:
        if self.engine.curves.steps:
            self._write_curves()
        self.record.saved_steps = self.record.steps
        state = checkpoint.pack(self.engine.state_dict(), self.record)
        self.folder.add_checkpoint(self.engine.cursor, state)
        self._write_record()
        self._saved_cursor, self._saved_at = self.engine.cursor, self._clock

    def _write_curves(self, scores: Mapping[str, float] | None = None) -> None:
        engine = self.engine
        points = engine.curves.points()
        points += [(engine.steps_done, *score) for score in (scores or {}).items()]
        self._curves = curves.with_task(self._curves, engine.cursor.task + 1, points)
        self.folder.write(curves.CURVES, curves.encode_curves(self._curves))

    def _write_record(self) -> None:
        self._reported_at = self._clock
        self.folder.write_record(self.record)
        self.record.save_seconds += self._lap()

    def _lap(self) -> float:
        previous, self._clock = self._clock, time.monotonic()
        self.record.slowest_seconds = max(self.record.slowest_seconds, self._clock - previous)
        return self._clock - previous

    def _resume(self, inheritance: Inheritance | None) -> None:
        spec, damaged = self._spec, []
        for file, data in self.folder.checkpoints():
            if data is None:
                damaged.append(file.name)
                continue
            state, record = checkpoint.unpack(file, data)
            if record.id == spec.id and (
                record.code == spec.code or self._options.accept_changed_code
            ):
                self.engine.load_state_dict(state)
                self.record, self._saved_cursor = record, self.engine.cursor
                self._say(f"Resumed at step {record.steps:,}, after {len(record.accuracies)} tasks")
                break
        else:
            if inheritance:
                self.engine.load_state_dict(inheritance.engine)
                self._curves = inheritance.curves
                self._write_curves()
                for note in self.record.notes:
                    self._say(note)
        for name in damaged:
            fallback = "the one before" if self._saved_cursor != Cursor() else "the start"
            self._note(f"Checkpoint {name} is damaged; continued from {fallback}.")
        if changed := changed_modules(self.record.code, spec.code):
            self._note(f"Continued from step {self.record.steps:,} with changed code: {changed}.")
            self.record.code, self.record.exact = spec.code, False

    def _note_stream(self) -> None:
        record, path = self.record, self._options.stream_path
        own = {"fingerprint": record.fingerprint, "tasks": record.tasks, "path": None}
        record.streams = record.streams or [own]
        record.streams[-1]["path"] = path or record.streams[-1]["path"]

    def _note_hardware(self) -> None:
        record, now = self.record, self.engine.hardware.describe()
        before = {name: getattr(record, name) for name in now}
        if record.device and before != now:
            changes = "; ".join(differences(before, now))
            self._note(f"Continued from step {record.steps:,} on other hardware: {changes}.")
            record.exact = False
        vars(record).update(now, host=socket.gethostname(), gpu=self._options.gpu)
        self._say(f"Running on {record.device} in {record.precision}, threads: {record.threads}")

    def _complete(self) -> None:
        record = self.record
        if record.split == "test" and self._saved_cursor != self.engine.cursor:
            self._save()
        record.final_accuracy = record.score("final_accuracy")
        record.incremental_accuracy = record.score("incremental_accuracy")
        record.mean_class_accuracy = record.score("mean_class_accuracy")
        record.weights_sha256 = checkpoint.state_sha256(self.engine.learner.state_dict())
        record.model_bytes, record.exemplar_bytes = stored_bytes(self.engine.learner)
        self._end("completed")

    def _end(self, status: Status, error: str | None = None) -> None:
        self.record.status, self.record.error = status, error
        self.folder.end(self.record)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except Unfinished:
            raise
        except Diverged as error:
            self._write_curves()
            self._end("diverged", str(error))
        except (Exception, SystemExit) as error:
            self.out_of_memory = hardware.is_out_of_memory(error)
            self.folder.log(traceback.format_exc())
            self._end("failed", hardware.explain(error)[:2000])

    def _note_once(self, note: str) -> None:
        if note not in self.record.notes:
            self._note(note)

    def _note(self, note: str) -> None:
        self.record.notes.append(note)
        self._say(note)

    def _say(self, line: str) -> None:
        self.folder.log(f"{time.strftime('%F %T')} {line}\n")
        self._options.say(line)
