"""Data sets as they are published: each gives its right classes and splits, or asks."""

import json
import re
import shlex
import zlib
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import LongTail
from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.streams.draft import Drafter
from orchestrator.streams.sources import load_source
from tests.support.data import png, table
from tests.support.properties import seeded

SIZES = {
    "train": {"cat": 7, "dog": 4, "fox": 3},
    "validation": {"cat": 1, "dog": 2, "fox": 1},
    "test": {"cat": 2, "dog": 1, "fox": 2},
}
TRAIN, VALIDATION, TEST = SIZES.values()
ALONE, BOTH = {"train": TRAIN}, {"train": TRAIN, "test": TEST}


def rows(*splits):
    """`id` is unique in the data set, and `n` only within a class of a split."""
    every = [
        {"split": split, "SPLIT": split.upper(), "label": label, "n": n, "number": number}
        | {kind: int(kind == label) for kind in TRAIN}
        for split, sizes in SIZES.items()
        for number, (label, size) in enumerate(sizes.items())
        for n in range(size)
    ]
    every = [
        row | {"id": f"P_{at:03}", "at": at, "odd": at % 2, "tested": row["split"] == "test"}
        for at, row in enumerate(every)
    ]
    return [row for row in every if row["split"] in (splits or ("train",))]


def images(place, *splits):
    return {place.format(**row): None for row in rows(*splits)}


def listed(name, line, *splits, head=""):
    return {name: head + "".join(line.format(**row) + "\n" for row in rows(*splits))}


def write(root, *parts):
    for name, content in (pair for part in parts for pair in part.items()):
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, file)
        elif isinstance(content, dict):
            np.savez(file, **content)
        elif content is None:
            draws = np.random.RandomState(zlib.crc32(name.encode()))
            file.write_bytes(png(draws.randint(0, 256, (8, 8), np.uint8)))
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def counts(source, **options):
    found = load_source(LongTail(source, **options))
    assert not found.problems and not found.missing
    pools = {split: getattr(found, split) for split in SIZES}
    return {
        split: Counter(found.classes[label] for label in pool.labels)
        for split, pool in pools.items()
        if pool
    }


def numbered(expected):
    return {
        split: dict(zip("012", sizes.values(), strict=True)) for split, sizes in expected.items()
    }


def shard(split, **columns):
    made = table(list(SIZES[split].values()), len(split), list(TRAIN))
    for name, cells in columns.items():
        made = made.drop_columns([name] * (name in made.column_names))
        made = made.append_column(name, pa.array(cells))
    return made


def pixels(split, shape=(8, 8, 3)):
    return np.zeros((len(rows(split)), *shape), np.uint8)


def column(key, *splits):
    return np.array([row[key] for row in rows(*splits)])


TT, ALL = ("train", "test"), tuple(SIZES)
FLAT, FOLDERS = images("{id}.png", *TT), images("{split}/{label}/{n}.png", *TT)
UNSPLIT = images("{label}/{id}.png")
ONE_HOT = "{id}.png, {cat}, {dog}, {fox}"

