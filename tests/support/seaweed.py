"""A real S3 server, SeaweedFS, on loopback. It can be killed and started again on its data."""

import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.support.commands import wait_until

SERVICES = ("master", "volume", "filer", "s3")


class Seaweed:
    def __init__(self, folder):
        self._folder, self._process = folder, None
        options = [f"{name}.port{kind}" for name in SERVICES for kind in ("", ".grpc")]
        self._ports = dict(zip(options, _ports_for_servers(len(options)), strict=True))
        self.endpoint = f"127.0.0.1:{self._ports['s3.port']}"

    def start(self):
        options = self._ports | {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.minFreeSpace": "1GiB",
            "s3": "true",
            "s3.port.iceberg": 0,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
        }
        command = ["weed", "-logtostderr", "server"]
        command += [f"-{name}={value}" for name, value in options.items()]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        listening = wait_until(self._listening)
        assert {address.ip for address in listening} == {"127.0.0.1"}

    def kill(self):
        self._process.kill()
        self._process.wait()
        for name in SERVICES:  # No option moves these.
            port = self._ports[f"{name}.port.grpc"]
            Path(f"/tmp/seaweedfs-{name}-grpc-{port}.sock").unlink(missing_ok=True)

    def _listening(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        connections = psutil.Process(self._process.pid).net_connections()
        found = [one.laddr for one in connections if one.status == psutil.CONN_LISTEN]
        return {address.port for address in found} >= set(self._ports.values()) and found


def _ports_for_servers(count):
    """Above Ray's workers' and below those that the system hands out, so they stay free."""
    ports = []
    with ExitStack() as stack:
        for port in range(21000, 32000):
            try:
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                continue
            ports.append(port)
            if len(ports) == count:
                return ports
    raise AssertionError("no free ports")
