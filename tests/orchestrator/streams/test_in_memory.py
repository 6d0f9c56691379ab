"""Sources that Python holds give the streams that their files would."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import datasets, transforms

from orchestrator import LongTail
from orchestrator.build import make_stream
from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.streams import decoding
from orchestrator.streams.draft import Drafter, built_stream, source_name
from orchestrator.streams.longtail import NAMED_SOURCES
from orchestrator.streams.writer import build_stream
from tests.support.properties import seeded

NAMES = np.array(["ant", "bee", "猫"])
Y = {"train": np.tile([2, 0, 1, 0], 5), "val": np.arange(3), "test": np.arange(6) % 3}
# Neither black nor white occurs, so floats that were stretched to their own range would show.
X = {
    split: np.random.RandomState(seed).randint(30, 200, (len(Y[split]), 10, 12, 3), np.uint8)
    for seed, split in enumerate(Y)
}
x, y = X["train"], Y["train"]


def built(source, out, decode=None, **options):
    draft = Drafter(decode).draft(LongTail(source, tasks=3, **options))
    return build_stream(draft, Location.of(out), print, decode).manifest


def key(source):
    return Drafter().key(LongTail(source), quick=False)


def paths(root, split):
    return [root / split / NAMES[label] / f"{row:02d}.png" for row, label in enumerate(Y[split])]


def frame(root, split):
    table = {"id": range(len(Y[split])), "file": paths(root, split), "kind": NAMES[Y[split]]}
    return pd.DataFrame(table).sample(frac=1, random_state=0)


def whole_frame(root):
    return pd.concat([frame(root, split).assign(split=split) for split in Y]).drop(columns="id")


def floats(split):
    return torch.from_numpy(X[split]).permute(0, 3, 1, 2) / 255


def each(make):
    return lambda root: {split: make(root, split) for split in Y}


def numbered(make):
    return lambda root: {split: make(split) for split in Y} | {"class_names": NAMES}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for split in Y:
        for path, pixels in zip(paths(root, split), X[split], strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    return root


@pytest.fixture(scope="module")
def from_files(root, tmp_path_factory):
    return built(root, tmp_path_factory.mktemp("stream"))


FORMS = {
    "names": each(lambda root, s: (X[s], NAMES[Y[s]].tolist())),
    "numbers": numbered(lambda s: (X[s], Y[s])),
    "one-hot": numbered(lambda s: (X[s].transpose(0, 3, 1, 2), np.eye(3)[Y[s]])),
    "tensors": numbered(lambda s: (floats(s), torch.tensor(Y[s]))),
    "TensorDataset": numbered(lambda s: TensorDataset(floats(s), torch.tensor(Y[s]))),
    "PIL": each(lambda root, s: ([*map(Image.open, paths(root, s))], pd.Series(NAMES[Y[s]]))),
    "paths": each(lambda root, s: (paths(root, s), NAMES[Y[s]])),
    "rows": each(
        lambda root, s: [{"img": a, "label": b} for a, b in zip(X[s], NAMES[Y[s]], strict=True)]
    ),
    "as .npz": lambda root: (
        {f"x_{s}": X[s] for s in Y} | {f"y_{s}": Y[s] for s in Y} | {"class_names": NAMES}
    ),
    "ImageFolder": each(lambda root, s: datasets.ImageFolder(root / s)),
    "ToTensor": each(
        lambda root, s: Subset(
            datasets.ImageFolder(root / s, transforms.ToTensor()), range(len(Y[s]))
        )
    ),
    "frames": each(frame),
    "split column": whole_frame,
    "paths alone": lambda root: whole_frame(root)[["file"]],
    "frames of arrays": each(lambda root, s: pd.DataFrame({"x": [*X[s]], "y": NAMES[Y[s]]})),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_images_give_the_same_stream(form, root, from_files, tmp_path):
    manifest = built(FORMS[form](root), tmp_path)
    assert (manifest.fingerprint, manifest.classes) == (from_files.fingerprint, from_files.classes)
    assert manifest.pixel_range is None


def test_two_splits_may_be_a_pair_and_one_is_split_as_a_file_is(tmp_path):
    test = (X["test"], Y["test"])
    named = built({"train": (x, y), "test": test}, tmp_path / "a")
    assert built(((x, y), test), tmp_path / "b").fingerprint == named.fingerprint
    deep = x[..., 0] / 7
    np.savez(tmp_path / "deep.npz", x=deep, y=y)
    one, other = built((deep, y), tmp_path / "c"), built(tmp_path / "deep.npz", tmp_path / "d")
    assert one.fingerprint == other.fingerprint and one.pixel_range == [deep.min(), deep.max()]


def test_relative_paths_start_at_the_image_root(root, from_files, tmp_path):
    table = whole_frame(root)
    table["file"] = [str(path.relative_to(root)) for path in table["file"]]
    assert built(table, tmp_path, image_root=root).fingerprint == from_files.fingerprint
    with pytest.raises(BadInput, match="--image-root"):
        built(table, tmp_path)


def test_a_dataset_is_never_sent_to_other_processes(root, from_files, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "PARALLEL_ABOVE_BYTES", 0)
    decode = decoding.Decoder(lambda: pytest.fail("Ray was started"))
    assert built(FORMS["ToTensor"](root), tmp_path, decode).fingerprint == from_files.fingerprint


@seeded
@given(st.integers(0, x.size - 1), st.sampled_from(["pixel", "label"]), st.booleans())
def test_the_key_follows_the_content_through_a_change_in_place(place, what, as_dataset):
    images, labels = torch.tensor(x), torch.tensor(y)
    recipe = LongTail(TensorDataset(images, labels) if as_dataset else (images, labels))
    before, held = Drafter().key(recipe, False), {recipe: "found"}
    assert before == key(TensorDataset(images.clone(), labels) if as_dataset else (x, y))
    values = images.view(-1) if what == "pixel" else labels
    values[place % len(values)] += 1
    assert Drafter().key(recipe, False) != before and held[recipe] == "found"


def test_a_frames_key_follows_its_labels(root):
    table = whole_frame(root)
    before = key(table)
    assert key(table.copy()) == before
    table.iloc[0, 1] = "bee" if table.iloc[0, 1] != "bee" else "ant"
    assert key(table) != before


def test_a_recipe_can_be_compared_and_replaced(root):
    recipe, table = LongTail((x, y), ratio=0.5), whole_frame(root)
    assert recipe.source == LongTail((x, y)).source != LongTail((X["test"], y)).source
    assert recipe.source not in NAMED_SOURCES and built_stream(recipe) is None
    assert replace(LongTail("digits", ratio=0.5), source=(x, y)) == recipe
    assert LongTail(table) == LongTail(LongTail(table).source) != recipe
    assert [source_name(one) for one in (recipe, LongTail(table))] == ["arrays", "dataframe"]
    assert len(repr(recipe.source)) < 30


class Broken(TensorDataset):
    def __getitem__(self, row):
        return {}["gone"] if row == 4 else super().__getitem__(row)


BAD = {
    "Cannot read the data, an array": lambda root: x,
    "20 images and 19 labels": lambda root: (x, y[1:]),
    "not an image and its label": lambda root: (x.reshape(20, -1), y),
    "Row 0 of the data has no image": lambda root: (np.zeros((20, 9, 9, 9)), y),
    "row 1 of the data has no label": lambda root: (x, ["a", None, *"ab" * 9]),
    "three parts": lambda root: [(x, y)] * 3,
    "'query' is not train": lambda root: {"train": (x, y), "query": (x, y)},
    "no train split": lambda root: {"test": (x, y)},
    "Cannot read the train data": lambda root: {"train": str(root)},
    "nothing in the DataFrame": lambda root: frame(root, "train")[:0],
    "No column of the DataFrame": lambda root: pd.DataFrame({"label": y}),
    "could be in column kind or size": lambda root: frame(root, "train").assign(size=y),
    "could be file or mask": lambda root: frame(root, "train").assign(mask="a.png"),
    "in the same way": lambda root: {"train": (x, y), "test": frame(root, "test")},
    r"gone\.png \(the data, line 20\): no such": lambda root: (
        [*paths(root, "train"), root / "gone.png"],
        [*y, 0],
    ),
    "random transforms": lambda root: datasets.ImageFolder(
        root / "train", transforms.RandomRotation(90)
    ),
    "row 4 of the data: KeyError: 'gone'": lambda root: Broken(floats("train"), torch.tensor(y)),
    "a Dataset with a length": lambda root: DataLoader(TensorDataset(floats("train"))),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_data_is_refused_with_its_cause(message, root, tmp_path):
    with pytest.raises(BadInput, match=message):
        built(BAD[message](root), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_python_builds_what_the_command_does(tmp_path):
    said, source = [], Broken(floats("train"), torch.tensor(y))
    recipe = LongTail(source, skip_unreadable=True)
    stream = make_stream(recipe, tmp_path / "s", said.append, tasks=1)
    assert sum(stream.manifest.train_counts + stream.manifest.test_counts) == 19
    assert (tmp_path / "s/preview.png").exists() and "Fingerprint" in said[-1]
    with pytest.raises(BadInput, match="Drop --ratio"):
        make_stream(LongTail(tmp_path / "s", ratio=0.5), tmp_path / "t")
    with pytest.raises(BadInput, match="Did you mean 'tasks'"):
        make_stream("digits", tmp_path / "t", task=2)