READ = {
    "a wrapper": ([images("data/Images/{label}/{n}.png"), {"cover.png": None}], ALONE),
    "three split folders": ([images("{split}/{label}/{n}.png", *ALL)], SIZES),
    "longer split names": ([images("seg_{split}/seg_{split}/{label}/{n}.png", *TT)], BOTH),
    "splits in capitals": ([images("{SPLIT}_SET/{label}/{n}.png", *TT)], BOTH),
    "splits in each class": ([images("{label}/{split}/{n}.png", *TT)], BOTH),
    "a split in parts": ([images("{split}_{odd}/{label}/{n}.png", *TT)], BOTH),
    "a test folder among the classes": ([UNSPLIT, images("test/{label}/{n}.png", "test")], BOTH),
    "an unlabelled test folder": (
        [
            images("{split}/{label}/images/{n}.png", "train", "validation"),
            images("test/images/{id}.png", "test"),
        ],
        {"train": TRAIN, "test": VALIDATION},
    ),
    "classes that sound like splits": (
        [
            {
                f"{name}/{n}.png": None
                for name in ("bullet train", "test tube", "valid")
                for n in "12"
            }
        ],
        {"train": {"bullet train": 2, "test tube": 2, "valid": 2}},
    ),
    "texts that are no lists": (
        [
            images("{label}/{at}.png"),
            {"README.txt": "See cat/0.png", "classes.txt": "0 cat\n1 dog\n2 fox"},
            {"cat/boxes.txt": "0.png\t1\t2\t3\t4\n1.png\t2\t3\t4\t5", "cat/0.txt": "0 1\n1 2"},
            {"licence.txt": "©".encode("latin-1")},
        ],
        ALONE,
    ),
    "folders with a listed test split": (
        [
            images("train/{label}/images/{id}.png"),
            images("val/images/{id}.png", "test"),
            listed("val/val_annotations.txt", "{id}.png\t{label}\t1\t{n}\t12\t14", "test"),
        ],
        BOTH,
    ),
    "a test list picks from the folders": (
        [images("{label}/{id}.png", *TT), listed("testing_list.txt", "{label}/{id}.png", "test")],
        BOTH,
    ),
    "a test list numbers the folders": (
        [FOLDERS, listed("test.txt", "{label}/{n}.png {number}", "test")],
        BOTH,
    ),
    "a training list beside test folders": (
        [FOLDERS, listed("train.txt", "train/{label}/{n}.png {number}")],
        numbered(BOTH),
    ),
    "ids in storage folders": (
        [images("part_{odd}/{id}.png"), listed("train.csv", "{id},{label}", head="id,kind\n")],
        ALONE,
    ),
    "numbers as ids": (
        [images("all/{at}.png"), listed("a.csv", "{at},{at},{number}", head=",id,label\n")],
        numbered(ALONE),
    ),
    "some ids with an extension": (
        [
            FLAT,
            listed("train.csv", "{id},{label}"),
            {"test.csv": listed(0, "{id},{label}", "test")[0].replace(",fox", ".png,fox")},
        ],
        BOTH,
    ),
    "paths alone, under headings": (
        [
            FOLDERS,
            *(listed(f"{one}.txt", "{label}\n{label}/{n}.png", one) for one in TT),
        ],
        BOTH,
    ),
    "paths alone, without extensions": (
        [
            images("images/{label}/{at}.png", *TT),
            *(listed(f"meta/{one}.txt", "{label}/{at}", one) for one in TT),
        ],
        BOTH,
    ),
    "paths alone, and a table of labels": (
        [
            FLAT,
            listed("labels.csv", "{id},{label}", *TT),
            *(listed(f"{one}.txt", "{id}", one) for one in TT),
        ],
        BOTH,
    ),
    "all rows, and a test list": (
        [FLAT, listed("all.csv", "{id},{label}", *TT), listed("test.txt", "{id}.png", "test")],
        BOTH,
    ),
    "one table for two split folders": (
        [images("{split}/{id}.png", *TT), listed("labels.csv", "{id}.png,{label}", *TT)],
        BOTH,
    ),
    "lists with their own names": (
        [
            images("Images/{number}/{id}.png", *TT),
            *(listed(f"dishes_{one}.txt", "{id}.png=={number}", one) for one in TT),
        ],
        numbered(BOTH),
    ),
    "a table that agrees with the folders": (
        [UNSPLIT, listed("index.csv", "{id}.png,{number}")],
        ALONE,
    ),
    "one-hot tables": (
        [
            images("{split}/{id}.png", *TT),
            *(listed(f"{one}/_classes.csv", ONE_HOT, one, head="f, cat, dog, fox\n") for one in TT),
        ],
        BOTH,
    ),
    "one-hot without a header": (
        [FLAT, listed("a.txt", "{id}.png {cat} {dog} {fox}")],
        {"train": {"2": 7, "3": 4, "4": 3}},
    ),
    "a label and a flag": (
        [FLAT, listed("a.csv", "{id},{cat},{odd},{n}", head="File,Label,Blurred,y\n")],
        {"train": {"0": 7, "1": 7}},
    ),
    "numbers as NumPy saves them": ([FLAT, listed("a.txt", "{id} {number:e}")], numbered(ALONE)),
    "a split column": (
        [images("a/{id}.png", *ALL), listed("a.csv", "{SPLIT},{id}.png,{label}", *ALL)],
        SIZES,
    ),
    "a split after a space": ([FLAT, listed("a.txt", "{id}.png {label} {split}", *TT)], BOTH),
    "a split flag": (
        [FLAT, listed("a.csv", "{id}.png,{label},{tested}", *TT, head="path,kind,is_valid\n")],
        BOTH,
    ),
    "metadata.csv": (
        [
            images("{split}/{label}{n}.png", *TT),
            *(listed(f"{one}/metadata.csv", "{label}{n}.png,{label}", one) for one in TT),
        ],
        BOTH,
    ),
    "metadata.jsonl": (
        [
            images("{id}.png"),
            listed("metadata.jsonl", '{{"file_name": "{id}.png", "label": "{label}"}}'),
        ],
        ALONE,
    ),
    "a competition": (
        [
            images("{split}_images/{id}.png", *TT),
            listed("train.csv", "{id},{odd},{number}", head="id,sex,target\n"),
            listed("test.csv", "{id},{odd}", "test", head="id,sex\n"),
            listed("sample_submission.csv", "{id},0", "test", head="id,target\n"),
        ],
        numbered(ALONE),
    ),
    "Parquet with a prefix": ([{f"pets-{one}.parquet": shard(one) for one in ALL}], SIZES),
    "Parquet in capitals": ([{f"{one.title()}.parquet": shard(one) for one in TT}], BOTH),
    "Parquet of a configuration": (
        [{f"plain_text/{one}-00000-of-00001-0a1b.parquet": shard(one) for one in TT}],
        BOTH,
    ),
    "Parquet in split folders": ([{f"default/{one}/0000.parquet": shard(one) for one in TT}], BOTH),
    "Parquet with hidden test labels": (
        [
            {f"data/{one}.parquet": shard(one) for one in ALL},
            {"data/test.parquet": shard("test", label=[-1] * 5), "assets/logo.png": None},
        ],
        {"train": TRAIN, "test": VALIDATION},
    ),
    "Parquet with a split column": (
        [{"a.parquet": pa.concat_tables(shard(one, use=column("split", one)) for one in TT)}],
        BOTH,
    ),
    "arrays for each split": (
        [
            {
                "a.npz": {f"{one}_images": pixels(one) for one in ALL}
                | {f"{one}_labels": column("number", one)[:, None] for one in ALL}
                | {"class_names": np.array([*TRAIN])}
            }
        ],
        SIZES,
    ),
    "arrays with two classes": (
        [
            {
                "a.npz": {f"x_{one}": pixels(one, (8, 8)) for one in TT}
                | {f"y_{one}": column("cat", one) for one in TT}
            }
        ],
        {"train": {"0": 7, "1": 7}, "test": {"0": 3, "1": 2}},
    ),
    "a file of arrays for each split": (
        [
            {
                f"{one}.npz": {"a": pixels(one, (3, 8, 8)), "b": np.eye(3)[column("number", one)]}
                for one in TT
            }
        ],
        numbered(BOTH),
    ),
}


