"""Parquet files with a column of encoded images and one of labels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.errors import BadInput, StorageError
from orchestrator.store.location import Location
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.source import Spool
from orchestrator.streams.sources.packed import Block, image_column

ROWS_AT_ONCE = 256


class Reader:
    """Spools all files' images together: a data set can have more files than may be open."""

    def __init__(self) -> None:
        self._images = Spool()

    def __call__(self, file: Location, recipe: LongTail) -> list[Block]:
        images, start = self._images, len(self._images)
        with _opened(file) as table:
            schema = table.schema_arrow
            if not (found := _image_columns(schema)):
                names = ", ".join(schema.names)
                raise BadInput(f"{file} has no column of image bytes, only {names}.")
            image = image_column(file, found, recipe.image_column)
            columns: dict[str, list[str]] = {one.name: [] for one in schema if _is_plain(one.type)}
            for group in range(table.num_row_groups):
                for rows in table.iter_batches(ROWS_AT_ONCE, [group], [image, *columns]):
                    for name, cells in columns.items():
                        cells += ["" if one is None else str(one) for one in rows[name].to_pylist()]
                    data = rows[image].to_pylist()
                    images.add([(c["bytes"] if isinstance(c, dict) else c) or b"" for c in data])
        described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = described.get("info", {}).get("features", {})
        classes = {name: features.get(name, {}).get("names", []) for name in columns}
        length = len(images) - start
        return [Block(str(file), length, lambda row: images[start + row], columns, names=classes)]


def holds_images(file: Location) -> bool:
    with _opened(file) as table:
        return bool(_image_columns(table.schema_arrow))


@contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with file.reading() as opened:
            yield pq.ParquetFile(opened, buffer_size=2**23)
    except (pa.ArrowException, StorageError) as error:
        raise BadInput(f"{file} is not a readable Parquet file: {error}") from None


def _image_columns(schema: pa.Schema) -> list[str]:
    def is_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return kind in (pa.binary(), pa.large_binary())

    return [field.name for field in schema if is_bytes(field.type)]


def _is_plain(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.bool_())
