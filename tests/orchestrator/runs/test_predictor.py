import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from algos import METHODS
from algos.parts.backbones import BACKBONES
from orchestrator.errors import BadInput
from orchestrator.runs.predictor import Predictor, image_files
from orchestrator.runs.run import Run, RunOptions
from orchestrator.runs.spec import RunSpec
from orchestrator.store.location import Location
from orchestrator.store.metrics import measure
from orchestrator.store.sweep_folder import Summary, list_parts
from orchestrator.streams.stream import RunData
from tests.support.in_process import output_of
from tests.support.properties import seeded
from tests.support.runs import finish, start
from tests.support.toy import Toy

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
WITHOUT_OUR_CODE = """
import sys, numpy, onnxruntime
sys.modules["algos"] = sys.modules["orchestrator"] = None
session = onnxruntime.InferenceSession("model.onnx")
numpy.save("scores.npy", session.run(None, {"images": numpy.load("images.npy")})[0])
"""


def small(image_size):
    layers = nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers)


@pytest.fixture(scope="module", autouse=True)
def _small_backbone():
    """In a built-in one's place, so that no run needs code of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKBONES, "resnet32", small)
        patch.setattr("orchestrator.runs.own.users_hashes", lambda *given: {})
        yield


@pytest.fixture(scope="module")
def images(digits, tmp_path_factory):
    """The test split as greyscale files, each in the folder of its class."""
    folder = tmp_path_factory.mktemp("images")
    for shard in digits.shards("test"):
        for row, (pixels, label) in enumerate(zip(shard.images, shard.labels, strict=True)):
            (home := folder / digits.manifest.classes[label]).mkdir(exist_ok=True)
            Image.fromarray(pixels[..., 0]).save(home / f"{row:03d}.PNG")
    for junk in ("._1.png", "notes.txt"):
        (folder / junk).touch()
    return folder


@pytest.fixture(scope="module")
def runs(digits, tmp_path_factory):
    out, shared = tmp_path_factory.mktemp("runs"), {"precision": "fp32", "backbone": "resnet32"}
    for name, settings in SETTINGS.items():
        finish(start(digits, out / name, METHODS[name], settings=settings | shared))
    return out


@pytest.fixture(params=SETTINGS)
def run(request, runs):
    return runs / request.param


@pytest.fixture(scope="module")
def model(runs):
    return Predictor(runs / "delta")


@pytest.fixture(scope="module")
def pixels(digits):
    return np.concatenate([shard.images for shard in digits.shards("test")])[::3]


def test_predictions_are_those_of_the_evaluation(run, images, digits):
    files, classes = image_files(images), digits.manifest.classes
    names = Predictor(run)(files)
    pairs = Counter(
        (classes.index(file.parent.name), classes.index(name))
        for file, name in zip(files, names, strict=True)
    )
    cells = json.loads((run / "confusion.json").read_text())["cells"]
    assert pairs == {(true, predicted): count for true, predicted, count in cells}
    assert len(set(names)) > 1


def test_every_unreadable_file_is_named(model, images):
    with pytest.raises(BadInput, match=r"(?s)notes\.txt.*missing\.png: No such file"):
        model([images / "notes.txt", image_files(images)[0], images / "missing.png"])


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


FORMS = {
    "channels first": lambda pixels: pixels.transpose(0, 3, 1, 2),
    "grey": lambda pixels: pixels[..., 0],
    "whole numbers": lambda pixels: pixels.astype(int),
    "floats to 255": lambda pixels: pixels.astype(float),
    "floats to 1": lambda pixels: torch.tensor(pixels).permute(0, 3, 1, 2) / 255,
    "tensors": lambda pixels: [*torch.tensor(pixels).permute(0, 3, 1, 2) / 255],
    "PIL": lambda pixels: (Image.fromarray(one).convert("L") for one in pixels),
    "opaque": lambda pixels: np.pad(pixels, [(0, 0)] * 3 + [(0, 1)], constant_values=255),
}


@seeded
@given(st.sampled_from(list(FORMS)), st.sampled_from([1, 2, 4, 129]))
def test_every_form_of_the_same_images_scores_alike(model, pixels, form, count):
    some = pixels[:count]
    assert np.array_equal(model.scores(FORMS[form](some)), model.scores(some))


def test_one_image_or_none_gives_an_entry_for_each(model, images):
    file = image_files(images)[0]
    array = np.asarray(Image.open(file).convert("RGB"))
    for one in (
        str(file),
        file,
        Image.open(file),
        array,
        array[..., 0],
        torch.tensor(array).movedim(2, 0),
    ):
        assert np.array_equal(model.scores(one), model.scores([file]))
    assert model(str(file)) == model([file]) and model([]) == []
    assert model.scores([]).shape == (0, 10)


def test_scores_are_the_read_out_of_the_features(run, pixels):
    model = Predictor(run)
    scores, features = model.scores(pixels), torch.from_numpy(model.features(pixels))
    np.testing.assert_allclose(model.engine.learner.readout(features), scores, atol=1e-4)
    assert model(pixels) == [model.classes[label] for label in scores.argmax(1)]
    shares = model.probabilities(pixels)
    np.testing.assert_allclose(shares.sum(1), 1, rtol=1e-5)
    # A plain softmax of ten cosines could not pass e² / (e² + 9).
    assert shares.max() > 0.46


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((3, 16, 16)), "one colour image or three grey ones"),
        (np.zeros(5), r"N×H×W.*shape \(5,\)"),
        (np.full((2, 16, 16, 3), -1.0), "image 1: its values run from -1"),
        (np.full((16, 16), np.nan), "image 0: its values run from nan"),
        ([np.zeros((9, 9)), None], "image 1: .*NoneType"),
        (7, "not an object of the type int"),
    ],
)
def test_what_is_no_image_is_refused(model, images, message):
    with pytest.raises(BadInput, match=message):
        model(images)


def test_a_comparisons_model_is_chosen_by_method_and_seed(runs, tmp_path):
    out = Location.of(tmp_path)
    list_parts(out, list(SETTINGS))
    for name in SETTINGS:
        for seed in (3, 4):
            file = shutil.copytree(runs / name, tmp_path / f"final/{name}{seed}") / "record.json"
            file.write_text(json.dumps(json.loads(file.read_text()) | {"seed": seed}))
        empty = dict.fromkeys(("stream", "searched", "code"), []) | {"space": {}, "fixed": {}}  # noqa: RUF024
        counts, finals = {"planned": 0, "planned_finals": 2}, {f"{name}3": {}, f"{name}4": {}}
        Summary(
            name="",
            method=name,
            part=name,
            metric="",
            quick=False,
            finals=finals,
            **counts,
            **empty,
        ).write(out)
    for choice, found in [
        ({"method": "TaE", "seed": 4}, ("tae", 4)),
        ({"method": "delta"}, ("delta", 3)),
    ]:
        record = Predictor(tmp_path, **choice).record
        assert (record.method, record.seed) == found
    for message, (folder, choice) in {
        "compares several methods.*delta, tae": (tmp_path, {}),
        "Unknown method 'er'": (tmp_path, {"method": "er"}),
        "seed 0, only with 3, 4": (tmp_path, {"method": "tae", "seed": 0}),
        "run of tae, not of delta": (runs / "tae", {"method": "delta"}),
    }.items():
        with pytest.raises(BadInput, match=message):
            Predictor(folder, **choice)


def test_a_model_from_part_of_a_stream_knows_only_its_classes(digits, pixels, tmp_path):
    spec = RunSpec(
        method=Toy,
        config=Toy.Config(),
        seed=0,
        stream=digits.manifest,
        split="test",
        code={},
        task_limit=2,
    )
    options = RunOptions(device="cpu", save_seconds=60)
    finish(Run(spec, RunData.scored_on("test", digits.shards), Location.of(tmp_path), options))
    model = Predictor(tmp_path, code=Toy, task=2)
    assert model.classes == digits.manifest.classes[:4]
    assert model.evaluate("digits").accuracy == model.record.final_accuracy
    with pytest.raises(BadInput, match=r"features\(images\)"):
        model.features(pixels)
    with pytest.raises(BadInput, match="did not keep its model after task 1"):
        Predictor(tmp_path, code=Toy, task=1)


def test_the_command_takes_an_image_of_any_size(model, runs, images, tmp_path):
    files = [image_files(images)[0], tmp_path / "a b.jpg"]
    Image.open(files[0]).resize((50, 40)).save(files[1])
    names, arguments = model(files), ("--run", runs / "delta", *files)
    assert output_of("predict", *arguments) == f"{files[0]}\t{names[0]}\n{files[1]}\t{names[1]}\n"
    lines = output_of("predict", *arguments, "--top", 99, "--temperature", 50).splitlines()
    _, *cells = lines[1].split("\t")
    shares = dict(zip(model.classes, model.probabilities(files, 50)[1], strict=True))
    assert cells[::2] == sorted(shares, key=shares.get, reverse=True) and cells[0] == names[1]
    assert cells[1::2] == [f"{shares[name]:.4f}" for name in cells[::2]]


def test_any_form_of_the_runs_test_set_gives_the_runs_scores(model, digits, images, tmp_path):
    files = image_files(images)
    labels = [file.parent.name for file in files]
    arrays = np.stack([np.asarray(Image.open(file)) for file in files])
    for split in ("all/train", "all/test", "alone/test"):
        (tmp_path / split).parent.mkdir(exist_ok=True)
        (tmp_path / split).symlink_to(images)
    listed = [f"test/{label}/{file.name}" for file, label in zip(files, labels, strict=True)]
    table = pd.DataFrame({"file": listed, "label": labels})
    table.to_csv(tmp_path / "all/test.csv", index=False)
    np.savez(tmp_path / "test.npz", x=arrays, y=labels)
    for source in (
        "digits",
        digits.location.path,
        *(tmp_path / name for name in ("all/test", "alone", "all/test.csv", "test.npz")),
        {"train": (arrays[:9], labels[:9]), "test": (arrays, labels)},
        table.assign(file=[tmp_path / "all" / name for name in listed]),
    ):
        result = model.evaluate(source)
        assert result.accuracy == model.record.final_accuracy
        assert result.tail_accuracy == measure(model.record, "tail_accuracy")


def test_classes_are_matched_by_name(model, runs, images, tmp_path):
    for name, digit in {"7": "7", "3": "3", "cat": "1"}.items():
        shutil.copytree(images / digit, tmp_path / name)
    right = sum(model(image_files(images / name)).count(name) for name in "37")
    (tmp_path / "3/broken.png").touch()
    with pytest.raises(BadInput, match=r"(?s)broken\.png.*--skip-unreadable"):
        model.evaluate(tmp_path)
    result = model.evaluate(tmp_path, skip_unreadable=True)
    assert (result.images, result.unknown) == ({"3": 44, "7": 44}, {"cat": 44})
    assert result.accuracy == 100 * right / 88
    options = ("--data", tmp_path, "--skip-unreadable", "--per-class")
    output = output_of("evaluate", "--run", runs / "delta", *options)
    assert (
        f"{result.accuracy:.2f}% on 88 images" in output and "unknown to the model: cat" in output
    )
    assert f"7\t{result.per_class['7']:.2f}\t44" in output
    with pytest.raises(BadInput, match=r"none matches\. The data has a, b"):
        model.evaluate((np.zeros((2, 8, 8)), ["a", "b"]))


def test_a_number_names_its_class_with_any_zeros_unless_both_spellings_are_there(
    model, images, tmp_path
):
    for name in ("007", "3"):
        shutil.copytree(images / name[-1], tmp_path / name)
    assert model.evaluate(tmp_path).images == {"3": 44, "7": 44}
    shutil.copytree(images / "7", tmp_path / "7")
    assert model.evaluate(tmp_path).unknown == {"007": 44}


@pytest.mark.parametrize("folder", ["7", "photos/7", "test/7"])
def test_a_lone_folder_is_scored_if_the_model_knows_its_name(model, images, tmp_path, folder):
    lone = shutil.copytree(images / "7", tmp_path / folder)
    result = model.evaluate(tmp_path)
    assert result.per_class == {"7": 100 * model(image_files(lone)).count("7") / 44}
    lone.rename(lone.with_name("seven"))
    with pytest.raises(BadInput, match="seven"):
        model.evaluate(tmp_path)


def test_a_pt2_file_scores_any_number_of_images_and_holds_no_more(runs, pixels, tmp_path):
    output_of("export", "--run", runs / "tae", "--out", tmp_path / "model.pt2")
    model, program = Predictor(runs / "tae"), torch.export.load(tmp_path / "model.pt2")
    for count in (1, 37):
        with torch.no_grad():  # torch 2.9 loads every weight as trainable.
            scores = program.module()(torch.tensor(pixels[:count]).permute(0, 3, 1, 2))
        np.testing.assert_allclose(scores, model.scores(pixels[:count]), atol=1e-4)
    assert json.loads((tmp_path / "model.pt2.json").read_text())["classes"] == model.classes
    held = [*(program.state_dict | program.constants).values()]
    assert held and all(tensor.dtype != torch.uint8 for tensor in held)


def test_an_onnx_file_runs_without_our_code(model, pixels, tmp_path):
    pytest.importorskip("onnxscript")
    model.export(tmp_path / "model.onnx")
    np.save(tmp_path / "images.npy", pixels.transpose(0, 3, 1, 2))
    subprocess.run([sys.executable, "-c", WITHOUT_OUR_CODE], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), model.scores(pixels), atol=0.01)


@pytest.mark.parametrize(
    ("change", "name", "message"),
    [
        (lambda scores: scores + torch.rand_like(scores), "m.pt2", "does not give its own scores"),
        (lambda scores: scores if scores.sum() > 0 else -scores, "m.pt2", "cannot be exported"),
        (lambda scores: scores, "m.pt", r"must end in \.pt2 or \.onnx"),
    ],
)
def test_a_file_that_would_be_wrong_is_not_written(digits, tmp_path, change, name, message):
    class Odd(Toy):
        def forward(self, images):
            return change(super().forward(images))

    finish(start(digits, tmp_path / "run", Odd))
    with pytest.raises(BadInput, match=message):
        Predictor(tmp_path / "run", code=Odd).export(tmp_path / name)
    assert [one.name for one in tmp_path.iterdir()] == ["run"]
