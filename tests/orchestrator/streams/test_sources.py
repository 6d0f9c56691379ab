"""Folders, lists and archives as people have them: each gives the stream of its clean twin."""

import io
import os
import pickle
import shutil
import tarfile
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from orchestrator import LongTail
from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.streams import images
from orchestrator.streams.draft import Drafter
from orchestrator.streams.selection import with_test_split
from orchestrator.streams.source import Pool, Source
from orchestrator.streams.sources import load_source
from orchestrator.streams.writer import build_stream
from tests.support.data import table
from tests.support.properties import seeded

COUNTS = {"train": {"2": 5, "10": 3, "7": 2}, "test": {"2": 2, "10": 1, "7": 1}}
FILES = [
    (split, label, f"{split}_{label}_{number}.png")
    for split, counts in COUNTS.items()
    for label, count in counts.items()
    for number in range(count)
]


def grey(number):
    return np.random.RandomState(number).randint(0, 256, (12, 16), np.uint8)


def write_images(root, place="{split}/{label}/{name}", save=None):
    for number, (split, label, name) in enumerate(FILES):
        file = root / place.format(split=split, label=label, name=name)
        file.parent.mkdir(parents=True, exist_ok=True)
        (save or (lambda image, file: image.convert("RGB").save(file)))(
            Image.fromarray(grey(number)), file
        )
    return root


def write_lists(root, line="{split}/{label}/{name} {label}", head="", end="\n", kind="txt"):
    for split in COUNTS:
        rows = [row for row in reversed(FILES) if row[0] == split]
        lines = [
            line.format(split=split, label=label, name=name, n=n)
            for n, (_, label, name) in enumerate(rows)
        ]
        (root / f"{split}.{kind}").write_bytes((head + end.join(lines) + end).encode())
    return root


def build(source, **recipe):
    draft = Drafter().draft(LongTail(source, **recipe))
    return build_stream(draft, Location.of(f"{source}-stream"), print).manifest


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return build(write_images(tmp_path_factory.mktemp("clean") / "data"))


def test_class_folders_keep_their_counts_and_sort_numbers_as_numbers(clean):
    by_label = sorted(zip(clean.source_labels, clean.classes, clean.train_counts, strict=True))
    assert by_label == [(0, "2", 5), (1, "7", 2), (2, "10", 3)] and clean.image_size == 12


def rotated(image, file):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(file, exif=exif)


def cmyk(image, file):
    image.convert("RGB").convert("CMYK").save(file.with_suffix(".tif"))


SAVERS = {
    "grey": lambda image, file: image.save(file),
    "palette": lambda image, file: image.convert("P").save(file),
    "rgba": lambda image, file: image.convert("RGBA").save(file),
    "16 bits": lambda image, file: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(
        file
    ),
    "cmyk": cmyk,
    "exif": rotated,
    "webp": lambda image, file: image.save(file.with_suffix(".webp"), lossless=True),
    "misnamed": lambda image, file: image.save(file.with_suffix(".JPG"), "PNG"),
    "names": lambda image, file: image.save(file.with_name(f"crème 写真 {file.stem}.jpeg"), "PNG"),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_kinds_of_image_file(tmp_path, clean, kind):
    assert build(write_images(tmp_path / "a", save=SAVERS[kind])).fingerprint == clean.fingerprint


def test_clutter_links_and_the_order_of_listing(tmp_path, clean, monkeypatch):
    root = write_images(tmp_path / "a")
    (root / "test").rename(root / "Val")
    for junk in (".DS_Store", "2/._x.jpg", "2/Thumbs.db", "7/.ipynb_checkpoints/x.png", "7/a.txt"):
        (root / "train" / junk).parent.mkdir(exist_ok=True)
        (root / "train" / junk).write_text("junk")
    (root / "train/10").rename(tmp_path / "elsewhere")
    (root / "train/10").symlink_to(tmp_path / "elsewhere")
    (root / "train/2/loop").symlink_to(root / "train/2")
    listing = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: sorted(listing(path), reverse=True))
    manifest = build(root)
    assert manifest.fingerprint == clean.fingerprint
    assert [note for note in manifest.notes if "left" in note] == [
        "left out: files of type .txt: 1"
    ]


PATH = "{split}/{label}/{name}"


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"line": PATH + "=={label}", "end": "\r\n", "head": "\ufeff"},
        {"line": "{split}\\{label}\\{name}\t{label} ", "end": "\n\n"},
        {"line": "./" + PATH + "  0{label}", "head": "My data set\n\n"},
        {"line": PATH + ";{label};", "head": "Exported list;;\nfile;class;\n;;\n", "kind": "csv"},
        {"line": '"{label}", "' + PATH + '"', "head": "Label,Path\n", "kind": "csv"},
        {"line": "{n}," + PATH + ",{label}.0", "head": ",image,species\n", "kind": "csv"},
        {"line": "{name},640,{label}", "head": "image,width,label\n", "kind": "csv"},
    ],
    ids=str,
)
def test_kinds_of_list(tmp_path, clean, form):
    manifest = build(write_lists(write_images(tmp_path / "a"), **form))
    assert (manifest.fingerprint, manifest.classes) == (clean.fingerprint, clean.classes)


