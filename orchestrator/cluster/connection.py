"""Starts a private Ray or joins a cluster, and tells what its nodes can hold."""

import os
import signal
import socket
from collections.abc import Collection, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import psutil
import ray
import torch
import yaml
from ray._private import ray_constants
from ray._private import utils as ray_utils
from ray._private.node import Node as RayNode
from ray._private.state import available_resources_per_node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from orchestrator.cluster.resources import Node
from orchestrator.cluster.scratch import scratch_folder, short_path
from orchestrator.cluster.shipping import send_by_value, stage_code
from orchestrator.errors import BadInput
from orchestrator.streams.shards import usable_cores

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def this_machine() -> Node:
    return Node(usable_cores(), torch.cuda.device_count() if torch.cuda.is_available() else 0)


@contextmanager
def connected(
    address: str | None, methods: Collection[type] = (), space_module: ModuleType | None = None
) -> Iterator[Path]:
    """Yields a scratch folder that lasts as long as the connection."""
    if ray.is_initialized():
        raise BadInput("This process is already connected to a Ray. Call ray.shutdown() first.")
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        staged = stage_code(methods, space_module, scratch / "code")
        send_by_value(space_module)
        # Ray may have been imported, or have read a token, before the environment was ours.
        (forget_token := AuthenticationTokenLoader.instance().reset_cache)()
        stack.callback(forget_token)
        if address is None:
            stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        ray_folder = scratch if address else stack.enter_context(short_path(scratch))
        stack.callback(_shut_down)
        # Ray puts the driver's directory on the workers' path, ahead of the snapshot.
        with chdir(scratch):
            if address is None:
                _start_private(ray_folder, scratch / "code")
            else:
                _join(address, {"py_modules": staged})
        yield scratch


def _start_private(folder: Path, code: Path) -> None:
    machine = this_machine()
    # Ray's API server asks the cloud metadata addresses who hosts it, whatever the options say.
    # If Ray renames that method, the patch raises instead of letting that happen. The monitors
    # would only take time.
    unwanted = ("start_api_server", "start_monitor", "start_log_monitor")
    # On one machine the workers can import the snapshot where it lies, and so start sooner.
    path = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
    with (
        mock.patch.multiple(RayNode, **dict.fromkeys(unwanted, mock.DEFAULT)),
        # Its agent then loads none of the dashboard's parts, and Tune can use no idle worker.
        mock.patch.object(ray_utils, "get_dashboard_dependency_error", ImportError),
        mock.patch.dict(os.environ, PYTHONPATH=path, RAY_enable_worker_prestart="0"),
        _children_deaf_to_sigterm(),
    ):
        ray.init(
            address="local",
            num_cpus=int(machine.cpus),
            num_gpus=int(machine.gpus),
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=str(folder),
        )


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """Schedulers signal every process of a job, and Ray must live until the trials have saved."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _shut_down() -> None:
    """Ray would wait a second for each of its processes to heed the SIGTERM that they ignore."""
    kill = RayNode.kill_all_processes

    def at_once(node: RayNode, **options: Any) -> None:
        started = [info.process.pid for infos in node.all_processes.values() for info in infos]
        ours = [one for one in psutil.Process().children() if one.pid in started]
        # The raylet's agents would outlive it by a minute.
        offspring = []
        for process in ours:
            with suppress(psutil.Error):
                offspring += process.children(recursive=True)
        kill(node, **options | {"allow_graceful": False})
        for process in offspring:
            with suppress(psutil.Error):
                process.kill()

    with mock.patch.object(RayNode, "kill_all_processes", at_once):
        ray.shutdown()


def _join(address: str, runtime_env: dict[str, Any]) -> None:
    try:
        if address != "auto":  # Ray itself would retry a wrong address for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address=address, log_to_driver=False, runtime_env=runtime_env)
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        raise BadInput(f"Cannot join a Ray cluster at {address}: {error}") from None


def running_nodes() -> list[Node]:
    return [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def idle_gpus() -> int:
    return sum(int(free.get("GPU", 0)) for free in available_resources_per_node().values())


def launchable_nodes() -> list[Node]:
    """The node types of the cluster's autoscaler, as far as this machine can see them."""
    config = _monitors_config() or kuberay_config()
    return node_types(config) if config else []


def kuberay_config() -> dict[str, Any] | None:
    """The head's pod shares the right to read its RayCluster with the autoscaler beside it."""
    if "RAY_CLUSTER_NAME" not in os.environ:
        return None
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    try:
        client = node_provider.KubernetesHttpApiClient(POD_NAMESPACE.read_text().strip())
        manifest = client.get(f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}")
    except OSError:  # Another pod, or a cluster without an autoscaler.
        return None
    if not manifest["spec"].get("enableInTreeAutoscaling"):
        return None
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(manifest)


def _monitors_config() -> dict[str, Any] | None:
    """Ray has no call for this, but its monitor process names the config file."""
    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        files = [
            word.partition("=")[2] for word in words if word.startswith("--autoscaling-config=")
        ]
        if files and ours in words:
            return yaml.safe_load(Path(files[0]).expanduser().read_bytes())
    return None


def node_types(config: dict[str, Any]) -> list[Node]:
    most, nodes = config.get("max_workers", 2), []
    for name, kind in config["available_node_types"].items():
        count = min(most, kind.get("max_workers", most)) + (name == config["head_node_type"])
        if count:
            nodes.append(_node(kind.get("resources", {}), count))
    return nodes


def _node(resources: dict[str, float], count: int = 1) -> Node:
    return Node(resources.get("CPU", 0), resources.get("GPU", 0), count)
