"""What a stream says about itself."""

import itertools
from dataclasses import dataclass, field

from orchestrator.errors import BadInput

FORMAT = 1
MANIFEST, PREVIEW, UNDER_CONSTRUCTION = "manifest.json", "preview.png", ".building"
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = FORMAT
    fingerprint: str = ""
    """A hash of the pixels, labels, order and task sizes of all splits."""
    source: str
    ratio: float | None
    order: str
    order_seed: int
    quick: bool
    image_size: int
    pixel_range: list[float] | None = None
    """The values that became black and white, if the source has pixels of more than 8 bits."""
    task_sizes: list[int]
    classes: list[str]
    """Names in order of arrival, which is the order of every list below."""
    source_labels: list[int]
    train_counts: list[int]
    held_out_counts: list[int]
    validation_counts: list[int]
    test_counts: list[int]
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The missing and unreadable images that the recipe allowed to be left out."""
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each Parquet file."""

    def trained_counts(self, split: str) -> list[list[int]]:
        """By task, the images per class that a run scored on `split` trains on."""
        counts = [
            count - (held_out if split == "validation" else 0)
            for count, held_out in zip(self.train_counts, self.held_out_counts, strict=True)
        ]
        edges = [0, *itertools.accumulate(self.task_sizes)]
        return [counts[start:end] for start, end in itertools.pairwise(edges)]

    def scored_counts(self, split: str) -> list[int]:
        return self.validation_counts if split == "validation" else self.test_counts

    def check_scorable(self, split: str) -> None:
        if not any(self.scored_counts(split)[: self.task_sizes[0]]):
            raise BadInput(
                f"No class of the first task has a {split} image, so it cannot be scored. "
                "Use a larger first task or another class order."
            )

    @property
    def title(self) -> str:
        cut = "own class counts" if self.ratio is None else f"ratio {self.ratio:g}"
        name = self.source + " (QUICK: shrunk)" * self.quick
        return f"{name}, {cut}, {len(self.task_sizes)} tasks, {self.order}"

    def describe(self) -> list[str]:
        sizes = ", ".join(
            f"{len(list(same))} × {size}" for size, same in itertools.groupby(self.task_sizes)
        )
        lines = [
            f"Stream: {self.title}, {self.image_size} pixels",
            f"  {len(self.classes)} classes in {len(self.task_sizes)} tasks ({sizes})",
            f"  {sum(self.train_counts):,} training images ({min(self.train_counts)} to "
            f"{max(self.train_counts)} a class), {sum(self.validation_counts):,} validation, "
            f"{sum(self.test_counts):,} test",
        ]
        if lenders := sum(count > 0 for count in self.held_out_counts):
            lines.append(
                f"  while searching, validation borrows {sum(self.held_out_counts):,} training "
                f"images from {lenders} of the classes"
            )
        for split in SPLITS[1:]:
            counts = zip(self.classes, self.scored_counts(split), strict=True)
            if missing := [name for name, count in counts if count == 0]:
                lines.append(f"  no {split} image: {', '.join(missing)}")
        if self.pixel_range:
            low, high = self.pixel_range
            lines.append(f"  deep pixels were scaled from {low:g} (black) to {high:g} (white)")
        lines += [f"  {note}" for note in self.notes]
        if self.skipped:
            lines.append(
                f"  skipped as unreadable, and named in the manifest: {len(self.skipped):,}"
            )
        return lines


def file_name(split: str, task: int) -> str:
    return f"{split}/task-{task:03d}.parquet"


def even_sizes(total: int, parts: int) -> list[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]