@pytest.mark.parametrize("layout", READ)
def test_one_reading_is_taken(tmp_path, layout):
    parts, expected = READ[layout]
    assert counts(write(tmp_path, *parts)) == expected


NESTED = images("{cat}/{label}/{n}.png")
ASKED = {
    "nested classes": (
        [NESTED],
        [
            {"train": {"0": 7, "1": 7}},
            ALONE,
            {"train": {"0/dog": 4, "0/fox": 3, "1/cat": 7}},
            {"train": {"dog": 4, "fox": 3}},
        ],
    ),
    "lists that pick a subset": (
        [
            FOLDERS,
            {"LT_train.txt": "train/cat/0.png cat\ntrain/dog/0.png dog\ntrain/fox/0.png fox"},
        ],
        [{"train": dict.fromkeys(TRAIN, 1), "test": TEST}, BOTH],
    ),
    "a table against storage folders": (
        [images("part_{odd}/{id}.png"), listed("notes.csv", "{id},{label}")],
        [ALONE, {"train": {"part_0": 7, "part_1": 7}}],
    ),
    "a heading that only sounds like a label's": (
        [
            images("{id}.png"),
            listed("train.csv", "{id}.png,{label},{odd}", head="path,species,size_class\n"),
        ],
        [ALONE, {"train": {"0": 7, "1": 7}}],
    ),
    "two test folders": (
        [FOLDERS, images("test_hard/{label}/{n}.png", "validation")],
        [BOTH, {"train": TRAIN, "test": VALIDATION}],
    ),
    "two test lists": (
        [
            images("{id}.png", *ALL),
            *(listed(f"{one}.txt", "{id} {label}", one) for one in TT),
            listed("test_hard.txt", "{id} {label}", "validation"),
        ],
        [BOTH, {"train": TRAIN, "test": VALIDATION}],
    ),
    "two folds": (
        [
            images("{id}.png", *ALL),
            *(listed(f"train{fold}.txt", "{id} {label}") for fold in "12"),
            listed("test1.txt", "{id} {label}", "test"),
            listed("test2.txt", "{id} {label}", "validation"),
        ],
        [BOTH, {"train": TRAIN, "test": VALIDATION}],
    ),
    "a list beside Parquet": ([{"a.parquet": shard("train"), "test_rows.txt": "1\n2"}], [ALONE]),
    "class folders of no split": ([FOLDERS, images("extra/{label}/{n}.png")], [BOTH]),
    "a class or a split": (
        [UNSPLIT, {"test/1.png": None}],
        [ALONE, {"train": TRAIN | {"test": 1}}],
    ),
    "a spreadsheet": ([UNSPLIT, {"labels.xlsx": b"PK"}], [ALONE]),
    "annotations": ([UNSPLIT, {"a.json": json.dumps([*UNSPLIT])}], [ALONE]),
    "a split by row numbers": ([UNSPLIT, listed("is_held.txt", "{at} {odd}")], [ALONE]),
    "test folders of other names": (
        [
            images("train/{id}.png"),
            images("test/{label}/{n}.png", "test"),
            listed("train.csv", "{id},{number}"),
        ],
        [numbered(ALONE)],
    ),
    "two configurations": (
        [{"a/train.parquet": shard("train"), "b/train.parquet": shard("test")}],
        [ALONE, {"train": TEST}],
    ),
    "Parquet of no split": (
        [{"extra.parquet": shard("test"), "train.parquet": shard("train")}],
        [{"train": TEST}, ALONE],
    ),
    "Parquet beside class folders": (
        [UNSPLIT, {"train.parquet": shard("test")}],
        [{"train": TEST}, ALONE],
    ),
}


