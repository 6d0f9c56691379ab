"""Shortened sweeps beside each other: by default TaE's as it ships, and unshared and unpruned.

Each runs one trial at a time, and is timed in the processor seconds of all its processes.
Then the plain loop does each of the first sweep's runs, if that is one of TaE's.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.plain.sweep import plain_seconds
from orchestrator.store.location import Location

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
    seconds = {
        one: processor_seconds(one, arguments.data, arguments.out) for one in arguments.sweeps
    }
    if (first := arguments.sweeps[0]).startswith("tae"):
        seconds["the plain loop"] = plain_seconds(Location.of(arguments.out / first))
    for name, own in seconds.items():
        ratios = (
            f"{other / own:.2f}× {rival}" for rival, other in seconds.items() if rival != name
        )
        print(f"{name}: {own:.0f} s; its speed is {', '.join(ratios)}")


if __name__ == "__main__":
    main()
