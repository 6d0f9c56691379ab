"""How a space's cut meets the data that --data names."""

import json
import os
import sys

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import LongTail
from orchestrator import tune as command
from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.streams.draft import Drafter
from orchestrator.streams.plan import kept_counts
from orchestrator.streams.stream import Stream
from orchestrator.streams.writer import build_stream
from tests.support.data import table, write_source
from tests.support.properties import seeded


@pytest.fixture
def dry_run(tmp_path, monkeypatch, capfd):
    def run(space, *arguments):
        if "=" in space:
            text = f"from orchestrator import *\nspace = Space(method='er', {space})"
            (space := tmp_path / "space.py").write_text(text)
        typed = map(str, ["tune", "--dry-run", "--space", space, *arguments])
        monkeypatch.setattr(sys, "argv", [*typed])
        command.main(stop=None)
        return capfd.readouterr().out

    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("os.environ", os.environ.copy())
    return run


@pytest.mark.parametrize("sizes", [(4, 20, 100), (100, 20, 60), (90, 100, 100)])
def test_a_spaces_ratio_leaves_uneven_data_whole(tmp_path, dry_run, sizes):
    output = dry_run("delta", "--data", write_source(tmp_path / "a", sizes), "--tasks", 3)
    assert f"{sum(sizes)} training images" in output and "keep their own counts" in output
    assert "own class counts, 3 tasks" in output


def test_a_spaces_ratio_cuts_balanced_data(tmp_path, dry_run):
    output = dry_run("delta", "--data", write_source(tmp_path / "a", [100] * 3), "--tasks", 3)
    assert "111 training images (1 to 100 a class)" in output


def test_an_explicit_ratio_cuts_by_size(tmp_path, dry_run):
    source = write_source(tmp_path / "a", (30, 60, 100))
    output = dry_run("delta", "--data", source, "--tasks", 3, "--ratio", 0.25)
    assert "175 training images (25 to 100 a class)" in output and "largest to small" in output


def test_a_space_with_a_head_cuts_nearly_balanced_data(tmp_path, dry_run):
    space = "stream=LongTail('theirs', ratio=0.25, head=40)"
    assert "70 training" in dry_run(space, "--data", write_source(tmp_path / "a", (30, 50, 50)))
    assert "103 training" in dry_run(space, "--data", write_source(tmp_path / "b", (3, 50, 50)))


def test_streams_that_become_one_are_run_once(tmp_path, dry_run):
    output = dry_run("delta_table2", "--data", write_source(tmp_path / "a", (5, 30)), "--tasks", 2)
    assert output.count("order seed") == 1


def test_a_borrowed_ratio_has_another_key_than_an_explicit_one(tmp_path):
    recipe = LongTail(write_source(tmp_path / "a", (5, 30)), ratio=0.1)
    assert Drafter().key(recipe, False) != Drafter().key(recipe, False, {"ratio"})


@seeded
@given(st.lists(st.integers(1, 500), min_size=2, max_size=20), st.floats(0.001, 1))
def test_a_ratio_keeps_the_ranking_of_long_tailed_data(sizes, ratio):
    sizes = [*sizes, 1000]
    kept = kept_counts(sizes, ratio)
    ranked = sorted(zip(sizes, kept, strict=True))
    assert [count for _, count in ranked] == sorted(kept) and kept[-1] == 1000


@pytest.mark.parametrize(
    "option", ["--image-size=8", "--classes=1,2", "--head=5", "--ratio=0.5", "--tasks=2"]
)
def test_options_that_a_built_stream_would_ignore_are_refused(dry_run, digits, option):
    with pytest.raises(BadInput, match=f"built stream.*Drop {option.split('=')[0]},"):
        dry_run("delta", "--data", digits.location, option)


def test_so_are_they_in_a_space_that_names_the_stream(dry_run, digits):
    with pytest.raises(BadInput, match="Drop --head,"):
        dry_run(f"stream=LongTail('{digits.location}', head=5, image_size=16)")


@pytest.mark.parametrize(
    ("order", "streams"), [("", 3), ("order='ordered'", 1), ("class_order=range(10)", 1)]
)
def test_order_seeds_make_class_orders_only_of_a_shuffled_stream(dry_run, order, streams):
    output = dry_run(f"stream=LongTail('digits', {order}), final=Final(order_seeds=[1, 2, 3])")
    assert output.count(", order seed ") == streams
    assert ("has one class order" in output) == (streams == 1)


def test_the_datas_own_validation_split_costs_no_training_image(tmp_path):
    source = write_source(tmp_path / "a", (20, 20))
    pq.write_table(table([4, 4], seed=7), tmp_path / "a/validation.parquet")
    stream = build_stream(Drafter().draft(LongTail(source)), Location.of(tmp_path / "s"), print)
    assert (stream.manifest.validation_counts, stream.manifest.held_out_counts) == ([4, 4], [0, 0])
    train, validation = (
        {image.tobytes() for shard in stream.shards(split) for image in shard.images}
        for split in ("train", "validation")
    )
    assert (len(train), len(validation), len(train | validation)) == (40, 8, 48)


def test_the_digits_keep_their_fingerprint(digits):
    assert digits.manifest.fingerprint.startswith("f10b88acc579")


def test_a_manifest_from_before_pixel_ranges_opens(tmp_path, digits):
    content = (digits.location / "manifest.json").read_json()
    del content["pixel_range"]
    (tmp_path / "manifest.json").write_text(json.dumps(content))
    assert Stream.open(Location.of(tmp_path)).manifest == digits.manifest
