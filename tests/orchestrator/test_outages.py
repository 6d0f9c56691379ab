"""A store that goes away: faults made to order in front of moto, then a real server killed."""

import hashlib
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import PIPE

import boto3
import pytest

from orchestrator.errors import BadInput, StorageError, Superseded
from orchestrator.search.space_file import load_space_file
from orchestrator.store import locks, outages
from orchestrator.store.location import Location
from orchestrator.store.parts import Part
from orchestrator.store.run_folder import checkpoint_names
from orchestrator.sweep.workers import again_after_outage
from tests.support.commands import Command, spied_steps, wait_until, write_space
from tests.support.runs import finish, start
from tests.support.seaweed import Seaweed


class Gateway(BaseHTTPRequestHandler):
    """Passes requests on to moto, unless the server's `fault` gives a status for them."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.read_body()
        status, headers, content = self.server.fault(self.command, self.path), [], b""
        if not status:
            moto = HTTPConnection(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
            moto.request(self.command, self.path, body, dict(self.headers))
            answer = moto.getresponse()
            status, headers, content = answer.status, answer.getheaders(), answer.read()
        self.send_response_only(status)
        for name, value in headers or [("Content-Length", "0"), ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while not body.endswith(b"\r\n0\r\n\r\n"):
            body += self.rfile.readline()
        return body

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture
def gateway(bucket, monkeypatch):
    monkeypatch.setattr(outages, "PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.5)
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.fault = lambda method, path: None
        options = f"scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        server.folder = Location.of(f"{bucket}/folder?{options}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


# Arrow repeats a request for six seconds by itself after 500 or 503, but not after this.
AWAY = 520


def twice(status):
    """Each request fails twice before it is let through."""
    tries = defaultdict(int)

    def fault(method, path):
        tries[method, path] += 1
        return status if tries[method, path] <= 2 else None

    return fault


def test_every_kind_of_request_rides_out_an_outage(gateway, capsys):
    folder = gateway.folder
    assert folder.names() == []

    def after_a_fault(request):
        gateway.fault = twice(AWAY)
        answer = request()
        assert "The store is back" in capsys.readouterr().err
        return answer

    def write_in_parts():
        with (folder / "a/large").writing() as file:
            file.write(b"one ")
            file.write(b"two")

    after_a_fault(lambda: (folder / "a/small").write(b"content"))
    after_a_fault(write_in_parts)
    after_a_fault(lambda: (folder / "a").move_folder(folder / "b"))
    assert after_a_fault((folder / "b").names) == ["large", "small"]
    assert after_a_fault((folder / "b/small").read) == b"content"
    assert after_a_fault((folder / "b/large").sha256) == hashlib.sha256(b"one two").hexdigest()
    with (folder / "b/large").reading() as file:
        file.seek(4)
        assert (after_a_fault(file.read), file.tell()) == (b"two", 7)
    after_a_fault((folder / "b").delete)
    assert not after_a_fault((folder / "b/small").is_file)


def test_a_locks_holder_knows_of_an_outage_that_spares_its_reads(gateway):
    with locks.locked(gateway.folder, print):
        gateway.fault = lambda method, path: AWAY if method == "PUT" else None
        wait_until(outages.ongoing)
        assert gateway.folder.names() and outages.ongoing()
        gateway.fault = lambda method, path: None
    assert not outages.ongoing()


def test_a_refusal_and_a_store_that_never_answered_are_not_waited_for(gateway):
    gateway.fault = twice(AWAY)
    with pytest.raises(StorageError, match="Cannot list"):
        gateway.folder.names()
    gateway.fault = lambda method, path: None
    gateway.folder.names()
    gateway.fault = twice(403)
    with pytest.raises(StorageError, match="ACCESS_DENIED"):
        (gateway.folder / "file").write(b"")


def test_too_long_an_outage_ends_the_work_and_is_waited_for_once(gateway, monkeypatch, capsys):
    monkeypatch.setattr(outages, "LONGEST_SECONDS", 0.2)
    gateway.fault = lambda method, path: AWAY if method == "PUT" else None
    for _ in range(2):
        gateway.folder.names()  # That reading works is no reason to wait again.
        with pytest.raises(StorageError, match=r"Cannot write.*520"):
            (gateway.folder / "file").write(b"")
    assert capsys.readouterr().err.count("The store is") == 1


WAIT_UNTIL_STOPPED = """
import subprocess, sys
from orchestrator import cli, stopping
from orchestrator.store.location import Location

