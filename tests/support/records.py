"""Records made up from per-class counts."""

from orchestrator.store import defaults
from orchestrator.store.manifest import Manifest
from orchestrator.store.record import Record, short_hash


def make_record(correct, *, names=("a", "b", "c"), source="toy", fingerprint="f" * 64, **changes):
    """Three tasks of one class, with ten images of each to score."""
    stream = Manifest(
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
    fields = {"method": "delta", "config": {"memory_size": 2000}, "chosen": {}, "seed": 0}
    fields |= {"split": "test", "tasks": 3, "code": {}, "status": "completed", **changes}
    today = {name: change.today for name, change in defaults.changes(fields["method"]).items()}
    fields["config"] = today | fields["config"]
    record = Record(
        **fields,
        id=short_hash(
            [fingerprint, *(fields[name] for name in ("method", "config", "seed", "split"))]
        ),
        fingerprint=fingerprint,
        quick=False,
        planned_steps=1,
        stream=vars(stream),
        class_correct=correct,
        accuracies=[10 * sum(row) / len(row) for row in correct],
    )
    if record.status == "completed":
        record.final_accuracy = record.score("final_accuracy")
        record.incremental_accuracy = record.score("incremental_accuracy")
    return record