def test_the_layout_of_vfn(tmp_path, clean):
    root = write_lists(write_images(tmp_path / "a", "Images/{label}/{name}"), "{name}=={label}")
    assert build(root).fingerprint == clean.fingerprint


def test_a_list_with_its_authors_paths_and_other_accents(tmp_path, clean):
    place = unicodedata.normalize("NFD", "my café/{name}")
    write_images(tmp_path / "pictures", place)
    (root := tmp_path / "a").mkdir()
    write_lists(root, "/home/them/my café/{name} {label}")
    (root / "test.txt").rename(root / "held.lst")
    options = {"image_root": tmp_path / "pictures", "test_list": "held.lst"}
    with pytest.raises(BadInput, match="--strip-prefix '/home/them/'"):
        build(root, **options)
    assert build(root, **options, strip_prefix="/home/them").fingerprint == clean.fingerprint


def test_two_possible_labels_are_asked_about(tmp_path, clean):
    root = write_lists(write_images(tmp_path / "a"), PATH + ",x,{label}", "f,coarse,fine\n")
    with pytest.raises(BadInput, match=r"coarse or fine.*--label-column"):
        build(root)
    assert build(root, label_column="Fine").fingerprint == clean.fingerprint


def test_every_fault_is_named_in_one_message(tmp_path):
    root = write_lists(write_images(tmp_path / "a"))
    (root / "train/2/train_2_0.png").unlink()
    os.truncate(root / "test/7/test_7_0.png", 60)
    shutil.copy(root / "test/2/test_2_0.png", root / "stranger.png")
    with (root / "train.txt").open("a") as file:
        file.write("train/7/train_7_0.png 2\ntrain/7/tra")
    with (root / "test.txt").open("a") as file:
        file.write("train/7/train_7_1.png 7\nstranger.png 99\n")
    with pytest.raises(BadInput) as refusal:
        build(root)
    lines = str(refusal.value).replace(f"{root}/", "").splitlines()
    # Pillow's last words depend on where the encoder ended its chunk.
    assert [line.strip().removesuffix(" (0 bytes not processed)") for line in lines[1:-1]] == [
        "train.txt, line 12 is cut off or has no label: 'train/7/tra'",
        "train/7/train_7_0.png (train.txt, line 11) has two labels: it is also "
        "train/7/train_7_0.png (train.txt, line 2)",
        "train/7/train_7_1.png (test.txt, line 5) is in both splits: it is also "
        "train/7/train_7_1.png (train.txt, line 1)",
        "stranger.png (test.txt, line 6): the class '99' has no training image",
        "train/2/train_2_0.png (train.txt, line 10): no such file",
        "test/7/test_7_0.png (test.txt, line 1): image file is truncated",
    ]
    assert not (tmp_path / "a-stream").exists()


def list_with(root, labels):
    rows = [
        f"train/{label}/{name};{typed}"
        for (_, label, name), typed in zip(FILES, labels, strict=False)
    ]
    (write_images(root) / "all.csv").write_text("\n".join(rows), encoding="utf-8")
    return root / "all.csv"


def test_labels_that_look_alike_are_one_class(tmp_path):
    labels = ["a b", "a\u00a0b", "a  b", "1", "1.0", "\uff11", "1.000", "nan"]
    assert load_source(LongTail(list_with(tmp_path, labels))).classes == [
        "1",
        "1.000",
        "a b",
        "nan",
    ]


def test_folders_named_in_another_encoding_stay_apart(tmp_path):
    root = write_images(tmp_path / "a")
    for label, name in (("2", "лиса"), ("7", "волк")):  # As a zip file from Windows leaves them.
        for split in COUNTS:
            (root / split / label).rename(root / split / os.fsdecode(name.encode("cp1251")))
    manifest = build(root)
    assert len(set(manifest.classes)) == 3 and sorted(manifest.train_counts) == [2, 3, 5]


@pytest.mark.parametrize("word", ["nan", "NA", "None", "null"])
def test_a_word_for_no_value_is_a_class_only_among_names(tmp_path, word):
    with pytest.raises(BadInput, match=f"line 2 has no label: '{word}' stands among numbers"):
        build(list_with(tmp_path / "a", ["1", word, "2.0"]))
    named = load_source(LongTail(list_with(tmp_path / "b", ["1", word, "rice"])))
    assert set(named.classes) == {"1", word, "rice"}


@pytest.mark.parametrize("mark", ["-1", "NaN", "n/a", "#N/A", "#DIV/0!", "#NAME?"])
def test_a_mark_for_no_value_is_not_a_class(tmp_path, mark):
    with pytest.raises(BadInput, match="line 2 is cut off or has no label"):
        build(list_with(tmp_path / "a", ["1", mark, "2"]))


