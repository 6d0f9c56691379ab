"""The files beside this one were written by commit d59e072. They must open for good."""

import csv
import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest
from PIL import Image

from algos import METHODS
from algos.config import OnlineConfig
from orchestrator.runs.predictor import Predictor
from orchestrator.runs.settings import first_defaults, make_config
from orchestrator.runs.spec import RunSpec
from orchestrator.store.defaults import changes
from orchestrator.store.location import Location
from orchestrator.store.record import read_record
from orchestrator.streams.stream import Stream
from tests.support.commands import Command

HERE = Path(__file__).parent
FIRST = json.loads((HERE / "defaults.json").read_text())
FINAL = "sweep/final/2d3b1affc527"


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(HERE, tmp_path / "files")


@pytest.fixture(scope="module")
def stream():
    return Stream.open(Location.of(HERE / "stream"))


def identify(method, settings, stream):
    config, manifest = make_config(method, settings), stream.manifest
    return RunSpec(method=method, config=config, seed=0, stream=manifest, split="test", code={}).id


def as_sets(record, method):
    """What a user passes to get a record's settings."""
    today, then = asdict(method.Config()), first_defaults(method) | record["config"]
    return [f"--set={name}={value}" for name, value in then.items() if value != today[name]]


def test_the_stream_is_whole(stream):
    stream.verify()
    sizes = [
        sum(len(shard.images) for shard in stream.shards(split))
        for split in ("train", "validation", "test")
    ]
    assert sizes == [47, 52, 176]


@pytest.mark.parametrize("name", FIRST)
def test_an_id_still_means_the_settings_that_it_meant(name, stream):
    method, then = METHODS[name], FIRST[name]
    assert then["config"].items() <= first_defaults(method).items()
    assert identify(method, first_defaults(method), stream) == then["id"]
    assert (identify(method, {}, stream) == then["id"]) == (not changes(name))


@pytest.mark.parametrize("name", FIRST)
def test_reports_know_every_changed_default(name):
    first, today = first_defaults(METHODS[name]), asdict(METHODS[name].Config())
    changed = {
        field: (first[field], today[field]) for field in today if first[field] != today[field]
    }
    assert {field: pair for field, pair in changes(name).items() if pair[0] != pair[1]} == changed


def test_a_users_config_inherits_first_defaults_unless_it_sets_its_own():
    @dataclass(frozen=True, kw_only=True)
    class Settings(OnlineConfig):
        replay_size: int = 7

    first = first_defaults(type("Mine", (METHODS["er"],), {"Config": Settings}))
    assert (first["backbone"], first["replay_size"]) == ("resnet32", 7)


def test_an_old_run_is_labelled_by_what_sets_it_apart_today():
    record, today = read_record(Location.of(HERE / FINAL / "record.json")), METHODS["delta"].Config
    then = first_defaults(METHODS["delta"]) | record.config
    assert asdict(today(**record.chosen)) == then and record.config["backbone"] == "resnet32"


def test_the_finished_model_gives_the_predictions_that_it_gave(stream, tmp_path):
    predictor, right = Predictor(HERE / "sweep", "cpu"), 0
    for task, shard in enumerate(stream.shards("test")):
        paths = [tmp_path / f"{task}-{row}.png" for row in range(len(shard.labels))]
        for path, pixels in zip(paths, shard.images, strict=True):
            Image.fromarray(pixels).save(path)
        names = [stream.manifest.classes[label] for label in shard.labels]
        right += sum(map(str.__eq__, predictor(paths), names))
    assert 100 * right / 176 == predictor.record.final_accuracy == 31.25


def test_the_sweep_is_reported_and_relaunched_without_training(files):
    before = (files / FINAL / "record.json").read_bytes()
    assert "32.69" in Command(files, "status", "sweep").finish()
    Command(files, "report", "sweep").finish()
    assert "31.25" in (files / "report" / "report.html").read_text()
    settings = as_sets(json.loads(before), METHODS["delta"])
    arguments = ["--space=space.py", "--data=stream", "--out=sweep", "--accept-changed-code"]
    assert "2 of 2 trials are finished" in Command(files, "tune", *arguments, *settings).finish()
    with (files / "sweep" / "trials.csv").open(encoding="utf-8-sig") as table:
        assert {row["id"] for row in csv.DictReader(table)} == {"6ce1181e3031", "4e5c993049ea"}
    assert (files / FINAL / "record.json").read_bytes() == before


@pytest.mark.parametrize("run", ["stopped-tae", "stopped-delta"])
def test_a_run_stopped_in_mid_task_goes_on_from_its_step(run, files):
    before = json.loads((files / run / "record.json").read_text())
    arguments = [f"--config={run}", f"--out={run}", "--stream=stream", "--code=thin.py"]
    output = Command(files, "run", *arguments, "--accept-changed-code").finish()
    after = json.loads((files / run / "record.json").read_text())
    assert f"Resumed at step {before['steps']}, after 1 tasks" in output
    assert (after["id"], after["status"]) == (before["id"], "completed")
    assert after["steps"] == before["planned_steps"]
    assert after["accuracies"][:1] == before["accuracies"]
