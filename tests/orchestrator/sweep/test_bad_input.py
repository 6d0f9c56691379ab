"""Everything here is refused before Ray starts."""

import os
import sys

import pytest

from orchestrator import tune as command
from orchestrator.errors import BadInput
from orchestrator.runs.pretrained import Pretrained
from orchestrator.search.space_file import SHIPPED
from tests.support.commands import Command

HEAD = "from ray import tune\nfrom orchestrator import *\n"


def space(arguments="", method="tae", stream="'digits', tasks=5"):
    return f"{HEAD}space = Space(method={method!r}, stream=LongTail({stream}), {arguments})"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    def run(text, *arguments):
        (tmp_path / "s.py").write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setattr(sys, "argv", ["tune", "--space", "s.py", *arguments])
        return command.main(stop=None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("os.environ", os.environ.copy())
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    return run


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (space(method="tea"), [], "Did you mean 'tae'"),
        (space("params={'gama2': tune.uniform(0, 1)}"), [], "Did you mean 'gamma2'"),
        (space(), ["--set", "epoch=3"], "Did you mean 'epochs'"),
        (space("seeds=3"), [], "seeds must be a list"),
        (space("seeds_for_best=2"), [], "needs two or more seeds"),
        (space("names={'tea': 'TaE'}"), [], "Did you mean 'tae'"),
        (space("prune=Asha(within='pairing')"), [], "Unknown tae setting 'pairing'"),
        (space("metric='forgetting', tune_tasks=1"), [], "needs two tasks or more"),
        (space(), ["--reuse", "nowhere"], "nowhere is neither"),
        (space("sample=3"), [], "line 3.*Did you mean 'samples'"),
        (space(stream="'digits', task=3"), [], "line 3.*Did you mean 'tasks'"),
        (space("params={'p': tune.uniform(0.5, 1.0001)}"), [], "at most 1, not 1.0001"),
        (space("params={'p': tune.choice([0.1, 30])}"), ["--samples", "1"], "at most 1, not 30"),
        (space("params={'epochs': tune.uniform(1, 9)}"), ["--quick"], "use tune.randint"),
        (space("params={'lr': tune.uniform(1, 0.1)}"), [], "empty"),
        (space("params={'lr': tune.randn()}"), [], "bounds"),
        (space("params={'lr': tune.sample_from(lambda _: 1)}"), [], "cannot be checked"),
        (space("params={'p': [0.1, 0.2]}"), [], "tune.choice"),
        (space("params={'lr': tune.uniform(0, 1)}, search='grid'"), [], "list of values for lr"),
        (space("params={'p': tune.grid_search([1])}, search='tpe'"), [], "TPE cannot"),
        (
            space("params={n: tune.grid_search([*range(1, 999)]) for n in ('lr', 'epochs')}"),
            [],
            "10,000",
        ),
        (space("tune_tasks=6"), [], "only 5 tasks"),
        (space("final=Final(seeds=3)"), [], "seeds must be a list"),
        (space("final=Final(best=None), prune=Asha()"), [], "searches nothing"),
        (space("variants=[{'pp': 1}]"), [], "Did you mean 'p'"),
        (space("variants=[{'p': 1}], params={'p': tune.choice([1])}"), [], "both searched and"),
        (space("search='tpe', prune=Asha(wait=True)"), [], "cannot wait"),
        (space("prune=Asha(first_rung=1)"), [], "first_rung must be"),
        (space("metric='accuracy'"), [], "Unknown metric 'accuracy'.*mean_class_accuracy"),
        (space("stall_seconds=1"), [], "stall_seconds must be at least 10"),
        (space("callbacks=[print]"), [], "Callback"),
        (space(stream="'digits', tasks=11"), [], "more tasks"),
        (space(stream="'digits', tasks=11"), ["--quick"], "more tasks"),
        (space(stream="'cifar100', tasks=20"), ["--data", "digits"], "more tasks"),
        (space(), ["--data", "digit"], "names digits"),
        (space(), ["--samples", "0"], "samples must be"),
        (space(), ["--gpus-per-trial", "1.5"], "one GPU at most"),
        (space(), ["--cpus-per-trial", "9999"], "needs 9999 CPU cores"),
        (space(), ["--address", "ray://127.0.0.1:1"], "ray job submit"),
        (space(), ["--out", "runtime_resources/working_dir_files/job"], "Ray deletes"),
        (space(), ["--space", "tea"], "Did you mean 'tae'"),
        (space(), ["--space", "spaces/tae.py"], "no file spaces/tae.py"),
        (HEAD + "1 / 0", [], "line 3: ZeroDivisionError"),
        (HEAD + "raise SystemExit(0)", [], "line 3: SystemExit"),
        ("space = (", [], "SyntaxError"),
        ("", [], "must define space"),
    ],
)
def test_refusals(launch, tmp_path, text, arguments, message):
    with pytest.raises(BadInput, match=message):
        launch(text, *arguments)
    assert not (tmp_path / "runs").exists()


def test_a_users_report_is_not_overwritten(launch, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(BadInput, match="not a sweep"):
        launch(space(), "--out", ".")


def test_a_dry_run_counts_steps_and_writes_nothing(launch, tmp_path, capfd):
    text = space("params={'batch_size': tune.grid_search([100, 10])}", "delta", "'digits', tasks=2")
    windows_saved = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    assert launch(windows_saved, "--dry-run") == 0
    output = capfd.readouterr().out
    # Two tasks of five classes with 130 − 13 images each: 2 × (6 + 59) steps, and a final run's 14.
    assert "Steps: 144 in all" in output and "10 classes in 2 tasks" in output
    assert "No GPU was found" in output
    assert [file.name for file in tmp_path.iterdir()] == ["s.py"]


def test_quick_fits_a_space_to_smaller_data(launch, capfd):
    launch("", "--space", "delta", "--data", "digits", "--quick", "--dry-run")
    output = capfd.readouterr().out
    assert "runs/delta-digits-quick" in output and "10 classes in 5 tasks" in output


@pytest.mark.parametrize("name", [file.stem for file in SHIPPED.rglob("[!_]*.py")])
def test_every_shipped_space_passes_its_checks(launch, capfd, monkeypatch, name):
    monkeypatch.setattr(Pretrained, "weights", lambda _: pytest.fail("It needs a cached model"))
    frozen = name in ("simplecil", "ranpac", "air", "compare_frozen")
    no_download = ["--set=backbone=resnet32", "--set=input_size=16"] * frozen
    assert (
        launch("", "--space", name, "--data", "digits", "--quick", "--dry-run", *no_download) == 0
    )
    assert "Steps: " in capfd.readouterr().out


def test_a_built_stream_cannot_be_cut_again(launch, digits):
    with pytest.raises(BadInput, match="needs 5 cuts"):
        launch("", "--space", "delta_table2", "--data", str(digits.location))


def test_a_refusal_is_one_line_and_status_two(tmp_path):
    output = Command(tmp_path, "tune", "--space", "tae", "--set", "p=30").finish(2)
    assert output == "error: p must be above 0 and at most 1, not 30.0.\n"
