"""A look at a stream before training: its classes in words, and a picture."""

import io
import itertools
import warnings

import numpy as np
from matplotlib.figure import Figure

from orchestrator.store.manifest import Manifest
from orchestrator.streams.stream import Stream

LISTED_CLASSES = 200
SHOWN_CLASSES, SHOWN_IMAGES = 10, 3


def describe_classes(manifest: Manifest) -> list[str]:
    named = zip(manifest.classes, manifest.train_counts, strict=True)
    texts = itertools.islice((f"{name} ({count:,})" for name, count in named), LISTED_CLASSES)
    tasks = [", ".join(itertools.islice(texts, size)) for size in manifest.task_sizes]
    lines = [f"  task {number}: {text}" for number, text in enumerate(tasks, 1) if text]
    more = len(manifest.classes) - LISTED_CLASSES
    return ["Classes and training images:", *lines, *[f"  and {more:,} more"] * (more > 0)]


def draw_preview(stream: Stream) -> bytes:
    """The class profile in order of arrival, over images of classes from head to tail."""
    manifest = stream.manifest
    counts, sizes = manifest.train_counts, manifest.task_sizes
    by_size = np.argsort(np.negative(counts), kind="stable")
    shown = by_size[np.linspace(0, len(counts) - 1, min(SHOWN_CLASSES, len(counts))).astype(int)]
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    halves = figure.add_gridspec(2, 1, height_ratios=(2, 3))
    top, bottom = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    axes, edges = top.subplots(), [0, *itertools.accumulate(sizes)]
    for task, (start, end) in enumerate(itertools.pairwise(edges)):
        axes.stairs(counts[start:end], range(start, end + 1), fill=True, color=f"C{task % 2}")
    axes.set(yscale="log", ylim=(0.7, None), xlim=(0, len(counts)), ylabel="Training images")
    axes.set_xlabel("Classes in order of arrival; the colour changes with each task")
    axes.set_title(manifest.title, parse_math=False)
    grid = bottom.subplots(SHOWN_IMAGES, len(shown), squeeze=False)
    for column, label in zip(grid.T, shown.tolist(), strict=True):
        title = f"{manifest.classes[label][:14]}\n{counts[label]:,}"
        column[0].set_title(title, fontsize=9, parse_math=False)
        for cell, pixels in itertools.zip_longest(column, stream.examples(label, SHOWN_IMAGES)):
            cell.set_axis_off()
            if pixels is not None:
                cell.imshow(pixels)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