@pytest.mark.parametrize("layout", ASKED)
def test_each_offered_option_gives_its_reading(tmp_path, layout):
    parts, expected = ASKED[layout]
    with pytest.raises(BadInput) as asked:
        counts(write(tmp_path, *parts))
    found = []
    for offer in re.findall(r"^  (--.*?)   ", str(asked.value), re.MULTILINE):
        typed = shlex.split(offer)
        names = [name[2:].replace("-", "_") for name in typed[::2]]
        options = dict(zip(names, typed[1::2], strict=True))
        found.append(counts(options.pop("data", tmp_path), **options))
    assert found == expected


@pytest.mark.parametrize(
    ("parts", "source", "message"),
    [
        ([images("Images/{id}.png")], "", "neither two class folders.*lie in Images"),
        ([FLAT, listed("train.csv", "{id},cat")], "", "one class, 'cat'"),
        ([FOLDERS], "test", "is the test split of train"),
        ([{"pets-test.parquet": shard("test")}], "pets-test.parquet", "named as a test split"),
        ([{f"{one}.parquet": shard(one) for one in TT}], "train.parquet", "beside it: test.parq"),
        ([{"a.zip": b"PK\xff"}], "a.zip", "Unpack it"),
        ([{"a.zip": b"PK\xff"}], "", "Unpack it"),
        ([FLAT, {"a.csv": listed(0, "{id}.png,{label}")[0].encode("utf-16")}], "", "not UTF-8"),
        ([FLAT, listed("a.csv", "{id},{label}", head="P_999,cat\n")], "", "line 1.: no such file"),
        (
            [FLAT, listed("a.csv", ONE_HOT, head="f,cat,dog,fox\nP_018,1,1,0\n")],
            "",
            "line 2 has several labels: cat, dog",
        ),
        (
            [FLAT, listed("a.csv", "{id},{label},{odd}", head="id,label,split\n")],
            "",
            "column split of .* holds 0, 1",
        ),
        (
            [FLAT, listed("a.csv", "{id},{label},{split}", *TT, head="P_014.png,cat,spare\n")],
            "",
            "line 1 names no split: 'spare'",
        ),
        (
            [images("{odd}/{id}.png"), {"0/P_001.png": None}, listed("train.csv", "{id},{label}")],
            "",
            "line 2 could mean 0/P_001.png, 1/P_001.png",
        ),
        (
            [
                {name: None for name in FOLDERS if name != "test/cat/0.png"},
                listed("test.txt", "{label}/{n}.png {label}", "test"),
            ],
            "",
            "line 1.: no such file",
        ),
        (
            [FLAT, listed("a.csv", ONE_HOT, head="f,cat,dog,fox\nP_018,1,0,?\n")],
            "",
            "line 2 has '.' where 0 or 1 belongs",
        ),
        ([FLAT, listed("a.csv", "{id},{label}", head="P_018,Cat\n")], "", "'cat' as 'Cat'"),
        (
            [FLAT, listed("a.csv", "{id},{label},learn", head="P_018,cat,test\n")],
            "",
            "line 2 names no split: 'learn'",
        ),
        (
            [FLAT, *(listed(f"{one}.txt", "{id} {label}") for one in ("train", "val"))],
            "",
            "(?s)in both splits.*--ignore val.txt",
        ),
        ([FLAT, listed("train.txt", "{id}")], "", "train.txt, line 1 has no label"),
        ([{"a.npz": {"x": pixels("train"), "y": np.arange(3)}}], "a.npz", "14 images, but y is"),
        ([{"a.npz": {"x": np.array([len])}}], "a.npz", "not a file of plain NumPy arrays"),
        (
            [{"a.npz": {"x": pixels("train"), "y": column("odd"), "test_rows": np.arange(3)}}],
            "a.npz",
            "--ignore test_rows",
        ),
    ],
)
def test_refusals(tmp_path, parts, source, message):
    with pytest.raises(BadInput, match=message):
        Drafter().draft(LongTail(write(tmp_path, *parts) / source))


