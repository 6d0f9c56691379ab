"""NumPy's .npz files, with arrays of images and of labels: for each split, or one of each."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.streams.given import are_images, channels_last
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.sources.cells import array_cells
from orchestrator.streams.sources.columns import LABEL_HEADING
from orchestrator.streams.sources.packed import Block, image_column
from orchestrator.streams.sources.splits import mark, without_split, words
from orchestrator.streams.sources.survey import is_ignored
from orchestrator.streams.sources.wording import Ambiguous, option, some

Arrays = Mapping[str, np.ndarray]


def read(file: Location, recipe: LongTail) -> list[Block]:
    try:
        with file.reading() as opened, np.lib.npyio.NpzFile(opened) as content:
            wanted = [key for key in content if not is_ignored(key, recipe.named("ignore"))]
            arrays = {key: np.asarray(content[key]) for key in wanted}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{file} is not a file of plain NumPy arrays: {error}") from None
    return blocks(str(file), arrays, recipe)


def blocks(file: str, content: Arrays, recipe: LongTail) -> list[Block]:
    by_split = defaultdict[str | None, dict[str, np.ndarray]](dict)
    for key, array in content.items():
        if not is_ignored(key, recipe.named("ignore")):
            by_split[mark(key).split][key] = array
    shared = by_split.get(None, {})
    if len(by_split) > 1 and not any(map(are_images, shared.values())):
        by_split.pop(None, None)
    # In the order of their numbers, as class_names has them.
    headed = [one for key, one in shared.items() if LABEL_HEADING.fullmatch(words(key))]
    texts = [one for one in headed if one.dtype.kind in "US" and one.ndim == 1]
    names = [array_cells(one, file) for one in texts if len(set(one)) == len(one)]
    return [_block(file, split, arrays, names, recipe) for split, arrays in by_split.items()]


def _block(
    file: str, split: str | None, arrays: Arrays, names: list[list[str]], recipe: LongTail
) -> Block:
    def heading(key: str) -> str:
        """The same in every split, so that one option names all of them."""
        return without_split(key) if split else key

    if not (found := {heading(key): one for key, one in arrays.items() if are_images(one)}):
        shapes = some(f"{key} {one.shape}" for key, one in arrays.items())
        raise Ambiguous(
            f"{file} has no {split or 'array of'} images, N×H×W or N×H×W×C, only {shapes}.",
            {option("ignore", *arrays): "does without those"} if split else {},
        )
    images = channels_last(found[image_column(file, list(found), recipe.image_column)])
    columns = {}
    for key, values in arrays.items():
        if values.ndim in (1, 2) and len(values) == len(images):
            columns[heading(key)] = array_cells(values, f"{key} in {file}")
        elif heading(key).lower() in ("y", "label", "labels") and values.dtype.kind not in "US":
            raise BadInput(f"{file} has {len(images):,} images, but {key} is {values.shape}.")
    names = [one for one in names if len(one) != len(images)]
    classes = dict.fromkeys(columns, names[0]) if len(names) == 1 else {}
    origin = f"{file} ({split})" if split else file
    return Block(origin, len(images), images.__getitem__, columns, split, classes)
