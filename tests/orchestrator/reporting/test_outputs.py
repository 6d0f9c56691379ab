import csv
import io
import shlex
import subprocess
import sys

import numpy as np
import pytest

from orchestrator.reporting.outputs import Report, write_outputs
from orchestrator.reporting.sheets import trials_csv
from orchestrator.reporting.terminal import closing_lines, make_console, ranking_table, seconds_left
from orchestrator.store.location import Location
from orchestrator.store.sweep_folder import DriverState
from tests.support.records import make_record, simulated, write_sweep

WHOLE = [[8], [9, 3], [2, 1, 9]]


def trial(correct, fault, **changes):
    return make_record(correct, split="validation", config={"fault": fault}, **changes)


@pytest.fixture
def part(tmp_path):
    """Failed, diverged, completed, cut off after one task, and never started."""
    trials = [
        trial(WHOLE[:1], "raise", status="failed", error="RuntimeError: =1+1 <b>broken</b>"),
        trial(WHOLE[:1], "nan", status="diverged"),
        trial(WHOLE, "=1+1"),
        trial(WHOLE[:1], "<script>", status="running"),
    ]
    return write_sweep(tmp_path, trials, searched=["fault"], waiting=[{"fault": "[/red]"}])


def shown(*arguments, **options):
    make_console(terminal := io.StringIO()).print(ranking_table(*arguments, **options))
    return terminal.getvalue()


def test_only_completed_trials_are_ranked_and_text_stays_text(part):
    rows = list(csv.DictReader(io.StringIO(trials_csv([part]))))
    assert [(row["rank"], row["status"], row["fault"], row["tasks_done"]) for row in rows] == [
        ("1", "completed", "'=1+1", "3"),
        ("", "failed", "raise", "1"),
        ("", "diverged", "nan", "1"),
        ("", "unfinished", "<script>", "1"),
        ("", "waiting", "[/red]", "0"),
    ]
    assert [row["final_accuracy"] for row in rows] == ["40.0"] + [""] * 4
    page = Report([part]).page()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>broken" not in page
    assert "Trial 3 of DELTA leads so far" in page and "unfinished or failed" in page


def test_time_left_follows_the_pace_and_what_trials_share(part):
    for row, steps in zip(part.trials[:4], (0, 0, 100, 25), strict=True):
        vars(row.record).update(steps=steps, planned_steps=100, train_seconds=steps)
    # A run takes 100 s. Left: the failed trial, 3/4 of one, a whole one, and then the final run.
    assert seconds_left([part], at_once=2) == pytest.approx(275 / 2 + 100)
    part.trials[3].record.shared_seconds = 20  # So the two that are yet to train save 10 s each.
    assert seconds_left([part], at_once=2) == pytest.approx(255 / 2 + 100)


def test_time_left_is_not_guessed_from_a_first_step(part):
    for row, steps in zip(part.trials[:4], (0, 0, 0, 1), strict=True):
        vars(row.record).update(steps=steps, planned_steps=100, train_seconds=3 * steps)
    assert seconds_left([part], at_once=2) is None


def test_status_and_a_launchs_outputs_load_nothing_heavy(part, tmp_path):
    for name in ("torch", "ray", "matplotlib", "pandas", "sklearn", "scipy"):
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('imported {name}')")
    script = """import runpy
from orchestrator import results
from orchestrator.reporting.outputs import Location, Part, write_outputs
write_outputs(Part.read(Location.of(".")), Location.of("."))
print(results.Results.open("."))
runpy.run_module("orchestrator.status", run_name="__main__")"""
    command = [sys.executable, "-c", script, tmp_path]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "unfinished and not running" in output and "[/red]" in output
    assert "1 failed, 1 diverged, 1 completed, 1 unfinished, 1 waiting" in output
    assert "trial 1 failed: RuntimeError: =1+1 <b>broken</b>" in output and "log.txt" in output


def test_a_large_sweep_shows_its_best_and_unfinished_rows(tmp_path):
    trials = [trial([[1], [1, 1], [n // 10, n % 10, 0]], n) for n in range(40)]
    trials += [trial(WHOLE[:1], n, status="failed", error="E") for n in range(40, 55)]
    trials.append(trial(WHOLE[:1], "last", status="running"))
    part = write_sweep(tmp_path, trials, searched=["fault"])
    best, running = trials[39].id, trials[-1].id
    text = shown(part)
    assert sum(one.id in text for one in trials) == 20 and "36 more rows" in text
    assert best in text and trials[40].id in text and trials[0].id not in text
    live = shown(part, DriverState(token="", active=[running]), limit=3)
    assert live.index(best) < live.index(running)
    assert all(one.id in shown(part, limit=None) for one in (trials[0], trials[-1]))
    assert "5 more runs have errors; the report lists them." in closing_lines([part])


def test_the_page_opens_with_the_winner_on_validation_and_its_command(tmp_path):
    def run(skill, lr, **changes):
        return simulated(np.random.default_rng(0), skill, config={"lr": lr}, **changes)

    out = tmp_path / "a b; c"
    trials = [run(0.2, 0.1, split="validation"), run(0.8, 0.2, split="validation")]
    finals = [run(0.3, 0.2, seed=7), run(0.9, 0.1, seed=7)]  # The runner-up does better on test.
    part = write_sweep(out, trials, finals, searched=["lr"], command="tune <mine>")
    Location.of(out / "streams/key/manifest.json").write_json(
        {"fingerprint": finals[0].fingerprint}
    )
    write_outputs([part], Location.of(out))
    top = (out / "report.html").read_text().partition("<table")[0]
    assert "Trial 2 of DELTA won: lr=0.2" in top and "clearly behind" in top
    assert "tune &lt;mine&gt;" in top and "has the best" not in top
    words = shlex.split(Report([part]).searches[0].answer.command)
    options = dict(zip(words[3::2], words[4::2], strict=True))
    assert options["--config"] == str(out / "final" / finals[0].id)
    assert (options["--stream"], options["--seed"]) == (str(out / "streams/key"), "7")
    assert not any("Best final" in line for line in closing_lines([part]))
    row = next(csv.DictReader((out / "final.csv").open()))
    assert (row["ratio"], row["tasks"], row["lr"], row["memory"]) == ("0.01", "3", "0.2", "none")
    assert row["tail_accuracy"] == row["tail_mean"] != ""
