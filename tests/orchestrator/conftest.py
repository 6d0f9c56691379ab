import os
import secrets
import sys
from unittest import mock

import boto3
import pytest
import torch
from moto.server import ThreadedMotoServer

from algos.parts.backbones import BACKBONES
from orchestrator import LongTail
from orchestrator.runs import device
from orchestrator.runs.pace import Pace
from orchestrator.store.location import Location
from orchestrator.streams.draft import Drafter
from orchestrator.streams.writer import build_stream
from tests.support.commands import Command
from tests.support.projects import Project


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """Bits depend on the thread count, and a sweep's trials have one thread."""
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _commands_on_the_cpu_and_none_left(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "_drivers_gpu", lambda: None)
    yield
    for command in Command.started:
        command.kill_tree()


@pytest.fixture(autouse=True)
def _no_rehearsal(request, monkeypatch):
    """A dry run's takes seconds."""
    if {"launch", "dry_run"} & {*request.fixturenames}:
        free = {0: 0.0}
        monkeypatch.setattr(
            "orchestrator.sweep.estimate.measure_pace",
            lambda *_: Pace(free, free, free, free, False),
        )


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """The stream of the toy spaces."""
    out = Location.of(tmp_path_factory.mktemp("digits"))
    return build_stream(Drafter().draft(LongTail("digits", ratio=0.3, tasks=5)), out, print)


@pytest.fixture(scope="session")
def s3_server():
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        yield
    server.stop()


@pytest.fixture
def bucket(s3_server):
    name = f"bucket-{secrets.token_hex(4)}"
    boto3.client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(params=["disk", "s3"])
def anywhere(request, tmp_path):
    root = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path
    return Location.of(f"{root}/a folder".replace(" ", "-" if request.param == "s3" else " "))


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python misses edits within a second.
    with mock.patch.dict(BACKBONES):
        yield (project := Project(tmp_path / "project"))
    project.forget()
