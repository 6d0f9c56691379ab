"""From a recipe to a stream that is planned and checked, but not yet written."""

import hashlib
import itertools
import statistics
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.store.manifest import SPLITS, Manifest
from orchestrator.streams.decoding import Decoder
from orchestrator.streams.images import UNREADABLE, image_size
from orchestrator.streams.in_memory import InMemory
from orchestrator.streams.inspection import CIFAR_SIZE, has_cifars_shape, inspect
from orchestrator.streams.longtail import (
    MAX_CLASSES,
    NAMED_SOURCES,
    PLACE_FIELDS,
    LongTail,
)
from orchestrator.streams.plan import (
    QUICK_TASKS,
    Plan,
    is_balanced,
    plan_stream,
    shrink,
    suits_ratio,
)
from orchestrator.streams.selection import keep_classes, with_test_split
from orchestrator.streams.source import Pool, Source, refusal
from orchestrator.streams.sources import find_reading, load_source
from orchestrator.streams.stream import Stream

MAX_TASK_BYTES = 32 * 2**30
USUAL_SIZE = 224
SAMPLED_SIZES = 64
# Later fields count in a key only when they are set, so that existing keys hold.
ALWAYS_KEYED = ("ratio", "tasks", "first_task", "order_seed", "image_size", "label_column")
READERS = b"2"
"""Raised when a source may give another stream than before, so that a sweep builds it anew."""


@dataclass(frozen=True)
class Draft:
    plan: Plan
    manifest: Manifest
    """Still without its fingerprint and files."""


@dataclass(frozen=True)
class Checked:
    source: Source
    image_size: int
    pixel_range: list[float] | None
    skipped: list[str]


def built_stream(recipe: LongTail) -> Stream | None:
    """The stream that the recipe's source already is, if it is one."""
    if isinstance(recipe.source, InMemory) or recipe.source in NAMED_SOURCES:
        return None
    return Stream.find(Location.of(recipe.source))


def refuse_recutting(recipe: LongTail, options: Collection[str]) -> None:
    """`options` are the fields that were asked for, which a built stream would ignore."""
    if options and (stream := built_stream(recipe)):
        met = {"image_size"} if recipe.image_size == stream.manifest.image_size else set()
        if names := [f"--{name.replace('_', '-')}" for name in options if name not in met]:
            raise BadInput(
                f"{recipe.source} is a built stream, which cannot be cut again. Drop "
                f"{', '.join(names)}, or pass the data set that it was built from."
            )


def source_name(recipe: LongTail) -> str:
    if isinstance(recipe.source, InMemory):
        return recipe.source.name
    return recipe.source if recipe.source in NAMED_SOURCES else Location.of(recipe.source).name


class Drafter:
    """Reads each source once, however many streams are cut from it. So it serves one launch: only
    a new one sees that the data has changed."""

    def __init__(self, decode: Decoder | None = None) -> None:
        self._decode = decode or Decoder()
        self._sources: dict[LongTail, Checked] = {}
        self._reading = cache(find_reading)
        self._marks = cache(lambda origin: b"".join([READERS, *self._reading(origin).marks()]))

    def key(self, recipe: LongTail, quick: bool, borrowed: Collection[str] = ()) -> str:
        """Equal keys give equal streams. A source counts by its content, not by where it lies."""
        if stream := built_stream(recipe):
            content = repr((stream.manifest.fingerprint, stream.manifest.classes, quick)).encode()
            return hashlib.sha256(content).hexdigest()[:12]
        named = recipe.source in NAMED_SOURCES
        fields = {
            name: value
            for name, value in vars(recipe).items()
            if name in ALWAYS_KEYED or (value and name not in PLACE_FIELDS)
        } | {"source": named and recipe.source}
        marks = b"" if named else self._marks(recipe.uncut()) + repr(sorted(borrowed)).encode()
        return hashlib.sha256(repr((fields, quick)).encode() + marks).hexdigest()[:12]

    def draft(self, recipe: LongTail, quick: bool = False, borrowed: Collection[str] = ()) -> Draft:
        """`borrowed` are the fields that a space set for other data, which may not suit this."""
        if stream := built_stream(recipe):
            plan = shrink(stream.as_plan())
            return Draft(
                plan, replace(stream.manifest, **_counted(plan, stream.manifest.image_size))
            )
        if (origin := recipe.uncut()) not in self._sources:
            self._sources[origin] = self._checked(origin)
        checked = self._sources[origin]
        source = checked.source
        if quick and "tasks" in borrowed:
            tasks = min(recipe.tasks or QUICK_TASKS, len(source.classes))
            recipe = replace(recipe, tasks=tasks, first_task=None)
        recipe, notes = _suited(recipe, np.bincount(source.train.labels).tolist(), borrowed)
        plan = plan_stream(source, recipe)
        plan = shrink(plan) if quick else plan
        manifest = Manifest(
            source=source_name(recipe),
            ratio=recipe.ratio,
            order="given" if recipe.class_order else recipe.order,
            order_seed=recipe.order_seed,
            pixel_range=checked.pixel_range,
            notes=[*source.notes, *notes],
            skipped=checked.skipped,
            **_counted(plan, checked.image_size),
        )
        return Draft(plan, manifest)

    def _checked(self, recipe: LongTail) -> Checked:
        named, skip = recipe.source in NAMED_SOURCES, recipe.skip_unreadable
        source = load_source(recipe) if named else self._reading(recipe).load()
        sizes = _sampled_sizes(source.train)
        is_standard = named or (set(sizes) == {CIFAR_SIZE} and has_cifars_shape(source))
        if recipe.classes:
            source = keep_classes(source, recipe.named("classes"))
            sizes = _sampled_sizes(source.train)
        if len(source.classes) > MAX_CLASSES:
            raise BadInput(
                f"There are {len(source.classes):,} classes; the limit is {MAX_CLASSES:,}."
            )
        size, unreadable, scale = recipe.image_size or _fitting_size(sizes), [*source.missing], None
        # Otherwise an unreadable image matters only if the stream takes it, and shows then.
        sift = bool(skip or source.problems or unreadable)
        if sift or not is_standard:
            inspected = inspect(source, size, self._decode, sift)
            source, scale = inspected.source, inspected.pixel_range
            unreadable += inspected.unreadable
        if is_standard:
            source = replace(source, train=replace(source.train, originals=None))
        counts = np.bincount(source.train.labels, minlength=len(source.classes))
        empty = itertools.compress(source.classes, counts == 0)
        problems = [
            *source.problems,
            *(f"the class {name!r} has no readable image" for name in empty),
        ]
        if problems or (unreadable and not skip):
            raise refusal(problems + unreadable, skippable=bool(unreadable) and not skip)
        _refuse_one_kind(source)
        notes = [*source.notes, *_copies_note(source.train)]
        if recipe.image_size is None and set(sizes) != {(size, size)}:
            notes.append(
                f"images were resized and centre-cropped to {size} pixels; see --image-size"
            )
        source = with_test_split(replace(source, notes=notes))
        if not (source.test and len(source.test.labels)):
            raise BadInput(
                "The data has no test image, and no class has two different images to spare one. "
                f"Its {len(source.classes):,} classes start with {', '.join(source.classes[:5])}."
            )
        return Checked(source, size, scale, unreadable)


