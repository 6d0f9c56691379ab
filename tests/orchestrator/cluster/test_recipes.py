"""The shipped ways to launch a cluster, against their platforms' own code where that is at hand."""

import os
import signal
import subprocess
import sys

import cfnlint.api
import pytest
import ray
import requests
import yaml
from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient
from ray.autoscaler._private.util import prepare_config, validate_config

from orchestrator.cluster import connection
from orchestrator.cluster.resources import Share, choose_share, offers
from tests.support.commands import PATIENCE, ROOT, kill, process_tree, wait_until, write_space


def recipe(name):
    return yaml.safe_load((ROOT / name).read_text())


def assert_grows_to_four_gpus_from_none(config):
    assert all(not kind.get("min_workers") for kind in config["available_node_types"].values())
    head, _ = nodes = connection.node_types(config)
    share = choose_share(1, None, nodes, own_ray=False)
    assert (head.cpus, share, offers(share, [head], nodes)) == (0, Share(1, 0.25), 16)


def test_cluster_yaml_is_valid_closed_and_fits_the_shipped_spaces():
    config = recipe("cluster.yaml")
    validate_config(prepare_config(config))
    workers = config["available_node_types"]["gpu_worker"]
    assert workers["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"
    assert config["auth_mode"] == "token" and "security_group" not in config["provider"]
    assert f":{ray.__version__.rpartition('.')[0]}." in config["docker"]["image"]
    assert_grows_to_four_gpus_from_none(config)


def test_the_head_may_launch_the_workers_that_cluster_yaml_describes():
    assert not cfnlint.api.lint((ROOT / "cluster-roles.yaml").read_text())
    made = recipe("cluster-roles.yaml")["Resources"]
    roles = {
        one["Properties"]["InstanceProfileName"]: one["Properties"]["Roles"][0]["Ref"]
        for one in made.values()
        if one["Type"] == "AWS::IAM::InstanceProfile"
    }
    kinds = recipe("cluster.yaml")["available_node_types"]
    nodes = [kinds[name]["node_config"] for name in ("head", "gpu_worker")]
    head, worker = (roles[node["IamInstanceProfile"]["Name"]] for node in nodes)
    (policy,) = made[head]["Properties"]["Policies"]
    allowed = {one["Action"]: one["Resource"] for one in policy["PolicyDocument"]["Statement"]}
    assert allowed["iam:PassRole"] == {"Fn::GetAtt": [worker, "Arn"]}
    readable = allowed["ssm:GetParameters"]["Fn::Sub"].partition(":parameter")[2].rstrip("*")
    assert all(node["ImageId"].startswith(f"resolve:ssm:{readable}") for node in nodes)
    assert made["BucketAccess"]["Properties"]["Roles"] == [{"Ref": head}, {"Ref": worker}]


@pytest.fixture
def kubernetes(tmp_path, monkeypatch):
    """The head's pod. Holds what the API server lets it read."""
    manifest = recipe("kuberay.yaml")
    manifest["metadata"]["namespace"] = "ours"
    readable = {("ours", f"rayclusters/{manifest['metadata']['name']}"): manifest}

    def get(client, path):
        if (client._namespace, path) not in readable:
            raise requests.HTTPError("403 Forbidden")
        return readable[client._namespace, path]

    (tmp_path / "namespace").write_text("ours")
    monkeypatch.setattr(connection, "POD_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setattr(KubernetesHttpApiClient, "get", get)
    monkeypatch.setenv("RAY_CLUSTER_NAME", manifest["metadata"]["name"])
    return readable


def test_under_kuberay_a_sweep_asks_for_the_gpus_that_are_not_up_yet(kubernetes):
    (manifest,) = kubernetes.values()
    assert manifest["spec"]["authOptions"] == {"mode": "token"}
    assert_grows_to_four_gpus_from_none(connection.kuberay_config())


def test_under_kuberay_nothing_is_launchable_without_a_visible_autoscaler(kubernetes):
    (manifest,) = kubernetes.values()
    manifest["spec"]["enableInTreeAutoscaling"] = False
    assert connection.kuberay_config() is None
    kubernetes.clear()
    assert connection.kuberay_config() is None


# `ray start --address` refuses to run on loopback, so this reads its options and does its work.
SRUN = f"""#!{sys.executable}
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.scripts.scripts import start

assert {{"--nodes=1", "--exclude=first"}} < set(sys.argv)
options = start.make_context("start", sys.argv[sys.argv.index("start") + 1 :]).params
assert options["block"]
node = RayParams(
    gcs_address=options["address"],
    num_cpus=options["num_cpus"],
    num_gpus=0,
    object_store_memory=100 * 2**20,
    min_worker_port=0,
    max_worker_port=0,
    dashboard_agent_listen_port=0,
)
Node(node, head=False)
signal.pause()
"""


def test_a_slurm_job_joins_its_nodes_and_requeues_itself_when_time_runs_out(tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    for name, script in {"srun": SRUN, "scontrol": "#!/bin/sh\necho scontrol $@"}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    env = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": "",
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURMD_NODENAME": "first",
    }
    space = write_space(tmp_path, "")
    command = ["bash", ROOT / "docs/slurm.sh", "--space", space, "--out", "out"]
    with (log := tmp_path / "slurm.out").open("w") as file:
        job = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=file, stderr=file)

    def sweep_has_joined():
        assert job.poll() is None, log.read_text()
        return "a trial, on the cluster at" in log.read_text()

    try:
        wait_until(sweep_has_joined)
        job.send_signal(signal.SIGUSR1)
        job.wait(PATIENCE)
    finally:
        if job.poll() is None:
            kill(process_tree(job.pid))
    assert "Stopped. To resume" in log.read_text() and "scontrol requeue 7" in log.read_text()
