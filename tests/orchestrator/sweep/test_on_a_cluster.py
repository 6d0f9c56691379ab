"""The command, on clusters of several nodes on loopback."""

import hashlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import ray
import yaml
from PIL import Image
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
from ray.cluster_utils import Cluster
from ray.job_submission import JobSubmissionClient

from orchestrator import LongTail
from orchestrator.search.space_file import load_space_file
from orchestrator.store.location import Location
from orchestrator.store.parts import Part
from orchestrator.streams.draft import Drafter
from orchestrator.streams.shards import read_shards
from orchestrator.streams.writer import build_stream
from tests.support.commands import (
    PATIENCE,
    Command,
    kill,
    process_tree,
    records,
    spied_steps,
    wait_until,
    write_space,
)
from tests.support.sweeps import finish, only, open_sweep

STORE = 100 * 2**20


@pytest.fixture(scope="module")
def scratch():
    """A folder with a path short enough for Ray's sockets."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


@pytest.fixture(scope="module")
def cluster(scratch, s3_server):
    """A head that offers no CPU, like that of cluster.yaml."""
    cluster = Cluster(
        initialize_head=True,
        head_node_args={
            "num_cpus": 0,
            "num_gpus": 0,
            "object_store_memory": STORE,
            "include_dashboard": False,
        },
    )
    yield cluster
    cluster.shutdown()


@pytest.fixture
def add_node(cluster):
    yield lambda **resources: cluster.add_node(
        object_store_memory=STORE, **{"num_gpus": 0, **resources}
    )
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node)


def test_ray_data_gives_the_shards_in_exact_order(cluster, digits, bucket, monkeypatch):
    monkeypatch.setattr("orchestrator.streams.shards.PARALLEL_FROM", 0)
    draft = Drafter().draft(LongTail("digits", ratio=0.3, tasks=5))
    on_s3 = build_stream(draft, Location.of(f"{bucket}/stream"), print)
    with ray.init(address=cluster.address):
        for stream, split in ((digits, "train"), (on_s3, "test")):
            for ours, expected in zip(
                read_shards(stream, split), digits.shards(split), strict=True
            ):
                for name, array in vars(expected).items():
                    assert getattr(ours, name).tolist() == array.tolist()


SPY_ON_DATA = """
import hashlib, json, os

class Spy(Toy):
    def phases(self, task):
        import gc
        from orchestrator.streams.stream import Shard

        shards = [shard for shard in gc.get_objects() if type(shard) is Shard]
        held = [hashlib.md5(x.tobytes()).hexdigest() for shard in shards for x in shard.images]
        shared = not any(shard.images.flags.writeable for shard in shards)
        with open(f"{self.config.spy}/data-{os.getpid()}", "w") as file:
            json.dump([held, shared], file)
        return super().phases(task)

