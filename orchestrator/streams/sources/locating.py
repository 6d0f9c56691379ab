"""Finds the files that a list names."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import BadInput
from orchestrator.streams.sources.splits import split_folders, strictest
from orchestrator.streams.sources.survey import Survey, composed, is_image, without_extension
from orchestrator.streams.sources.tables import sample

LAYOUTS = ("{path}", "{list}/{path}", "{label}/{path}", "{list}/{label}/{path}") + tuple(  # noqa: RUF005
    f"{images}/{rest}" for images in ("Images", "images") for rest in ("{path}", "{label}/{path}")
)
"""Where a listed path is tried before the image root is searched."""
MANY_NAMESAKES = 10
"""More are not told apart by extension, which would take quadratic time."""
ANYWHERE = "anywhere"
SEARCHED = {
    None: (ANYWHERE,),
    "train": ("train", ANYWHERE),
    "validation": ("validation", "test", ANYWHERE),
    "test": ("test", "validation", ANYWHERE),
}
"""Splits often reuse file names, so a row's own split folder comes first."""


class Named(NamedTuple):
    path: str
    label: str


Lookup = Callable[[Named], Sequence[Path]]


class Locator:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._stems_in = cache(_by_stem)

    def locate(self, file: Path, split: str | None, names: Sequence[Named]) -> list[Sequence[Path]]:
        """The files that each name could mean. One rule serves all the names: if each took the
        first that worked, a missing image would give way to its namesake elsewhere."""
        root, tried = self._survey.root, sample(names)

        def best(lookups: Sequence[Lookup]) -> list[Sequence[Path]]:
            lookup = max(lookups, key=lambda one: _hits([*map(one, tried)]))
            return [*map(lookup, names)]

        direct = [partial(self._at, root, layout, file.stem) for layout in LAYOUTS]
        beside = partial(self._at, file.parent, "{path}", "")
        found = best([beside, *direct] if file.is_relative_to(root) else [*direct, beside])
        if _hits(found) < len(names):
            ways = itertools.product(SEARCHED[split], ("{label}/{path}", "{path}"))
            searched = best([partial(self._search, *way) for way in ways])
            found = searched if _hits(searched) > _hits(found) or not any(found) else found
        if not any(found):
            raise self._nowhere(file, names)
        return found

    def _at(self, base: Path, layout: str, list_name: str, name: Named) -> Sequence[Path]:
        relative = layout.format(path=name.path, label=name.label, list=list_name)
        spellings = (relative, composed(relative), unicodedata.normalize("NFD", relative))
        for path in (base / spelling for spelling in dict.fromkeys(spellings)):
            if os.path.isfile(path):
                return [path]
            if found := self._stems_in(path.parent).get(path.name):
                return found
        return []

    def _search(self, scope: str, layout: str, name: Named) -> Sequence[Path]:
        ending = layout.format(path=without_extension(name.path), label=name.label)
        found = self._tails.get((scope, composed(os.path.normpath(ending))), [])
        if not is_image(name.path) or len(found) > MANY_NAMESAKES:
            return found
        return [path for path in found if name.path.lower().endswith(path.suffix.lower())]

    @cached_property
    def _tails(self) -> dict[tuple[str, str], list[Path]]:
        """Each image under every ending of its path, without the extension."""
        paths = {
            image: tuple(composed(without_extension(self._survey.name(image))).split(os.sep))
            for image in self._survey.images
        }
        marks = split_folders({parts[:-1] for parts in paths.values()})
        tails = defaultdict(list)
        for image, parts in paths.items():
            for scope in filter(None, (ANYWHERE, strictest(marks[parts[:-1]].values()))):
                for start in range(len(parts)):
                    tails[scope, "/".join(parts[start:])].append(image)
        return tails

    def _nowhere(self, file: Path, names: Sequence[Named]) -> BadInput:
        path = names[0].path
        ends = [slash.end() for slash in re.finditer("/", path)]
        cuts = (end for end in ends if all(one.path.startswith(path[:end]) for one in names))
        cut = next(
            (cut for cut in cuts if self._search(ANYWHERE, "{path}", Named(path[cut:], ""))), None
        )
        advice = f"--strip-prefix {path[:cut]!r}" if cut else "--image-root, or --strip-prefix"
        return BadInput(
            f"The images that {file} lists, such as {path}, are not in {self._survey.root}. "
            f"Pass {advice}."
        )


def _hits(found: Sequence[Sequence[Path]]) -> int:
    return sum(len(paths) == 1 for paths in found)


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if is_image(name):
            found[without_extension(name)].append(folder / name)
    return found