def test_skipping_is_asked_for_and_recorded(tmp_path, clean):
    root = write_images(tmp_path / "a")
    for name in ("train/2/a.jpg", "test/7/b.png"):
        (root / name).write_text("<html>")
    with pytest.raises(BadInput, match=r"(?s)b.png: not an image.*a.jpg.*--skip-unreadable"):
        build(root)
    assert not list(tmp_path.glob("a-stream/[!.]*"))
    manifest = build(root, skip_unreadable=True)
    assert manifest.fingerprint == clean.fingerprint and len(manifest.skipped) == 2


def test_too_many_pixels_are_refused_before_decoding(monkeypatch):
    Image.new("1", (13_000, 12_000)).save(buffer := io.BytesIO(), "PNG")
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda self: pytest.fail("decoded"))
    with pytest.raises(ValueError, match="more than 150,000,000 pixels"):
        images.to_pixels(buffer.getvalue(), 8)


def test_a_subset_an_order_and_a_cap(tmp_path):
    root = write_images(tmp_path / "a")
    (order := tmp_path / "order.txt").write_bytes(b"\xef\xbb\xbf10\r\n\r\n2 \r\n")
    manifest = build(root, classes=[2, 10], class_order=order, head=4)
    assert (manifest.classes, manifest.train_counts) == (["10", "2"], [3, 4])
    for options, words in (({"classes": "2,3"}, "no class 3"), ({"class_order": "2,7"}, "out 10")):
        with pytest.raises(BadInput, match=words):
            build(root, **options)


def test_classes_without_a_split_get_one(tmp_path):
    root = write_images(tmp_path / "a", "{label}/{name}")
    (root / "7").rename(root / "train")  # The vehicle.
    shutil.copy(root / "2/train_2_0.png", root / "loose.png")
    manifest = build(root)
    counts = zip(manifest.train_counts, manifest.test_counts, strict=True)
    assert dict(zip(manifest.classes, counts, strict=True)) == {
        "2": (6, 1),
        "10": (3, 1),
        "train": (2, 1),
    }
    assert "no test split" in manifest.notes[-1] and "outside the class" in manifest.notes[0]


@seeded
@given(st.lists(st.integers(1, 40), min_size=1, max_size=6))
def test_a_made_split_shares_no_image_and_takes_no_only_one(counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    source = with_test_split(Source(list(map(str, counts)), Pool(labels, item=int), None))
    train, test = (
        [pool.item(row) for row in range(len(pool.labels))] for pool in (source.train, source.test)
    )
    assert sorted(train + test) == list(range(len(labels))) and set(labels[train]) == set(labels)
    assert labels[test].tolist() == source.test.labels.tolist()


def test_a_copy_in_both_splits_is_counted(tmp_path):
    root = write_images(tmp_path / "a")
    shutil.copy(root / "train/2/train_2_0.png", root / "test/2/copy.png")
    assert build(root).notes[-1].endswith("equal a training image's: 1")


def test_a_changed_folder_has_another_key(tmp_path):
    recipe = LongTail(root := write_images(tmp_path / "a"))
    before = Drafter().key(recipe, quick=False)
    build_stream(Drafter().draft(recipe), Location.of(root / "train/stream"), print)
    assert Drafter().key(recipe, quick=False) == before
    Image.new("L", (9, 9)).save(root / "train/2/train_2_0.png")
    assert Drafter().key(recipe, quick=False) != before


def test_one_parquet_file_is_split(tmp_path):
    pq.write_table(table([10, 5], seed=0), file := tmp_path / "all.parquet")
    assert sorted(build(file).test_counts) == [1, 2]


@pytest.mark.parametrize("packed", [False, True])
def test_cifar_archives(tmp_path, packed):
    pixels = np.random.RandomState(0).randint(0, 256, (2, 3072), np.uint8)
    (folder := tmp_path / "cifar-100-python").mkdir()
    part = {"data": pixels, "fine_labels": [1, 0], "coarse_labels": [0, 0]}
    names = {"fine_label_names": ["ant", "bee"], "coarse_label_names": ["insect"]}
    for name, content in {"train": part, "test": part, "meta": names}.items():
        (folder / name).write_bytes(pickle.dumps(content, protocol=2))
    if packed:
        with tarfile.open(tmp_path / "cifar-100-python.tar.gz", "w:gz") as archive:
            archive.add(folder, folder.name)
        shutil.rmtree(folder)
    source = load_source(LongTail(tmp_path))
    assert (source.classes, source.train.labels.tolist()) == (["ant", "bee"], [1, 0])
    assert source.test.item(1)[2, 5].tolist() == pixels[1, 2 * 32 + 5 :: 1024].tolist()
    assert load_source(LongTail(tmp_path, label_column="coarse_label")).classes == ["insect"]


def test_an_archive_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "meta").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(BadInput, match=r"refers to posix\.mkdir"):
        load_source(LongTail(tmp_path))
    assert not (tmp_path / "ran").exists()