Toy = Spy
"""


def test_four_quarter_trials_share_one_gpu_and_one_copy_without_a_test_image(
    cluster, add_node, digits, tmp_path
):
    add_node(num_cpus=8, num_gpus=1)
    params = f"{{'lr': tune.uniform(0.1, 0.2), 'spy': {str(tmp_path)!r}}}"
    space = write_space(
        tmp_path, f"params={params}, samples=5, gpus_per_trial=0.25", preamble=SPY_ON_DATA
    )
    (tmp_path / "hold").touch()
    command = Command(
        tmp_path, "tune", "--space", space, "--out", "out", "--address", cluster.address
    )
    command.wait_for(lambda: len({pid for pid, task, _ in spied_steps(tmp_path) if task == 2}) == 4)
    assert len(records(tmp_path / "out")) == 4
    with ray.init(address=cluster.address):  # The fifth waits where an autoscaler would see it.
        groups = ray.util.placement_group_table().values()
    assert [group["state"] for group in groups].count("PENDING") == 1
    assert {gpus for _, _, gpus in spied_steps(tmp_path)} == {"0"}
    command.process.send_signal(signal.SIGTERM)
    assert "logical" in command.finish(143)
    assert sum(record["saved_steps"] for record in records(tmp_path / "out").values()) == len(
        spied_steps(tmp_path)
    )

    def hashes(*splits):
        shards = [shard for split in splits for shard in digits.shards(split)]
        return {
            hashlib.md5(image.tobytes()).hexdigest() for shard in shards for image in shard.images
        }

    seen = [json.loads(file.read_text()) for file in tmp_path.glob("data-*")]
    assert len(seen) == 4
    for held, shared in seen:
        assert shared and set(held) == hashes("train", "validation")
        assert not set(held) & hashes("test")


def test_trials_spread_over_idle_gpus_and_get_more_when_memory_runs_out(
    cluster, add_node, tmp_path
):
    add_node(num_cpus=4, num_gpus=2)
    params = f"{{'lr': tune.uniform(0.1, 0.2), 'fault': 'memory', 'spy': {str(tmp_path)!r}}}"
    space = write_space(tmp_path, f"params={params}, samples=3, gpus_per_trial=0.1")
    arguments = ["--space", space, "--out", "out", "--address", cluster.address]
    assert (
        "3 ran out of GPU memory; trying again with 1 GPU"
        in Command(tmp_path, "tune", *arguments).finish()
    )
    assert {gpus for _, task, gpus in spied_steps(tmp_path) if task == 0} == {"0", "1"}
    assert [record["status"] for record in records(tmp_path / "out").values()] == ["completed"] * 3


def test_a_lost_node_and_a_wiped_disk_cost_nothing_on_s3(
    cluster, add_node, bucket, digits, tmp_path
):
    doomed, out = add_node(num_cpus=1), f"{bucket}/sweep"
    params = f"{{'lr': tune.uniform(0.1, 0.2), 'spy': {str(tmp_path)!r}}}"

    def launch(name):
        (disk := tmp_path / name).mkdir()
        space = write_space(disk, f"params={params}, samples=2")
        return Command(disk, "tune", "--space", space, "--out", out, "--address", cluster.address)

    def workers_in_task_3():
        return {pid for pid, task, _ in spied_steps(tmp_path) if task == 2}

    (tmp_path / "hold").touch()
    command = launch("first")
    command.wait_for(workers_in_task_3)
    cluster.remove_node(doomed, allow_graceful=False)
    command.wait_for(lambda: "Waiting for a node with 1 CPU core" in command.output)
    add_node(num_cpus=1)
    command.wait_for(lambda: len(workers_in_task_3()) == 2)
    command.kill_tree()
    shutil.rmtree(tmp_path / "first")
    (tmp_path / "hold").unlink()
    assert "is still alive" in launch("second").finish()
    steps = spied_steps(tmp_path)

    space = load_space_file(str(tmp_path / "second/spaces/space.py")).space
    finish(unbroken := open_sweep(tmp_path / "unbroken", space, digits), digits)
    (results,) = Part.read(Location.of(out))
    assert results.complete
    assert [row.record.weights_sha256 for row in results.trials] == [
        trial.record.weights_sha256 for trial in only(unbroken).trials
    ]
    counts = [
        digits.manifest.trained_counts(split)[0] for split in ("validation", "validation", "test")
    ]
    assert sum(task == 0 for _, task, _ in steps) == sum(2 * -(-sum(some) // 32) for some in counts)


def test_what_a_cluster_cannot_do_is_refused_before_training(cluster, add_node, bucket, tmp_path):
    # Nothing listens at this node's S3 address.
    add_node(num_cpus=1, env_vars={"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"})
    space = write_space(tmp_path, f"params={{'spy': {str(tmp_path)!r}}}")
    arguments = ["tune", "--space", space, "--address", cluster.address]
    blind = Command(tmp_path, *arguments, "--out", f"{bucket}/sweep")
    no_gpu = Command(tmp_path, *arguments, "--gpus-per-trial", "1/4")
    assert "A trial needs 0.25 GPU" in no_gpu.finish(2)
    assert f"cannot see {bucket}/sweep" in blind.finish(2)
    assert not spied_steps(tmp_path)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_submitted_job_scales_up_from_zero_gpu_workers(scratch, tmp_path):
    config = {
        "cluster_name": "fake",
        "max_workers": 1,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{kind}_commands": [] for kind in ("setup", "head_setup", "worker_setup")},
        "provider": {
            # Ray's wheel lacks the defaults file that the type `fake_multinode` needs.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "gcs_address": f"127.0.0.1:{(port := free_port())}",
            "head_node_id": FAKE_HEAD_NODE_ID,
        },
        "head_node_type": "ray.head.default",
    }
    config["available_node_types"] = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 2, "GPU": 1, "object_store_memory": STORE},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 1,
        },
    }
    (tmp_path / "fake.yaml").write_text(yaml.safe_dump(config))
    cli, dashboard = Path(sys.executable).with_name("ray"), free_port()
    env = os.environ | {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    start = [
        cli,
        "start",
        "--head",
        "--block",
        "--num-cpus=0",
        "--num-gpus=0",
        f"--port={port}",
    ]
    start += [f"--dashboard-port={dashboard}", f"--autoscaling-config={tmp_path / 'fake.yaml'}"]
    start += [f"--object-store-memory={STORE}", f"--dashboard-agent-listen-port={free_port()}"]
    start += [f"--ray-client-server-port={free_port()}"]
    with (tmp_path / "head.log").open("w") as log:
        head = subprocess.Popen(start, env=env | {"PYTHONUNBUFFERED": "1"}, stdout=log, stderr=log)
    try:
        wait_until(lambda: "--block" in (tmp_path / "head.log").read_text() or head.poll())
        space = write_space(tmp_path, "gpus_per_trial=0.5")
        submit = [cli, "job", "submit", "--no-wait", "--submission-id=sweep"]
        submit += [f"--address=http://127.0.0.1:{dashboard}"]
        # Fake nodes share one disk, where a new one replaces the job's directory under its feet.
        sweep = [sys.executable, "-m", "orchestrator.tune", "--out", str(tmp_path / "out")]
        script = f'cd / && exec {shlex.join(sweep)} --space "$OLDPWD/{space.name}"'
        (space.parent / "job.sh").write_text(script)
        submit += [f"--working-dir={space.parent}", "--", "bash", "job.sh"]
        subprocess.run(submit, env=env, check=True, timeout=PATIENCE)
        jobs = JobSubmissionClient(f"http://127.0.0.1:{dashboard}")
        wait_until(lambda: jobs.get_job_status("sweep").is_terminal())
        job, output = jobs.get_job_info("sweep"), jobs.get_job_logs("sweep")
    finally:
        kill(process_tree(head.pid))
        head.wait()
    assert job.status == "SUCCEEDED", (job.message, output)
    assert "0.5 GPU and 1 CPU core a trial, on the cluster" in output
    (final,) = records(tmp_path / "out", "final").values()
    assert (final["status"], final["gpu"]) == ("completed", "0")


OWN_BACKBONE = """
from torch import nn
from algos.parts.backbones import register_backbone
from orchestrator import Final, LongTail, Space

