import errno
import itertools
import time
from types import SimpleNamespace

import pytest

from orchestrator.errors import BadInput, Superseded
from orchestrator.store import locks
from orchestrator.store.location import Location
from orchestrator.store.locks import is_locked, locked


@pytest.fixture(autouse=True)
def _short_lease(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.5)


def test_files_and_folders(anywhere):
    assert anywhere.names() == [] and (anywhere / "a/b.gz").read() is None
    (anywhere / "a/b.gz").write(b"one")
    (anywhere / "a/c/d").write(b"")
    (anywhere / "a").move_folder(anywhere / "x/y")
    assert ((anywhere / "x/y/b.gz").read(), (anywhere / "x/y/c/d").read()) == (b"one", b"")
    assert anywhere.names() == ["x"]
    (anywhere / "x/y/c").delete()
    (anywhere / "x/y/c").delete()
    assert (anywhere / "x/y").names() == ["b.gz"]


def test_a_newer_format_is_refused(anywhere):
    (anywhere / "f").write_json({"format": 2})
    with pytest.raises(BadInput, match="format 2"):
        (anywhere / "f").read_json(1)


def test_messages_show_no_credentials(s3_server):
    assert str(Location.of("s3://key:secret@bucket/a") / "b") == "s3://bucket/a/b"


def test_a_second_writer_is_refused_until_the_first_is_done(anywhere):
    with locked(anywhere, print):
        assert is_locked(anywhere)
        with pytest.raises(BadInput, match="in use by process"), locked(anywhere, print):
            pass
    assert not is_locked(anywhere)
    with locked(anywhere, pytest.fail):
        assert is_locked(anywhere)


def test_a_dead_writers_lease_is_waited_out(bucket):
    folder, said = Location.of(bucket), []
    (folder / locks.LOCK).write_json({"token": "x", "holder": "a ghost", "renewed": time.time()})
    with locked(folder, said.append):
        assert (folder / locks.LOCK).read_json()["token"] != "x"
    assert "a ghost" in said[0]


def test_a_holder_that_lost_its_lease_finds_out_and_leaves_the_new_one_alone(bucket):
    folder = Location.of(bucket)
    with locked(folder, print) as check:
        check()
        with pytest.raises(Superseded):
            for _ in range(100):  # Again and again, in case a renewal was already under way.
                (folder / locks.LOCK).write_json({"token": "successor"})
                time.sleep(0.1)
                check()
    assert (folder / locks.LOCK).read_json() == {"token": "successor"}


@pytest.fixture(params=["no flock", "flock on each machine alone"])
def shared_disk(request, tmp_path, monkeypatch):
    """Lustre mounted with `noflock` or `localflock`. Every look comes from another machine."""

    def flock(*arguments):
        if request.param == "no flock":
            raise OSError(errno.ENOSYS, "Function not implemented")

    machines = map("node{}".format, itertools.count())
    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr("socket.gethostname", lambda: next(machines))
    return Location.of(tmp_path)


def test_a_shared_disk_excludes_other_machines_until_the_holder_dies(shared_disk):
    lease, said = shared_disk / locks.LEASE_ON_DISK, []
    with locked(shared_disk, pytest.fail):
        assert is_locked(shared_disk)
        with pytest.raises(BadInput, match="in use by process"), locked(shared_disk, print):
            pass
        left_by_a_kill = lease.read()
    lease.write(left_by_a_kill)
    assert not is_locked(shared_disk)
    with locked(shared_disk, said.append):
        assert "is still alive" in said[0]


def test_a_holder_that_died_on_this_machine_is_not_waited_for(tmp_path):
    folder = Location.of(tmp_path)
    with locked(folder, print):
        left_by_a_kill = (folder / locks.LEASE_ON_DISK).read()
    (folder / locks.LEASE_ON_DISK).write(left_by_a_kill)
    assert not is_locked(folder)
    with locked(folder, pytest.fail):
        assert is_locked(folder)


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_wrong_clock_does_not_change_who_is_alive(bucket, monkeypatch, skew):
    clock = SimpleNamespace(time=lambda: time.time() + skew, sleep=time.sleep)
    monkeypatch.setattr(locks, "time", clock)
    folder = Location.of(bucket)
    with locked(folder, print):
        assert is_locked(folder)
    (folder / locks.LOCK).write_json({"token": "x", "holder": "a ghost", "renewed": time.time()})
    assert not is_locked(folder)
