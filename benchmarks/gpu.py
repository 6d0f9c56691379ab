"""What `make gpu` runs: check every method on this GPU, time a step, and give a verdict."""

import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import torch

from benchmarks.steps import CASES, steady_steps
from orchestrator.errors import BadInput
from orchestrator.runs.device import choose_device

BLOCK, SAMPLES, MOST_NAMED = 10, 3, 5


def run_checks() -> tuple[bool, list[str]]:
    """In another process, since a failed kernel spoils the one that it ran in."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [sys.executable, "-m", "pytest", "--quiet", "tests/gpu", f"--junitxml={report}"]
        status = subprocess.run(command, cwd=Path(__file__).parents[1], check=False).returncode
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failures = [
        f"  {case.get('name')}: {fault.get('message', '').partition(chr(10))[0][:150]}"
        for case in cases
        for fault in [*case.findall("failure"), *case.findall("error")][:1]
    ]
    passed = sum(case.find("skipped") is None for case in cases) - len(failures)
    summary = f"Checks: {passed} passed, {len(failures)} failed; pytest's exit status was {status}"
    return status == 0 and passed > 0, [summary, *failures[:MOST_NAMED]]


def milliseconds(case: str, graphs: bool) -> float:
    points, samples = steady_steps(case, "cuda", BLOCK * SAMPLES, side=32, cuda_graphs=graphs), []
    for _ in range(SAMPLES):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(BLOCK):
            next(points)
        torch.cuda.synchronize()
        samples.append(1000 * (time.perf_counter() - started) / BLOCK)
    return statistics.median(samples)


def time_steps() -> tuple[bool, list[str]]:
    lines: list[str] = []
    for case in CASES:
        try:
            graph, eager = milliseconds(case, True), milliseconds(case, False)
        except RuntimeError as error:
            return False, [*lines, f"{case} failed: {str(error).partition(chr(10))[0]}"]
        lines.append(f"{case}: {graph:.1f} ms a step at task 10, {eager:.1f} without graphs")
    return True, lines


def main() -> int:
    started = time.monotonic()
    try:
        found = choose_device() == "cuda"
        lines = [] if found else ["No GPU was found."]
    except BadInput as error:
        found, lines = False, [str(error)]
    works = found
    for part in (run_checks, time_steps) if found else ():
        passed, more = part()
        works, lines = works and passed, lines + more
    gpu = torch.cuda.get_device_name() if found else "no usable GPU"
    print(
        f"\nVerdict: {'PASS' if works else 'FAIL'}, in {time.monotonic() - started:.0f} s",
        f"{gpu}; torch {torch.__version__}, CUDA {torch.version.cuda}; "
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        *lines,
        sep="\n",
    )
    return not works


if __name__ == "__main__":
    sys.exit(main())