@register_backbone
def perceptron(image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, 24), nn.BatchNorm1d(24))

space = Space(
    method="tae",
    stream=LongTail("digits", ratio=0.3, tasks=5),
    params={"backbone": "perceptron", "first_epochs": 1, "epochs": 1, "batch_size": 500},
    final=Final(settings=[{"first_epochs": 20, "epochs": 20}]),
    gpus_per_trial="auto",
)
"""


def test_a_backbone_of_the_users_own_and_a_share_that_cannot_be_measured(
    cluster, add_node, tmp_path
):
    add_node(num_cpus=1, num_gpus=1)
    (space := tmp_path / "own.py").write_text(OWN_BACKBONE)
    arguments = ["--space", space, "--address", cluster.address, "--out", tmp_path / "out"]
    output = Command(tmp_path, "tune", *arguments).finish()
    assert "could not be measured, so each run gets 0.25 GPU" in output
    (final,) = records(tmp_path / "out", "final").values()
    assert final["config"]["epochs"] == 20 and final["final_accuracy"] > 30  # Chance is 10.
    assert "space_file:perceptron" in final["code"]
    Image.new("L", (8, 8)).save(image := tmp_path / "blank.png")
    predict = ["predict", "--run", tmp_path / "out", image]
    assert "backbone perceptron is not built in" in Command(tmp_path, *predict).finish(2)
    assert Command(tmp_path, *predict, "--code", space).finish().startswith(f"{image}\t")
