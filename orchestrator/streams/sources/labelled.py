"""From rows with a split and a class name, however they were found, to a source."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from orchestrator.store.manifest import SPLITS
from orchestrator.streams.images import Item
from orchestrator.streams.source import Pool, Source

Assembler = Callable[
    [Sequence[str | None], Sequence[str | None], Callable[[int], Item], Callable[[int], str]],
    Source,
]


def in_label_order(labels: Iterable[str]) -> list[str]:
    labels = sorted(set(labels))
    numbers = all(re.fullmatch(r"-?[0-9]{1,20}", label) for label in labels)
    return sorted(labels, key=int) if numbers else labels


def assemble(
    splits: Sequence[str | None],
    labels: Sequence[str | None],
    item: Callable[[int], Item],
    where: Callable[[int], str],
) -> Source:
    """Rows that no split claims are for training. A split with no label at all is left out."""
    rows: dict[str, list[int]] = {split: [] for split in SPLITS}
    for row, split in enumerate(splits):
        rows[split or "train"].append(row)
    classes = in_label_order(filter(None, (labels[row] for row in rows["train"])))
    numbers = {name: number for number, name in enumerate(classes)}
    everything = Pool(
        np.array([numbers.get(one or "", -1) for one in labels], np.int64), item, where
    )
    pools, notes, problems = {}, [], []
    for split, members in rows.items():
        if split != "train" and not any(labels[row] for row in members):
            notes += [f"left out: {len(members):,} {split} images without labels"] * bool(members)
            continue
        strangers = {labels[row]: row for row in reversed(members) if labels[row] not in numbers}
        problems += [f"{where(row)} has no label" for row in members if not labels[row]]
        problems += [
            f"{where(row)}: the class {name} has no training image"
            for name, row in sorted((repr(name), row) for name, row in strangers.items() if name)
        ]
        pools[split] = everything.only(np.array([r for r in members if labels[r] in numbers], int))
    if "validation" in pools and "test" not in pools:
        pools["test"] = pools.pop("validation")
        notes.append("the data's validation split serves as the test split")
    return Source(
        classes,
        pools["train"],
        pools.get("test"),
        validation=pools.get("validation"),
        notes=notes,
        problems=problems,
    )


def assemble_scored(
    splits: Sequence[str | None],
    labels: Sequence[str | None],
    item: Callable[[int], Item],
    where: Callable[[int], str],
) -> Source:
    """Only the labelled split that is furthest from training, as `train`, with its own classes."""
    labelled = {split or "train" for split, label in zip(splits, labels, strict=True) if label}
    chosen = max(labelled, key=SPLITS.index, default="train")
    rows = [row for row, split in enumerate(splits) if (split or "train") == chosen]
    source = assemble(
        [None] * len(rows),
        [labels[row] for row in rows],
        lambda at: item(rows[at]),
        lambda at: where(rows[at]),
    )
    note = f"its {chosen} split is scored"
    if chosen == "train":
        note = "it has no labelled test split, so all its labelled images are scored"
    return replace(source, notes=[note])
