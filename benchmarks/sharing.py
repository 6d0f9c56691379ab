"""Shortened sweeps beside each other: by default TaE's as it ships, and unshared and unpruned.

Each runs one trial at a time, and is timed in the processor seconds of all its processes.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

SPACE = Path(__file__).with_name("spaces") / "shortened.py"


def processor_seconds(name: str, data: str, out: Path) -> float:
    """Sampled, because Ray's processes are killed and never waited for."""
    words = [sys.executable, "-m", "orchestrator.tune", "--space", str(SPACE), "--data", data]
    words += ["--out", str(out / name), "--max-concurrent", "1", "--gpus-per-trial", "0"]
    spent = {}
    with subprocess.Popen(words, env=os.environ | {"SHORTENED": name}) as sweep:
        while sweep.poll() is None:
            with suppress(psutil.Error):
                driver = psutil.Process(sweep.pid)
                for process in (driver, *driver.children(recursive=True)):
                    spent[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(1)
    if sweep.returncode:
        raise SystemExit(sweep.returncode)
    return sum(spent.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the sweeps")
    parser.add_argument("sweeps", nargs="*", default=["tae-plain", "tae"])
    arguments = parser.parse_args()
    seconds = [processor_seconds(name, arguments.data, arguments.out) for name in arguments.sweeps]
    for name, own in zip(arguments.sweeps, seconds, strict=True):
        print(f"{name}: {own:.0f} s, {seconds[0] / own:.2f}×")


if __name__ == "__main__":
    main()
