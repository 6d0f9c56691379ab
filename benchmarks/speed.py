"""The engine beside a plain PyTorch loop of the same algorithm. On a GPU it needs no Ray."""

import argparse
import os
import statistics
from collections.abc import Sequence

import torch

from algos import hardware
from algos.config import Config
from benchmarks.timing.commands import time_sweep
from benchmarks.timing.machine import matmul_peak, operations
from benchmarks.timing.race import BASELINE, Times, crowd, race
from benchmarks.timing.work import TASKS, Kind, Plan
from orchestrator.runs.device import choose_device

SHARERS = 4


def make_plan(method: str, device: str, samples: int, tasks: int | None) -> Plan:
    on_gpu = device == "cuda"
    return Plan(
        method=method,
        device=device,
        samples=samples,
        warm_up=3 if on_gpu or method == "delta" else 1,
        block=8 if on_gpu else 1,
        scored=1024 if on_gpu else 128,
        tasks=min(tasks or TASKS[method], TASKS[method]),
    )


def print_race(plan: Plan, times: dict[str, Times], peaks: dict[str, float]) -> None:
    def row(name: str, unit: str, samples: dict[str, list[float]]) -> None:
        cells = [f"{_spread(samples[BASELINE], '.4g')} {unit}"]
        for ours in list(samples)[1:]:
            ratios = [
                slow / fast for slow, fast in zip(samples[BASELINE], samples[ours], strict=True)
            ]
            cells.append(
                f"{statistics.median(samples[ours]):.4g} {unit}, {_spread(ratios, '.2f')}×"
            )
        _print_row(name, cells)

    def milliseconds(task: int, kind: Kind) -> dict[str, list[float]]:
        return {name: [1000 * one for one in times[name].each[task, kind]] for name in times}

    last, whole = plan.tasks - 1, {name: times[name].whole_run(plan) for name in times}
    _print_row(f"\n| {plan.method}, {plan.tasks} tasks", list(times), start="")
    print("|---" * (1 + len(times)) + "|")
    row("Whole run", "min", {name: [one / 60 for one in whole[name]] for name in whole})
    row("Step of task 1", "ms", milliseconds(0, "step"))
    row(f"Step of task {last + 1}", "ms", milliseconds(last, "step"))
    row(f"Evaluation after task {last + 1}, an image", "ms", milliseconds(last, "evaluate"))
    _print_row("Peak memory", [f"{one.peak_bytes / 2**30:.2f} GiB" for one in times.values()])
    work = operations(plan.method, plan.tasks)
    shares = [
        work / statistics.median(whole[name]) / peaks.get(name, peaks["fp32"]) for name in times
    ]
    _print_row("Share of that precision's matmul peak", [f"{share:.1%}" for share in shares])


def print_sharing(plan: Plan, precision: str, alone: Times) -> None:
    baseline = 3600 / statistics.median(alone.whole_run(plan))
    print(f"\nRuns an hour on one GPU, beside {baseline:.3g} for the baseline one at a time:")
    for name, contender, processes, streams in (
        (f"the baseline in {SHARERS} processes", BASELINE, SHARERS, 1),
        (f"ours in {SHARERS} processes", precision, SHARERS, 1),
        (f"ours on {SHARERS} CUDA streams of one process", precision, 1, SHARERS),
    ):
        rate = crowd(plan, contender, processes, streams)
        print(f"- {name}: {rate:.3g}, {rate / baseline:.2f}×", flush=True)


def print_sweep(delta: dict[str, Times], precision: str) -> None:
    def typical(name: str, kind: Kind) -> float:
        each = delta[name].each
        return statistics.median(one for key in each if key[1] == kind for one in each[key])

    sweep = time_sweep(min(4, os.cpu_count() or 1), typical(precision, "step"))
    busy = sweep.training / sweep.slots
    plain = sweep.steps * typical(BASELINE, "step") + sweep.scored * typical(BASELINE, "evaluate")
    print(
        f"\nA sweep of {sweep.runs} runs of {sweep.training / sweep.runs:.0f} s on {sweep.slots} "
        f"slots took {sweep.wall:.0f} s: {sweep.wall / busy:.3f}× its training per slot.\n"
        f"The baseline's steps and evaluations alone, on as many slots, come to "
        f"{plain / sweep.slots / sweep.wall:.2f}× that."
    )
    print(", ".join(f"{name}: {seconds:.2f} s" for name, seconds in sweep.start_up.items()))


def _spread(samples: Sequence[float], style: str) -> str:
    return f"{statistics.median(samples):{style}} ({min(samples):{style}}–{max(samples):{style}})"


def _print_row(name: str, cells: Sequence[str], start: str = "| ") -> None:
    print(start + " | ".join([name, *cells]) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3, help="of each measure (default: 3)")
    parser.add_argument("--tasks", type=int, help="time only a run's first tasks")
    parser.add_argument("--no-sweep", action="store_true", help="leave out the part that needs Ray")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    device = choose_device()
    best = hardware.prepare(Config(), device)
    peaks = {one: matmul_peak(device, one) for one in dict.fromkeys([best.precision, "fp32"])}
    print(best.describe())
    print(", ".join(f"{name} peaks at {peak / 1e9:,.0f} GFLOP/s" for name, peak in peaks.items()))
    print(f"Medians, and in brackets the range, of {arguments.samples} samples.")
    for method in TASKS:
        plan = make_plan(method, device, arguments.samples, arguments.tasks)
        times = race(plan, [BASELINE, *peaks])
        print_race(plan, times, peaks)
        if device == "cuda":
            print_sharing(plan, best.precision, times[BASELINE])
    if device == "cpu" and not arguments.no_sweep:
        print_sweep(times, best.precision)


if __name__ == "__main__":
    main()
