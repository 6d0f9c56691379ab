"""The images of a source that a finished model is scored on."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.streams.draft import built_stream
from orchestrator.streams.longtail import NAMED_SOURCES, LongTail
from orchestrator.streams.source import Pool, refusal
from orchestrator.streams.sources import find_reading, load_source
from orchestrator.streams.sources.labelled import assemble_scored


@dataclass(frozen=True)
class Scored:
    classes: list[str]
    pools: Iterator[Pool]
    """A stream's come a task at a time."""
    notes: list[str]
    missing: list[str]


def scored_images(recipe: LongTail) -> Scored:
    """Its test split; without one, its validation split; without either, all of it."""
    if stream := built_stream(recipe):
        shards = (stream.shard("test", task) for task in range(len(stream.manifest.task_sizes)))
        pools = (Pool(shard.labels, shard.images.__getitem__) for shard in shards)
        return Scored(stream.manifest.classes, pools, ["read from the stream's test split"], [])
    if recipe.source in NAMED_SOURCES:
        source = load_source(recipe)
    else:
        source = find_reading(recipe, for_training=False).load(assemble_scored)
    if source.problems:
        raise refusal(source.problems, skippable=False)
    pool = source.test or source.train
    return Scored(source.classes, iter([pool]), list(source.notes), list(source.missing))