def test_one_column_of_a_one_hot_table_stands_for_all(tmp_path):
    write(tmp_path, FLAT, listed("a.csv", ONE_HOT, head="f,cat,dog,fox\n"))
    assert counts(tmp_path / "a.csv", label_column="dog") == ALONE


def test_the_folder_can_be_the_label_column(tmp_path):
    write(tmp_path, UNSPLIT, listed("train.csv", "{label}/{id}.png,{odd}"))
    assert counts(tmp_path, label_column="folder") == ALONE


def test_the_reading_and_what_it_leaves_out_are_said(tmp_path):
    write(tmp_path, FLAT, listed("train.csv", "{id},{label}", head="Pets\nid,kind\n"))
    assert load_source(LongTail(tmp_path)).notes == [
        "left out: images that no list labels: 5, in P_018.png, P_019.png, P_020.png, P_021.png, "
        "P_022.png",
        "read from train.csv (labels in column kind, title lines: 1)",
    ]


def test_numbers_in_text_are_sorted_as_numbers(tmp_path):
    write(tmp_path, {"a.parquet": shard("test", label=["10", "9", "10", "2", "9"])})
    assert load_source(LongTail(tmp_path)).classes == ["2", "9", "10"]


def test_the_hubs_layout_in_a_bucket(bucket):
    for split in TT:
        with (Location.of(bucket) / f"pets/plain_text/{split}/0.parquet").writing() as file:
            pq.write_table(shard(split), file)
    assert counts(f"{bucket}/pets") == BOTH


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return write(tmp_path_factory.mktemp("stored"), images("part_{odd}/{id}.png", *ALL))


@seeded
@given(
    order=st.permutations(rows(*ALL)),
    extended=st.lists(st.booleans(), min_size=23, max_size=23),
    columns=st.permutations(["image", "label", "split"]),
    separator=st.sampled_from([",", ";", "\t", "|", ", "]),
    title=st.sampled_from(["", "Pets\n", "# Exported\n\n"]),
    has_header=st.booleans(),
)
def test_every_row_lands_in_its_class_and_split(
    stored, order, extended, columns, separator, title, has_header
):
    named = [row | {"image": row["id"] + ".png" * end} for row, end in zip(order, extended)]  # noqa: B905
    lines = [columns] * has_header + [[row[name] for name in columns] for row in named]
    (stored / "a.csv").write_text(title + "\n".join(map(separator.join, lines)))
    source = load_source(LongTail(stored / "a.csv"))
    found = {
        (split, source.classes[label], pool.item(row).stem)
        for split in SIZES
        for pool in [getattr(source, split)]
        for row, label in enumerate(pool.labels)
    }
    assert found == {(row["split"], row["label"], row["id"]) for row in order}
