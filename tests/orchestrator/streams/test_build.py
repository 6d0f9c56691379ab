import json
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator import LongTail
from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.store.manifest import MANIFEST, UNDER_CONSTRUCTION
from orchestrator.streams.draft import Drafter
from orchestrator.streams.stream import RunData, Stream
from orchestrator.streams.writer import build_stream
from tests.support.commands import Command
from tests.support.data import png, write_source
from tests.support.in_process import output_of

NAMES = ["<b>", "=1+1", "crème", "a b"]


def build(source, out, quick=False, **recipe):
    draft = Drafter().draft(LongTail(source, **{"tasks": 2, **recipe}), quick)
    return build_stream(draft, out if isinstance(out, Location) else Location.of(out), print)


def replace_first(table, column, value):
    values = [value, *table[column].to_pylist()[1:]]
    return table.set_column(table.column_names.index(column), column, pa.array(values))


def test_images_keep_their_pixels_and_classes(tmp_path, anywhere):
    build(write_source(tmp_path / "data", names=NAMES), anywhere, ratio=0.125)
    stream = Stream.open(anywhere)
    manifest = stream.manifest
    assert manifest.classes == [NAMES[label] for label in manifest.source_labels]
    assert manifest.train_counts == [[20, 10, 5, 2][label] for label in manifest.source_labels]
    for split in ("train", "validation", "test"):
        for task, shard in enumerate(stream.shards(split)):
            assert set(shard.labels) == {2 * task, 2 * task + 1}
            assert shard.images[:, 0, 0, 0].tolist() == [
                manifest.source_labels[x] for x in shard.labels
            ]


def test_a_search_gets_no_test_image_and_a_final_run_gets_the_whole_stream(digits):
    def images(shards):
        return {image.tobytes() for shard in shards for image in shard.images}

    search, final = (RunData.scored_on(split, digits.shards) for split in ("validation", "test"))
    assert not images(search.train + search.scored) & images(final.scored)
    assert not images(search.train) & images(search.scored)
    assert images(search.train) < images(final.train)
    assert sum(len(shard.labels) for shard in final.train) == sum(digits.manifest.train_counts)


def test_the_fingerprint_follows_the_content_alone(tmp_path):
    def fingerprint(name, edit=lambda split, table: table, **recipe):
        source = write_source(tmp_path / name, edit=edit)
        return build(source, tmp_path / f"{name}-stream", **recipe).manifest.fingerprint

    def other_test_image(split, table):
        black = {"bytes": png(np.zeros((8, 8, 3), np.uint8)), "path": None}
        return replace_first(table, "img", black) if split == "test" else table

    def other_layout(split, table):
        text = [f"class {label}" for label in table["label"].to_pylist()]
        raw = [cell["bytes"] for cell in table["img"].to_pylist()]
        return pa.table({"id": range(len(raw)), "labels": text, "picture": raw})

    plain = fingerprint("a")
    assert fingerprint("b") == fingerprint("c", other_layout) == plain
    others = [
        fingerprint("d", other_test_image),
        fingerprint("e", tasks=4),
        fingerprint("f", order_seed=1),
    ]
    assert len({plain, *others}) == 4
    keys = [Drafter().key(LongTail(tmp_path / name), quick=False) for name in "abd"]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda t: replace_first(t, "img", {"bytes": b"no", "path": None}),
            "row 0 of .*not an image",
        ),
        (lambda t: replace_first(t, "img", None), "row 0 of .*test-0.parquet"),
        (lambda t: replace_first(t, "label", None), "row 0 of .* has no label"),
        (lambda t: replace_first(t, "label", 9), "the class '9' has no training image"),
        (lambda t: t.drop_columns("img"), "column of image bytes"),
        (lambda t: t.slice(0, 0), "no rows"),
        (lambda t: t.append_column("mask", t["img"]), "img or mask.*--image-column"),
    ],
)
def test_bad_sources_leave_no_stream(tmp_path, edit, message):
    source = write_source(
        tmp_path / "data", edit=lambda split, t: edit(t) if split == "test" else t
    )
    with pytest.raises(BadInput, match=message):
        build(source, tmp_path / "out")
    assert not list(tmp_path.glob("out/[!.]*"))


def test_options_settle_an_ambiguous_source(tmp_path):
    source = write_source(
        tmp_path / "data", edit=lambda _, t: t.append_column("label2", t["label"])
    )
    with pytest.raises(BadInput, match=r"label or label2.*--label-column"):
        build(source, tmp_path / "out")
    stream = build(source, tmp_path / "out", label_column="label2", image_size=12)
    assert stream.shards("test")[0].images.shape == (6, 12, 12, 3)


def test_nothing_of_the_users_is_overwritten(tmp_path):
    source = write_source(tmp_path / "data")
    with pytest.raises(BadInput, match="holds other files"):
        build(source, source)
    first = build(source, tmp_path / "out")
    with pytest.raises(BadInput, match="different stream"):
        build(source, tmp_path / "out", ratio=0.5)
    assert build(source, tmp_path / "out") == first


def test_a_build_killed_at_any_write_is_redone(tmp_path, monkeypatch):
    source, snapshots, write = write_source(tmp_path / "data"), [], Location.write

    def snapshot():
        snapshots.append(shutil.copytree(tmp_path / "out", tmp_path / f"killed-{len(snapshots)}"))

    def write_and_snapshot(self, data):
        write(self, data)
        if self.name in (MANIFEST, UNDER_CONSTRUCTION):  # Not the lock's lease.
            snapshot()

    @contextmanager
    def writing_and_snapshot(self, writing=Location.writing):
        with writing(self) as file:
            snapshot()
            yield file

    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", write_and_snapshot)
        patch.setattr(Location, "writing", writing_and_snapshot)
        whole = build(source, tmp_path / "out")
    assert len(snapshots) == 8
    for killed in snapshots:
        assert (Stream.find(Location.of(killed)) is None) == (killed != snapshots[-1])
        assert build(source, killed).manifest == whole.manifest


@pytest.mark.parametrize(
    ("damage", "word"), [(os.remove, "missing"), (lambda f: os.truncate(f, 9), "altered")]
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage, word):
    stream = build(write_source(tmp_path / "data"), tmp_path / "out")
    damage(tmp_path / "out/test/task-001.parquet")
    with pytest.raises(BadInput, match=f"test/task-001.parquet is {word}"):
        stream.verify()


def test_a_built_stream_can_be_shrunk(tmp_path, digits):
    quick = build(str(digits.location), tmp_path / "out", quick=True)
    assert quick.manifest.quick and quick.manifest.classes == digits.manifest.classes
    assert quick.manifest.test_counts == [20] * 10


def test_the_command(tmp_path):
    source = write_source(tmp_path / "data", train=(9, 1, 30))
    output = output_of("build", "--data", source, "--out", "s", "--order=ordered", folder=tmp_path)
    manifest = json.loads((tmp_path / "s/manifest.json").read_text())
    assert (manifest["format"], manifest["train_counts"]) == (1, [30, 9, 1])
    assert "no validation image: 1" in output
    assert pq.read_table(tmp_path / "s/train").num_rows == 40
    refusal = Command(tmp_path, "build", "--data", "nowhere", "--out", "t").finish(2)
    assert refusal.count("\n") == 1 and "nowhere is empty or does not exist" in refusal
