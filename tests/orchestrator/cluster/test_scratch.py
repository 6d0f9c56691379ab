import subprocess
import sys
from pathlib import Path

import pytest
import ray

from orchestrator.cluster.connection import connected
from orchestrator.cluster.scratch import scratch_folder
from orchestrator.errors import BadInput

KILLED = """
import os
from orchestrator.cluster.scratch import scratch_folder
with scratch_folder() as folder:
    print(folder, flush=True)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def parent(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))


def left_by_a_kill():
    killed = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True)
    assert killed.returncode == -9, killed.stderr
    return Path(killed.stdout.strip())


def test_a_launch_removes_a_killed_drivers_folder_and_its_own(tmp_path):
    left = left_by_a_kill()
    assert list(tmp_path.iterdir()) == [left]
    with scratch_folder() as ours:
        assert list(tmp_path.iterdir()) == [ours]
    assert not list(tmp_path.iterdir())


def test_folders_of_live_drivers_users_and_other_hosts_stay(tmp_path, monkeypatch):
    elsewhere = left_by_a_kill()
    monkeypatch.setattr("socket.gethostname", lambda: "another-host")
    (sweep := tmp_path / "lt-my-sweep").mkdir()
    (sweep / ".lock").touch()
    with scratch_folder() as live, scratch_folder() as ours:
        assert set(tmp_path.iterdir()) == {elsewhere, sweep, live, ours}


def test_a_missing_parent_is_made_and_an_impossible_one_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_TMPDIR", "job/tmp")
    with scratch_folder() as ours:
        assert ours.parent == tmp_path / "job/tmp"
    monkeypatch.setenv("RAY_TMPDIR", "/dev/null/tmp")
    with pytest.raises(BadInput, match="in /dev/null/tmp: Not a directory"), scratch_folder():
        pass


def test_ray_starts_in_a_folder_whose_path_is_too_long_for_sockets(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(long := tmp_path / ("job" * 40)))
    with connected(None) as scratch:
        assert ray.get(ray.remote(lambda: 7).remote()) == 7
        assert scratch.parent == long and list(scratch.glob("session_*/logs/raylet.out"))
        link = Path(ray.nodes()[0]["RayletSocketName"]).parents[2]
    assert not list(long.iterdir()) and not link.parent.exists()
