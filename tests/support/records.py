"""Records and sweeps made up from per-class counts."""

import numpy as np

from orchestrator.store import defaults
from orchestrator.store.location import Location
from orchestrator.store.manifest import Manifest
from orchestrator.store.parts import Part, Row
from orchestrator.store.record import RECORD, Record, short_hash
from orchestrator.store.sweep_folder import Summary, run_folder


def make_record(
    correct, *, names=("a", "b", "c"), source="toy", fingerprint="f" * 64, stream=(), **changes
):
    """Three tasks of one class, with ten images of each to score, unless `stream` differs."""
    usual = Manifest(
        fingerprint=fingerprint,
        source=source,
        ratio=0.01,
        order="shuffled",
        order_seed=1993,
        quick=False,
        image_size=8,
        task_sizes=[1, 1, 1],
        classes=list(names),
        source_labels=[2, 0, 1],
        train_counts=[5, 500, 50],
        held_out_counts=[0] * 3,
        validation_counts=[10] * 3,
        test_counts=[10] * 3,
    )
    stream = vars(usual) | dict(stream)
    fields = {"method": "delta", "config": {"memory_size": 2000}, "chosen": {}, "seed": 0}
    fields |= {"split": "test", "tasks": 3, "code": {}, "status": "completed", **changes}
    today = {name: change.today for name, change in defaults.changes(fields["method"]).items()}
    fields["config"] = today | fields["config"]
    images = stream[f"{fields['split']}_counts"]
    record = Record(
        **fields,
        id=short_hash(
            [fingerprint, *(fields[name] for name in ("method", "config", "seed", "split"))]
        ),
        fingerprint=fingerprint,
        quick=False,
        planned_steps=1,
        stream=stream,
        class_correct=correct,
        accuracies=[100 * sum(row) / sum(images[: len(row)]) for row in correct],
    )
    if record.status == "completed":
        record.final_accuracy = record.score("final_accuracy")
        record.incremental_accuracy = record.score("incremental_accuracy")
    return record


def simulated(
    random,
    skill,
    *,
    tasks=3,
    classes=2,
    images=20,
    ratio=0.01,
    order_seed=1993,
    source="toy",
    **changes,
):
    """A run that gets about `skill` of each class's images right, and less of the tail's."""
    total = tasks * classes
    counts = [round(500 * ratio ** (at * 7 % total / total)) for at in range(total)]
    stream = {
        "ratio": ratio,
        "order_seed": order_seed,
        "task_sizes": [classes] * tasks,
        "classes": [f"class {at}" for at in range(total)],
        "source_labels": list(range(total)),
        "train_counts": counts,
        "held_out_counts": [0] * total,
        "validation_counts": [images] * total,
        "test_counts": [images] * total,
    }
    shares = np.clip(skill * (0.7 + 0.6 * np.array(counts) / 500), 0, 1)
    correct = [
        random.binomial(images, shares[: classes * task] ** (0.5 + 0.5 * task / tasks)).tolist()
        for task in range(1, tasks + 1)
    ]
    fingerprint = short_hash([source, stream]) * 5
    return make_record(
        correct, source=source, fingerprint=fingerprint, stream=stream, tasks=tasks, **changes
    )


def as_rows(*records):
    return [
        Row(label=one.id, settings={}, location=Location.of(f"/nowhere/{at}"), record=one)
        for at, one in enumerate(records)
    ]


def write_sweep(out, trials=(), finals=(), *, searched=(), repeats=(), waiting=(), **summary):
    """A sweep of these records. `repeats` has a list for each trial, and `waiting` has points."""

    def point(record):
        return {name: record.config[name] for name in searched}

    out = Location.of(out)
    repeated = {one.id: own for one, own in zip(trials, repeats, strict=False)}
    for record in (*trials, *(one for own in repeats for one in own), *finals):
        (out / run_folder(record.split) / record.id / RECORD).write_json(vars(record))
    usual = {"name": "test", "metric": "mean_class_accuracy", "space": {}, "fixed": {}}
    Summary(
        **usual | summary,
        method=[*trials, *finals][0].method,
        quick=False,
        stream=[],
        searched=list(searched),
        planned=len(trials) + len(waiting),
        trials={one.id: point(one) for one in trials} | {short_hash(one): one for one in waiting},
        planned_repeats=sum(map(len, repeats)),
        repeats={run: [one.id for one in own] for run, own in repeated.items()},
        planned_finals=max(1, len(finals)),
        finals={one.id: {"point": point(one), "family": None} for one in finals},
        code=[short_hash({})],
    ).write(out)
    return Part.read(out)[0] if not summary.get("part") else None
