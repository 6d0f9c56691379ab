import json
from collections import Counter

import pytest
from PIL import Image

from algos import METHODS
from orchestrator.errors import BadInput
from orchestrator.runs.predictor import Predictor, image_files
from tests.support.commands import Command
from tests.support.runs import finish, start

SETTINGS = {
    "delta": {
        "readout": "lda",
        "memory_size": 100,
        "batch_size": 64,
        "test_flip": True,
        "augment": False,
    },
    "tae": {"first_epochs": 1, "epochs": 1, "lr": 0.02, "readout": "class_mean"},
}


@pytest.fixture(scope="module")
def images(digits, tmp_path_factory):
    """The test split as greyscale files, each in the folder of its label."""
    folder = tmp_path_factory.mktemp("images")
    for shard in digits.shards("test"):
        for row, (pixels, label) in enumerate(zip(shard.images, shard.labels, strict=True)):
            (folder / str(label)).mkdir(exist_ok=True)
            Image.fromarray(pixels[..., 0]).save(folder / f"{label}/{row}.PNG")
    for junk in ("._1.png", "notes.txt"):
        (folder / junk).touch()
    return folder


@pytest.fixture(scope="module", params=SETTINGS)
def run(request, digits, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("run"), SETTINGS[request.param] | {"precision": "fp32"}
    finish(start(digits, out, METHODS[request.param], settings=settings))
    return out


def test_predictions_are_those_of_the_evaluation(run, images, digits):
    files, classes = image_files(images), digits.manifest.classes
    names = Predictor(run)(files)
    pairs = Counter(
        (int(file.parent.name), classes.index(name))
        for file, name in zip(files, names, strict=True)
    )
    cells = json.loads((run / "confusion.json").read_text())["cells"]
    assert pairs == {(true, predicted): count for true, predicted, count in cells}
    assert len(set(names)) > 1


def test_every_unreadable_file_is_named(run, images):
    with pytest.raises(BadInput, match=r"(?s)notes\.txt.*missing\.png: No such file"):
        Predictor(run)([images / "notes.txt", image_files(images)[0], images / "missing.png"])


def test_a_run_without_a_model_is_refused(digits, tmp_path):
    start(digits, tmp_path / "unfinished").advance()
    finish(start(digits, tmp_path / "trial", split="validation"))
    for name, message in {
        "unfinished": "is running",
        "trial": "keeps no model",
        "": "not a run",
    }.items():
        with pytest.raises(BadInput, match=message):
            Predictor(tmp_path / name)


@pytest.mark.parametrize("run", ["delta"], indirect=True)
def test_the_command_takes_an_image_of_any_size(run, images, tmp_path):
    file = image_files(images)[0]
    Image.open(file).resize((50, 40)).save(tmp_path / "a b.jpg")
    names = Predictor(run)([file, tmp_path / "a b.jpg"])
    output = Command(tmp_path, "predict", "--run", run, file, "a b.jpg").finish()
    assert output == f"{file}\t{names[0]}\na b.jpg\t{names[1]}\n"
