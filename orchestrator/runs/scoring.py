"""A finished model's score on other data, whose classes are matched to its own by name."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.errors import BadInput, unknown
from orchestrator.store.metrics import measure, per_class
from orchestrator.streams.draft import refuse_recutting
from orchestrator.streams.longtail import CUTTING_FIELDS, LongTail
from orchestrator.streams.scored import scored_images
from orchestrator.streams.source import refusal
from orchestrator.streams.sources.folders import NoClasses
from orchestrator.streams.sources.lists import class_name
from orchestrator.streams.sources.survey import composed
from orchestrator.streams.sources.wording import some

if TYPE_CHECKING:
    from orchestrator.runs.predictor import Predictor

THIRDS = ("head", "middle", "tail")


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Accuracies are in percent. The model chooses among all of its classes."""

    accuracy: float
    mean_class_accuracy: float
    head_accuracy: float | None
    middle_accuracy: float | None
    tail_accuracy: float | None
    """On thirds of the model's classes, by their counts in training. None without images."""
    per_class: dict[str, float]
    images: dict[str, int]
    """How many were scored of each class."""
    unknown: dict[str, int]
    """The classes that the model lacks, and their images, which are left out."""
    notes: list[str]

    def describe(self) -> list[str]:
        thirds = {name: getattr(self, f"{name}_accuracy") for name in THIRDS}
        shares = [f"{name} {value:.2f}%" for name, value in thirds.items() if value is not None]
        return [
            f"Accuracy {self.accuracy:.2f}% on {sum(self.images.values()):,} images of "
            f"{len(self.images):,} classes",
            f"  mean per class {self.mean_class_accuracy:.2f}%, {', '.join(shares)}",
            *(f"  {note}" for note in self.notes),
        ]


def evaluate(model: "Predictor", data: Any, options: Mapping[str, Any]) -> Evaluation:
    recipe = _recipe(data, options)
    try:
        scored = scored_images(recipe)
    except NoClasses:  # A lone folder is a class only to one who knows its name.
        scored = scored_images(replace(recipe, classes=model.classes))
    names = [*map(composed, scored.classes)]
    wanted = set(recipe.named("classes") or names)
    if strangers := sorted(wanted - set(names)):
        raise BadInput(f"The data has no class {some(strangers)}, only {some(names)}.")
    own = _labels(model.classes, names)
    if wanted.isdisjoint(own):
        raise BadInput(
            f"Classes are matched by name, and none matches. The data has {some(sorted(wanted))}; "
            f"the model has {some(sorted(model.classes))}."
        )
    as_own = np.array([own.get(name, -1) if name in wanted else -1 for name in names])
    counts, correct = np.zeros((2, len(model.classes)), int)
    others, unreadable = Counter[str](), list(scored.missing)
    for pool in scored.pools:
        is_known = as_own[pool.labels] >= 0
        others.update(names[label] for label in pool.labels[~is_known] if names[label] in wanted)
        known, failed = pool.only(np.flatnonzero(is_known)), dict[int, str]()
        batches = model.feed.batches(range(len(known.labels)), failed, known.item)
        predicted = [n for one in batches for n in model.labels_of(model.on_device(one)).tolist()]
        labels = np.delete(as_own[known.labels], list(failed))
        np.add.at(counts, labels, 1)
        np.add.at(correct, labels, labels == predicted)
        unreadable += [f"{known.where(row)}: {why}" for row, why in failed.items()]
    if unreadable and not (recipe.skip_unreadable and counts.any()):
        raise refusal(unreadable, skippable=not recipe.skip_unreadable)
    if not counts.any():
        raise BadInput("The data has no test image of any class that the model knows.")

    absent = [name for name, count in zip(model.classes, counts, strict=True) if not count]
    notes = [
        *scored.notes,
        *[f"left out: {others.total():,} images of classes unknown to the model: {some(others)}"]
        * bool(others),
        *[f"the model's classes with no image here: {some(absent)}"] * bool(absent),
        *[f"skipped as unreadable: {len(unreadable):,}"] * bool(unreadable),
    ]
    return _measured(model, counts.tolist(), correct.tolist(), dict(others), notes)


def _labels(classes: list[str], names: list[str]) -> dict[str, int]:
    """A folder 007 and a list's 7 are one class, unless either side tells the two apart."""
    exact = {composed(name): label for label, name in enumerate(classes)}
    alike = {class_name(name): label for name, label in exact.items()}
    if len(alike) < len(exact) or len({*map(class_name, names)}) < len(names):
        return exact
    return {name: alike[class_name(name)] for name in names if class_name(name) in alike}


def _recipe(data: Any, options: Mapping[str, Any]) -> LongTail:
    reading = {field.name for field in fields(LongTail)} - {"source", "image_size", *CUTTING_FIELDS}
    if strangers := sorted(options.keys() - reading):
        raise unknown("option", strangers[0], reading)
    recipe = replace(data if isinstance(data, LongTail) else LongTail(data), **options)
    refuse_recutting(recipe, options.keys() - {"classes"})
    return recipe


def _measured(
    model: "Predictor",
    counts: list[int],
    correct: list[int],
    others: dict[str, int],
    notes: list[str],
) -> Evaluation:
    """Through a record, so that each metric is defined as a run's is."""
    stream = model.record.stream | {"test_counts": counts}
    record = replace(model.record, stream=stream, class_correct=[correct])
    shares = zip(model.classes, per_class(record), strict=True)
    return Evaluation(
        accuracy=100 * sum(correct) / sum(counts),
        mean_class_accuracy=record.score("mean_class_accuracy"),
        head_accuracy=measure(record, "head_accuracy"),
        middle_accuracy=measure(record, "middle_accuracy"),
        tail_accuracy=measure(record, "tail_accuracy"),
        per_class={name: share for name, share in shares if share is not None},
        images={name: count for name, count in zip(model.classes, counts, strict=True) if count},
        unknown=others,
        notes=notes,
    )
