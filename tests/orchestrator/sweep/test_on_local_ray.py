"""The command, on the Ray that it starts for itself."""

import csv
import ipaddress
import itertools
import os
import signal
import struct
import subprocess
import sys
import zipfile

import psutil
import pytest
from tensorboardX.proto.event_pb2 import Event

from orchestrator.search.space_file import load_space_file
from tests.support.commands import (
    ROOT,
    Command,
    kill,
    records,
    spied_steps,
    wait_until,
    write_space,
)
from tests.support.sweeps import finish, only, open_sweep


def gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))


def test_the_demo_from_a_wheel_is_private_quiet_and_learns(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site-packages")
    # The home keeps the file that stops an API server from calling out, should one ever start.
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    env = {
        "HOME": str(home),
        "PYTHONPATH": str(tmp_path / "site-packages"),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    }
    arguments = ["--space", "tae", "--data", "digits", "--quick", "--samples", 2]
    arguments += ["--set", "first_epochs=4", "--set", "epochs=2", "--set", "input_size=8"]
    command = Command(tmp_path, "tune", *arguments, env=env)

    command.wait_for(lambda: "task 2 of 5" in command.output)
    tree, listeners, lines = command.tree(), set(), []
    for process in tree:
        try:
            lines.append(" ".join(process.cmdline()))
            listeners |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
        except psutil.NoSuchProcess:
            pass
    assert any("raylet" in line for line in lines)
    assert not any("dashboard.py" in line for line in lines)
    addresses = [ipaddress.ip_address(ip) for ip in listeners]
    assert addresses and all(
        (getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in addresses
    )

    output, out = command.finish(), tmp_path / "runs/tae-digits-quick"
    wait_until(lambda: gone(tree))
    assert not [file for file in home.rglob("*ray*") if file.name != "ray_bootstrap_config.yaml"]
    assert "No GPU was found" in output and "QUICK run" in output
    assert not any(noise in output for noise in ("INFO", "WARNING", "pid=", "\x1b", "Traceback"))

    trials, (final,) = records(out), records(out, "final").values()
    best, pruned = sorted(trials.values(), key=lambda record: record["status"])
    assert (best["status"], pruned["status"]) == ("completed", "pruned")
    assert best["accuracies"][1] >= pruned["accuracies"][-1]
    assert [record["split"] for record in (*trials.values(), final)] == ["validation"] * 2 + [
        "test"
    ]
    assert final["config"] == best["config"] and final["quick"] and final["threads"] == 1
    assert final["incremental_accuracy"] > 35  # Chance is 23.
    rows = list(csv.DictReader((out / "trials.csv").open()))
    assert (rows[0]["id"], rows[0]["quick"]) == (best["id"], "True")
    assert "QUICK run" in (out / "report.html").read_text()

    written = {file: file.stat().st_mtime_ns for file in out.glob("*/*/*.json")}
    assert "2 of 2 trials are finished" in Command(tmp_path, "tune", *arguments, env=env).finish()
    assert {file: file.stat().st_mtime_ns for file in out.glob("*/*/*.json")} == written


def test_a_sweep_survives_every_way_of_being_stopped(tmp_path, digits):
    params = f"{{'lr': tune.loguniform(1e-3, 1), 'pause': 0.02, 'spy': {str(tmp_path)!r}}}"
    space = write_space(tmp_path, f"params={params}, samples=6, search='tpe', prune=Asha()")
    arguments = ["--space", space, "--out", out := tmp_path / "out", "--max-concurrent", 1]

    def launch(steps):
        command, before = Command(tmp_path, "tune", *arguments), len(spied_steps(tmp_path))
        command.wait_for(lambda: len(spied_steps(tmp_path)) >= before + steps)
        return command

    def stop(command, number, status):
        tree = command.tree()
        if number == signal.SIGINT:  # As a terminal sends it.
            os.killpg(command.process.pid, number)
        else:  # As a scheduler does.
            kill(tree, number)
        output = command.finish(status)
        assert "To resume, repeat the command" in output and "Traceback" not in output
        assert "abruptly" not in output
        wait_until(lambda: gone(tree))

    (tmp_path / "hold").touch()
    command = launch(steps=1)
    assert "is in use by process" in Command(tmp_path, "tune", *arguments).finish(2)
    assert "1 running" in Command(tmp_path, "status", out).finish()
    stop(command, signal.SIGINT, 130)
    (interrupted,) = records(out).values()
    assert interrupted["saved_steps"] == len(spied_steps(tmp_path))
    (tmp_path / "hold").unlink()

    command = launch(steps=15)
    os.kill(spied_steps(tmp_path)[-1][0], signal.SIGKILL)
    command.wait_for(lambda: "trial 2: task 1" in command.output)
    assert "lost its worker" in command.output
    command.kill_tree()
    command = launch(steps=5)
    kill([process for process in command.tree() if process.name() == "raylet"])
    command.finish(1)
    wait_until(lambda: "ended abruptly" in command.output)
    stop(launch(steps=5), signal.SIGTERM, 143)
    assert all(
        one["saved_steps"] == one["steps"]
        for one in records(out).values()
        if one["status"] == "running"
    )
    Command(tmp_path, "tune", *arguments).finish()

    unbroken = open_sweep(tmp_path / "unbroken", load_space_file(str(space)).space, digits)
    finish(unbroken, digits)

    def results(sweep):
        fields = ("status", "accuracies", "weights_sha256")
        return {key: [record[name] for name in fields] for key, record in records(sweep).items()}

    assert results(out) == results(tmp_path / "unbroken")
    assert {status for status, *_ in results(out).values()} == {"completed", "pruned"}
    assert list(records(out, "final")) == [only(unbroken).finals[0].id]
    assert not list(out.glob("trials/*/checkpoints/*"))

    events = []
    for file in sorted(out.glob(f"trials/{interrupted['id']}/tensorboard/*/*")):
        data = file.read_bytes()
        events.append(Event.FromString(data[12 : 12 + struct.unpack("<Q", data[:8])[0]]))
    assert [event.step for event in events] == [1, 2, 3, 4, 5]
    logged = [event.summary.value[0].simple_value for event in events]
    assert logged == pytest.approx(records(out)[interrupted["id"]]["accuracies"])


CALLBACK = """
class Listener(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        with open("heard", "a") as file:
            print(trial.config["id"], result.get("task"), file=file)
"""


def test_faulty_trials_never_win_and_stop_no_other(tmp_path):
    # The leader hangs after the rung at which it displaces the one sound trial.
    variants = [{"fault": "hang", "faulty_task": 3}, {"fault": "none", "lr": 1e-6, "pause": 0.1}]
    variants += [{"fault": fault} for fault in ("raise", "nan", "exit")]
    arguments = f"variants={variants}, prune=Asha(), callbacks=[Listener()], stall_seconds=10"
    space = write_space(tmp_path, arguments, preamble=CALLBACK)
    command = Command(tmp_path, "tune", "--space", space, "--out", "out")
    command.wait_for(lambda: "trial 1: failed" in command.output)
    output = command.finish(1)
    by_fault = {record["config"]["fault"]: record for record in records(tmp_path / "out").values()}
    assert {fault: record["status"] for fault, record in by_fault.items()} == {
        "hang": "failed",
        "raise": "failed",
        "nan": "diverged",
        "exit": "failed",
        "none": "completed",
    }
    (final,) = records(tmp_path / "out", "final").values()
    assert (final["config"]["fault"], final["status"]) == ("none", "completed")
    assert "died 5 times" in by_fault["exit"]["error"] and "Traceback" not in output
    log = (tmp_path / "out/trials" / by_fault["raise"]["id"] / "log.txt").read_text()
    assert "a last word" in log and "Traceback" in log
    assert "Stalled: trial 1" in output and "trial 1: made no progress for" in output
    assert "stalled twice" in by_fault["hang"]["error"]
    assert "Resumed" in (tmp_path / "out/trials" / by_fault["hang"]["id"] / "log.txt").read_text()
    heard = [line.split() for line in (tmp_path / "heard").read_text().splitlines()]
    tasks = dict.fromkeys(task for key, task in heard if key == by_fault["none"]["id"])
    assert list(tasks) == list("12345")


def test_a_protocol_tunes_on_some_tasks_and_scores_on_another_stream(tmp_path):
    other = "LongTail('digits', ratio=0.9, tasks=2)"
    # Its training images then go through Ray Data, while trials hold the cores.
    preamble = "from orchestrator.streams import shards; shards.PARALLEL_FROM = 1000 * 16"
    final = f"Final(best=2, seeds=[5, 6], order_seeds=[1, 2], streams=[{other}])"
    params = "{'lr': tune.grid_search([1e-9, 0.1, 0.2])}"
    space = write_space(
        tmp_path, f"params={params}, tune_tasks=1, final={final}", preamble=preamble
    )
    output = Command(tmp_path, "tune", "--space", space, "--out", "out").finish()
    trials, finals = (records(tmp_path / "out", kind).values() for kind in ("trials", "final"))
    assert [(one["stream"]["ratio"], len(one["accuracies"])) for one in trials] == [(0.3, 1)] * 3
    assert {(one["stream"]["ratio"], len(one["accuracies"])) for one in finals} == {(0.9, 2)}
    scored = [(one["config"]["lr"], one["seed"], one["stream"]["order_seed"]) for one in finals]
    assert sorted(scored) == list(itertools.product([0.1, 0.2], [5, 6], [1, 2]))
    assert len({one["weights_sha256"] for one in finals}) == 8

    table = {row["method"]: row for row in csv.DictReader((tmp_path / "out/final.csv").open())}
    scores = [one["final_accuracy"] for one in finals if one["config"]["lr"] == 0.2]
    assert (len(table), table["Toy lr=0.2"]["n"]) == (2, "4") and "2 class orders" in output
    assert float(table["Toy lr=0.2"]["final_mean"]) == pytest.approx(sum(scores) / 4)
