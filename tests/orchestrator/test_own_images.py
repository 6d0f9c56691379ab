"""The commands of docs/own-images.md, as they are printed there."""

import json
import re
import shlex

import numpy as np
from PIL import Image

from tests.support.commands import ROOT, Command, records
from tests.support.in_process import output_of

CLASSES = {
    "apple pie": (14, (200, 40, 40)),
    "<b>$x$": (8, (40, 200, 40)),
    "寿司": (6, (40, 40, 200)),
}
CLASSES |= {"crème": (5, (200, 200, 40))}


def test_from_a_folder_of_photos_to_predictions(tmp_path):
    draws = np.random.RandomState(0)
    for name, (count, colour) in CLASSES.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(count):
            noise = draws.randint(-40, 40, (*draws.randint(65, 72, 2), 3))
            Image.fromarray((colour + noise).astype(np.uint8)).save(
                tmp_path / f"photos/{name}/{number}.JPG"
            )
    (tmp_path / "new-photos").symlink_to(tmp_path / "photos/apple pie")
    page = (ROOT / "docs/own-images.md").read_text().split("```bash")[1].split("```")[0]
    outputs = {}
    for line in re.findall(r"^python -m orchestrator\.(.*)", page, re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        if name == "tune":
            shorter = ["--samples=1", "--set=first_epochs=1", "--set=epochs=1"]
            outputs[name] = Command(tmp_path, name, *arguments, *shorter).finish()
        else:
            outputs[name] = output_of(name, *arguments, folder=tmp_path)

    assert list(outputs) == ["build", "tune", "report", "predict"]
    assert "apple pie (12)" in outputs["build"] and "no test split" in outputs["build"]
    assert Image.open(tmp_path / "streams/photos/preview.png").width > 1000
    assert json.loads((tmp_path / "streams/photos/manifest.json").read_text())["image_size"] > 64
    (final,) = records(tmp_path / "runs/tae-photos-quick", "final").values()
    assert final["config"]["backbone"] == "resnet18"
    shares = np.divide(final["class_correct"][-1], final["stream"]["test_counts"])
    assert final["mean_class_accuracy"] == 100 * shares.mean()
    assert "Mean per class" in (tmp_path / "report/results.md").read_text()
    named = [line.split("\t")[1] for line in outputs["predict"].splitlines() if "\t" in line]
    assert len(named) == 14 and set(named) <= set(CLASSES)


def test_names_are_the_same_in_an_ascii_locale(tmp_path):
    for shade, name in enumerate(("寿司", "拉面")):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(5):
            image = Image.new("RGB", (16, 16), (100 * shade, 20 * number, 0))
            image.save(tmp_path / f"photos/{name}/{number}.png")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = Command(tmp_path, "build", "--data=photos", "--tasks=1", "--out=s", env=env).finish()
    assert "寿司 (4)" in output and "拉面 (4)" in output
