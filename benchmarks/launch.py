"""What a launch costs beyond its training, and what a busy neighbour costs a trial."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing.commands import launch
from orchestrator.cluster.environment import prepare_environment

SPACE = Path(__file__).with_name("spaces") / "tiny.py"
BARE = """
import ray, torch
ray.init(address="local", include_dashboard=False)
def work():
    import torch
ray.get(ray.remote(work).remote())
ray.shutdown()
"""
# Ray's API server would call the cloud metadata addresses.
BARE = "import ray._private.node as n; n.Node.start_api_server = lambda *a, **k: None" + BARE
THREADED = """
from orchestrator import Final, LongTail, Space
space = Space(method="er", stream=LongTail("digits"), final=Final(best=None), gpus_per_trial=0)
"""


def bare_ray() -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", BARE], check=True, capture_output=True)
    return time.monotonic() - started


def threaded_seconds(stream: Path, out: Path, cores: int) -> float:
    (space := out.with_suffix(".py")).write_text(THREADED)
    launch("tune", "--space", space, "--data", stream, "--out", out, "--cpus-per-trial", cores)
    (record,) = out.glob("final/*/record.json")
    return json.loads(record.read_bytes())["train_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3, help="of each launch (default: 3)")
    parser.add_argument("--cores", type=int, default=2, help="the machine's (default: 2)")
    arguments = parser.parse_args()
    prepare_environment(None)
    with tempfile.TemporaryDirectory() as folder:
        stream, pairs = Path(folder, "stream"), []
        launch("build", "--data", "digits", "--ratio", 0.1, "--tasks", 5, "--out", stream)
        for sample in range(arguments.samples):
            out = Path(folder, str(sample))
            ours = launch("tune", "--space", SPACE, "--data", stream, "--samples", 4, "--out", out)
            pairs.append((ours, bare_ray()))
        ours, bare = map(statistics.median, zip(*pairs, strict=True))
        print(f"Four near-free trials: {ours:.1f} s. A bare Ray: {bare:.1f} s. {ours / bare:.2f}×")
        alone = threaded_seconds(stream, Path(folder, "alone"), arguments.cores)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                beside = threaded_seconds(stream, Path(folder, "beside"), arguments.cores)
            finally:
                busy.kill()
        print(f"A run on all cores: {alone:.1f} s, and {beside / alone:.1f}× beside a busy process")


if __name__ == "__main__":
    main()
