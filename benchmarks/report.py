"""Time reports on made-up runs, each in a fresh process and with its imports."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from orchestrator.store.record import Record
from tests.support.records import simulated, write_sweep

# What a launch has loaded anyway is left out.
OUTPUTS = """import sys, time
from orchestrator.store.parts import Location, Part
parts, start = Part.read(out := Location.of(sys.argv[1])), time.process_time()
from orchestrator.reporting.outputs import write_outputs
write_outputs(parts, out)
print(f"{time.process_time() - start:.2f} s")"""


def write_search(out: Path, trials: int, finals: int, tasks: int) -> None:
    """Final runs come in fives that differ in their seed."""
    random = np.random.default_rng(0)

    def run(number: int, **known: object) -> Record:
        config = {"lr": 1e-3 * (1 + number), "p": number % 7 / 7}
        known |= {"tasks": tasks, "classes": 10, "config": config, "chosen": config}
        return simulated(random, 0.2 + number % 11 / 50, method="tae", **known)

    searched = [run(number, split="validation") for number in range(trials)]
    scored = [run(number // 5, seed=number % 5) for number in range(finals)]
    write_sweep(out, searched, scored, searched=["lr", "p"])


def processor_seconds(*arguments: str | Path) -> float:
    def so_far() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = so_far()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return so_far() - start


def main() -> None:
    for trials, finals, tasks in ((16, 1, 10), (16, 5, 10), (1000, 5, 10), (0, 200, 100)):
        with tempfile.TemporaryDirectory() as folder:
            sweep, out = Path(folder, "sweep"), Path(folder, "report")
            write_search(sweep, trials, finals, tasks)
            launch = subprocess.check_output([sys.executable, "-c", OUTPUTS, sweep], text=True)
            status = processor_seconds("-m", "orchestrator.status", sweep)
            report = processor_seconds("-m", "orchestrator.report", sweep, "--out", out)
            sizes = {file.name: file.stat().st_size / 1e6 for file in out.glob("*.*")}
            print(
                f"{trials} trials, {finals} final runs, {tasks} tasks: a launch's outputs "
                f"{launch.strip()}, status {status:.1f} s, report {report:.1f} s;",
                ", ".join(f"{name} {size:.1f} MB" for name, size in sizes.items() if size > 0.3),
            )


if __name__ == "__main__":
    main()