def _suited(
    recipe: LongTail, counts: list[int], borrowed: Collection[str]
) -> tuple[LongTail, list[str]]:
    if recipe.ratio is None or suits_ratio(counts, recipe.ratio, recipe.head):
        return recipe, []
    # A space that sets the head expects classes of somewhat different sizes, as ImageNet's are.
    expected = "head" in borrowed and recipe.head and is_balanced(counts, recipe.head)
    if "ratio" not in borrowed or expected:
        return recipe, [
            "the classes differ in size, so the ratio cuts them from largest to smallest"
        ]
    own = replace(recipe, ratio=None, head=None if "head" in borrowed else recipe.head)
    return own, [
        "the space's ratio is for balanced data, so these classes keep their own counts; "
        "pass --ratio to cut them"
    ]


def _refuse_one_kind(source: Source) -> None:
    if len(source.classes) < 2:
        found = f"one class, {source.classes[0]!r}" if source.classes else "no class"
        raise BadInput(
            f"The data has {found} to train on, and needs two. {'; '.join(source.notes)}"
        )
    if len(np.unique(source.train.identities)) == 1:
        raise BadInput(
            "All training images have the same pixels. Transparency goes on white, so white "
            "strokes need a background of their own."
        )


def _copies_note(pool: Pool) -> list[str]:
    copies = len(pool.labels) - len(np.unique(pool.identities))
    return [f"copies of another image, kept on its side of each split: {copies:,}"] * (copies > 0)


def _sampled_sizes(pool: Pool) -> list[tuple[int, int]]:
    sizes = []
    for row in range(0, len(pool.labels), len(pool.labels) // SAMPLED_SIZES + 1):
        with suppress(*UNREADABLE):
            sizes.append(image_size(pool.item(row)))
    return sizes


def _fitting_size(sizes: list[tuple[int, int]]) -> int:
    """The usual one, or less for small images."""
    return max(8, min(USUAL_SIZE, statistics.median_low([*map(min, sizes)] or [USUAL_SIZE])))


def _counted(plan: Plan, image_size: int) -> dict[str, Any]:
    counts = {f"{split}_counts": list(map(len, getattr(plan, split).rows)) for split in SPLITS}
    starts = [0, *itertools.accumulate(plan.task_sizes[:-1])]
    largest = max(np.add.reduceat(one, starts).max() for one in counts.values()) * 3 * image_size**2
    if largest > MAX_TASK_BYTES:
        raise BadInput(
            f"One task would decode to {largest / 2**30:.0f} GiB, and the limit is "
            f"{MAX_TASK_BYTES // 2**30}. Use more tasks, or a smaller image size or ratio."
        )
    held_out = np.zeros(len(plan.train.pool.labels), bool)
    held_out[plan.held_out] = True
    return counts | {
        "fingerprint": "",
        "files": {},
        "quick": plan.quick,
        "image_size": image_size,
        "task_sizes": plan.task_sizes,
        "classes": plan.classes,
        "source_labels": plan.source_labels,
        "held_out_counts": [int(held_out[rows].sum()) for rows in plan.train.rows],
    }
