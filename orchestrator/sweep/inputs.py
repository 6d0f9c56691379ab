"""A request's streams: found or planned, checked against its searches, and only then built."""

import itertools
import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from orchestrator.errors import BadInput
from orchestrator.runs.backbones import check_configs
from orchestrator.runs.spec import RunSpec
from orchestrator.search.draws import Search
from orchestrator.store.location import Location
from orchestrator.store.manifest import SPLITS, Manifest
from orchestrator.store.metrics import measure
from orchestrator.store.sweep_folder import STREAMS
from orchestrator.streams.decoding import Decoder
from orchestrator.streams.draft import Draft, Drafter, built_stream
from orchestrator.streams.images import UNREADABLE, encode_png, to_pixels
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.stream import Stream
from orchestrator.streams.writer import write_stream
from orchestrator.sweep.request import Request

SAMPLED_IMAGES = 32
NEEDS = dict.fromkeys(
    ("head_accuracy", "middle_accuracy", "tail_accuracy"), "validation images of those classes"
) | {"forgetting": "two tasks or more"}


class Inputs:
    """Refuses all that can be refused before anything is written."""

    def __init__(self, request: Request, drafter: Drafter) -> None:
        self.request, self._keys = request, dict[LongTail, str]()
        recipes = dict.fromkeys([request.recipe, *itertools.chain(*request.final_recipes)])
        self._found = {recipe: self._find(recipe, drafter) for recipe in recipes}
        finals = [*itertools.chain(*self.final_streams)]
        self.request = request.suited_to(max(one.image_size for one in (self.stream, *finals)))
        for search in self.request.searches.values():
            check_configs(search.configs, self.stream.image_size, search.backbones)
            if search.ranks:
                self._check_ranking(search)
        for final in finals:
            final.check_scorable("test")

    @property
    def stream(self) -> Manifest:
        return self._manifest(self.request.recipe)

    @property
    def final_streams(self) -> list[list[Manifest]]:
        """Streams that differed only in a ratio or tasks that no longer apply count once."""
        found = [[*map(self._manifest, family)] for family in self.request.final_recipes]
        blind = [[replace(one, fingerprint="") for one in family] for family in found]
        return [family for place, family in enumerate(found) if blind[place] not in blind[:place]]

    def build(
        self, decode: Decoder, say: Callable[[str], None], home: Location | None = None
    ) -> list[Stream]:
        """The first is the search's. By default they go into the sweep's folder."""
        streams = []
        for recipe, found in self._found.items():
            if isinstance(draft := found, Draft):
                folder = (home or self.request.out / STREAMS) / self._keys[recipe]
                say(f"Building the stream in {folder}")
                found = Stream.find(folder) or write_stream(draft, folder, decode)
                for note in found.manifest.notes[len(draft.manifest.notes) :]:
                    say(f"  {note}")
            assert isinstance(found, Stream)
            self._found[recipe] = found
            streams.append(found)
        return streams

    def bytes_to_build(self) -> float:
        return sum(_bytes(one) for one in self._found.values() if isinstance(one, Draft))

    def _manifest(self, recipe: LongTail) -> Manifest:
        """Until a stream is built, its key stands in for its fingerprint."""
        manifest = self._found[recipe].manifest
        return (
            manifest if manifest.fingerprint else replace(manifest, fingerprint=self._keys[recipe])
        )

    def _find(self, recipe: LongTail, drafter: Drafter) -> Stream | Draft:
        request, quick = self.request, self.request.options.quick
        if (stream := built_stream(recipe)) and (stream.manifest.quick or not quick):
            return stream
        borrowed = request.borrowed if recipe.source == request.recipe.source else ()
        key = self._keys[recipe] = drafter.key(recipe, quick, borrowed)
        return Stream.find(request.out / STREAMS / key) or drafter.draft(recipe, quick, borrowed)

    def _check_ranking(self, search: Search) -> None:
        stream, limit, metric = self.stream, search.space.tune_tasks, search.space.metric
        stream.check_scorable("validation")
        if (limit or 0) > (tasks := len(stream.task_sizes)) and not self.request.options.quick:
            raise BadInput(f"tune_tasks is {limit}, but the stream has only {tasks} tasks.")
        if metric in NEEDS:
            blank = RunSpec(
                method=search.method,
                config=search.configs[0],
                seed=0,
                stream=stream,
                split="validation",
                code={},
                task_limit=limit,
            ).new_record()
            blank.class_correct = [[0] * n for n in itertools.accumulate(stream.task_sizes[:limit])]
            if measure(blank, metric) is None:
                raise BadInput(f"Trials cannot be ranked by {metric}, which needs {NEEDS[metric]}.")


def _bytes(draft: Draft) -> float:
    """From a few of its images, as they would be stored."""
    pool, manifest, sizes = draft.plan.train.pool, draft.manifest, [0]
    for row in range(0, len(pool.labels), len(pool.labels) // SAMPLED_IMAGES + 1):
        with suppress(*UNREADABLE):
            sizes.append(len(encode_png(to_pixels(pool.item(row), manifest.image_size, None))))
    images = sum(sum(getattr(manifest, f"{split}_counts")) for split in SPLITS)
    return images * statistics.fmean(sizes[1:] or sizes)
