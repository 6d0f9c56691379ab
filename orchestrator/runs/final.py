"""A final run on its own, scored on test: from the start, or on from a finished one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from algos.learner import Learner
from orchestrator.errors import BadInput, whole_number
from orchestrator.runs.backbones import check_configs, suited_defaults
from orchestrator.runs.code import source_hashes
from orchestrator.runs.lineage import Lineage
from orchestrator.runs.own import Code, load_method, recorded_method
from orchestrator.runs.parent import Parent
from orchestrator.runs.run import Inheritance, Run, RunOptions
from orchestrator.runs.settings import first_defaults, make_config
from orchestrator.runs.spec import RunSpec
from orchestrator.store.location import Location
from orchestrator.store.locks import locked
from orchestrator.store.record import RECORD, Record, changed_modules, differences, read_record
from orchestrator.store.run_folder import tidy
from orchestrator.store.sweep_folder import STREAMS
from orchestrator.streams.stream import RunData, Stream


@dataclass(frozen=True, kw_only=True)
class Order:
    """What to train. With a `parent`, `method` and `seed` choose among a sweep's final runs."""

    stream: str
    method: str | None = None
    config: str | None = None
    """A record, or its run, whose method and settings are taken."""
    parent: str | None = None
    """A finished run or sweep to go on from."""
    old_streams: Sequence[str] = ()
    """Where the parent's streams are now, if they have moved."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int | None = None
    first_tasks: int | None = None
    """End after so many of `stream`'s tasks."""
    code: Code = None


class _Plan(NamedTuple):
    spec: RunSpec
    data: Callable[[], RunData]
    inheritance: Inheritance | None = None


def run_final(
    order: Order,
    out: Location,
    options: RunOptions,
    while_training: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Record:
    """Repeating it resumes. Bad input is refused before anything is written."""
    if (order.config is None) == (order.method is None and order.parent is None):
        raise BadInput("Say what to train, with --method or --from, or else with --config.")
    if order.old_streams and not order.parent:
        raise BadInput("--old-stream goes with --from.")
    plan = _going_on(order, out, options) if order.parent is not None else _from_the_start(order)
    options = replace(options, stream_path=str(Location.of(order.stream)))
    with locked(out, options.say):
        earlier = read_record(out / RECORD)
        if earlier:
            _check_same_run(earlier, plan.spec, out, options.accept_changed_code)
            if earlier.finished:
                options.say(f"{out} already holds this run.")
                tidy(out, earlier)
                return earlier
        data = plan.data()
        with while_training():
            run = Run(plan.spec, data, out, options, plan.inheritance)
            while run.running:
                run.advance()
    return run.record


def _from_the_start(order: Order) -> _Plan:
    method, values = _method_and_settings(order)
    make_config(method, values)  # A mistake in these is told before one in the stream.
    stream = Stream.open(Location.of(order.stream))
    config = make_config(method, suited_defaults(method, stream.manifest.image_size) | values)
    check_configs([config], stream.manifest.image_size)
    spec = RunSpec(
        method=method,
        config=config,
        seed=whole_number("seed", order.seed or 0, 0, 2**32 - 1),
        stream=stream.manifest,
        split="test",
        code=source_hashes(method, [config.backbone]),
        task_limit=_last_task(order, stream, learnt=0),
    )
    stream.manifest.check_scorable("test")
    stream.verify()
    return _Plan(spec, lambda: RunData.scored_on("test", stream.shards))


def _method_and_settings(order: Order) -> tuple[type[Learner], dict[str, Any]]:
    if order.config is None:
        return load_method(order.method or "", order.code), dict(order.settings)
    file = Location.of(order.config)
    model = read_record(file if file.is_file() else file / RECORD)
    if model is None:
        raise BadInput(f"{file} is not a readable {RECORD}.")
    method = recorded_method(model.method, model.config, order.code)
    return method, first_defaults(method) | model.config | dict(order.settings)


def _going_on(order: Order, out: Location, options: RunOptions) -> _Plan:
    origin, accept_code = Location.of(order.parent or ""), options.accept_changed_code
    parent = Parent.open(origin, order.method, order.seed, order.code, accept_code)
    if out in (parent.folder, origin):
        raise BadInput("The model that you go on from stays as it is. Give --out another folder.")
    config, stream = parent.config_with(order.settings), Stream.open(Location.of(order.stream))
    given = [Stream.open(Location.of(one)) for one in order.old_streams]
    nearby = [parent.folder.parent.parent / STREAMS, stream.location.parent]
    lineage = Lineage.of(parent.record, stream, given, nearby)
    spec = RunSpec(
        method=parent.method,
        config=config,
        seed=parent.record.seed,
        stream=lineage.manifest,
        split="test",
        code=source_hashes(parent.method, [config.backbone]),
        task_limit=lineage.earlier_tasks + _last_task(order, stream, lineage.tasks_begun),
        parent=parent.record.id,
    )
    parent.check_fits(spec)
    lineage.verify()
    return _Plan(spec, lineage.data, parent.inheritance(spec, lineage))


def _last_task(order: Order, stream: Stream, learnt: int) -> int:
    tasks = len(stream.manifest.task_sizes)
    wanted = tasks if order.first_tasks is None else order.first_tasks
    return whole_number("--first-tasks", wanted, learnt + 1, tasks)


def _check_same_run(earlier: Record, spec: RunSpec, out: Location, accept_code: bool) -> None:
    def identity(record: Record) -> dict[str, Any]:
        settings = first_defaults(spec.method) | record.config
        return settings | {
            "seed": record.seed,
            "the stream": record.fingerprint[:12],
            "the split": record.split,
            "the number of tasks": record.tasks,
            "the number of test images": sum(record.scored_counts),
        }

    now = spec.new_record()
    if earlier.method != now.method:
        raise BadInput(f"{out} holds a run of {earlier.method}. Change --out.")
    if (parent := earlier.parent and earlier.parent["id"]) != spec.parent:
        origin = f"went on from {parent}" if parent else "started from nothing"
        raise BadInput(f"{out} holds a run that {origin}. Change --out.")
    if changes := differences(identity(earlier), identity(now)):
        raise BadInput(f"{out} holds another run: {'; '.join(changes)}. Change --out.")
    if (changed := changed_modules(earlier.code, now.code)) and not accept_code:
        raise BadInput(
            f"{out} holds a run made before this code changed: {changed}. Change --out to start "
            "afresh, or keep its work with --accept-changed-code."
        )