def main(stop):
    subprocess.Popen(["sh", "-c", "sleep 60; echo left behind"])
    with stop.deferred():
        Location.of(sys.argv[1]).names()
        (Location.of(sys.argv[1]) / "file").write(b"")

stopping.GRACE_SECONDS = 0.1
cli.execute(main)
"""


def test_a_signal_in_an_outage_ends_the_command_and_what_it_started(gateway):
    gateway.fault = lambda method, path: AWAY if method == "PUT" else None
    command = [sys.executable, "-c", WAIT_UNTIL_STOPPED, gateway.folder.root]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as process:
        assert "The store is away" in process.stderr.readline()
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 143)


def test_a_write_that_was_held_up_does_not_undo_a_successors(gateway, bucket):
    direct = Location.of(f"{bucket}/folder")

    def cut_off(method, path):
        if not taken_over.is_set():
            time.sleep(locks.LEASE_SECONDS)
            (direct / locks.LOCK).write_json({"token": "successor"})
            (direct / "file").write(b"successor's")
            taken_over.set()
            return AWAY
        return None

    taken_over = threading.Event()
    with locks.locked(gateway.folder, print):
        gateway.fault = cut_off
        with pytest.raises(Superseded):
            (gateway.folder / "file").write(b"ours")
    assert (direct / "file").read() == b"successor's"


def test_only_a_refusal_that_came_with_an_outage_is_tried_again(gateway):
    faults = [twice(AWAY), gateway.fault]

    def refuse():
        gateway.fault = faults.pop(0)
        raise BadInput("The node cannot see the folder.")

    gateway.folder.names()
    with pytest.raises(BadInput):
        again_after_outage(refuse, gateway.folder)
    assert not faults


@pytest.fixture
def seaweed(tmp_path, s3_server, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    (folder := tmp_path / "seaweed").mkdir()
    server = Seaweed(folder)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server.endpoint}")
    try:
        server.start()
        boto3.client("s3").create_bucket(Bucket="seaweed")
        yield server
    finally:
        server.kill()
        shutil.rmtree(folder)


HEAVY_AT_THE_END = """
import torch

class Heavy(Toy):
    def grow(self, info):
        super().grow(info)
        if info.classes == 10:
            self.register_buffer("ballast", torch.arange(14_000_000))

Toy = Heavy
"""


def test_a_sweep_outlives_a_restart_of_a_real_server(seaweed, digits, tmp_path):
    arguments = f"params={{'spy': {str(tmp_path)!r}}}, final=Final(best=None)"
    space = write_space(tmp_path, arguments, preamble=HEAVY_AT_THE_END)
    (tmp_path / "hold").touch()
    command = Command(tmp_path, "tune", "--space", space, "--out", "s3://seaweed/sweep")
    command.wait_for(lambda: any(task == 2 for _, task, _ in spied_steps(tmp_path)))
    seaweed.kill()
    (tmp_path / "hold").unlink()
    command.wait_for(lambda: "The store is away" in command.output)
    seaweed.start()
    output = command.finish()
    assert "The store is back" in output and "lost its worker" not in output

    (results,) = Part.read(Location.of("s3://seaweed/sweep"))
    (final,) = results.finals
    assert len(spied_steps(tmp_path)) == final.record.steps
    method = load_space_file(str(space)).space.method
    unbroken = finish(start(digits, tmp_path / "unbroken", method))
    assert final.record.weights_sha256 == unbroken.weights_sha256

    (name,) = checkpoint_names(final.location)
    file = final.location / "checkpoints" / name
    stored = boto3.client("s3").head_object(Bucket="seaweed", Key=file.path.partition("/")[2])
    assert stored["ContentLength"] > 100 * 2**20
    assert "-" in stored["ETag"]  # The number of parts follows it.
    assert name.endswith(f"-{file.sha256()[:16]}.pt")
