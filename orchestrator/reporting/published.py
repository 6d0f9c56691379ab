"""The two papers' figures on CIFAR-100-LT, to set beside a table's own."""

import re
from typing import NamedTuple

from orchestrator.reporting.conditions import classes_learnt
from orchestrator.reporting.groups import Group
from orchestrator.reporting.names import METHOD_NAMES

DELTA_PAPER, TAE_PAPER = "Raghavan, He and Zhu (2024)", "Li, Wu, Liu and Ji (2024)"

# Final accuracy at ratio 0.01, by tasks and stored images.
DELTA_1_COLUMNS = [(tasks, memory) for tasks in (20, 10) for memory in (500, 1000, 2000)]
DELTA_1 = {
    "onpro": (14.02, 16.28, 18.01, 16.53, 16.92, 18.85),
    "scr": (12.22, 13.48, 15.88, 16.65, 17.02, 17.58),
    "aser": (8.86, 7.86, 8.18, 12.68, 13.76, 15.90),
    "prs": (7.61, 7.54, 7.03, 7.34, 8.95, 9.01),
    "cbrs": (8.51, 8.66, 8.91, 9.50, 7.22, 7.31),
    "gss": (5.16, 5.22, 5.09, 8.97, 10.12, 9.96),
    "ltcil": (3.01, 2.67, 2.43, 1.76, 2.36, 3.76),
    "delta": (16.53, 17.71, 19.93, 20.25, 21.06, 22.47),
}
# Final accuracy at 20 tasks and 2,000 stored images.
DELTA_2_RATIOS = (0.005, 0.03, 0.07, 0.1, 1.0)
DELTA_2 = {
    "scr": (3.59, 4.11, 8.34, 6.12, 20.74),
    "cbrs": (7.60, 8.88, 9.47, 10.26, 15.79),
    "delta": (18.02, 20.21, 23.60, 24.28, 33.23),
}
# Final and incremental accuracy at ten tasks.
TAE_2_RATIOS = (0.1, 0.05, 0.01)
TAE_2 = {
    "finetune": ((7.8, 22.42), (7.57, 20.98), (5.83, 15.36)),
    "ewc": ((8.88, 22.37), (8.45, 20.98), (5.63, 14.92)),
    "lwf": ((16.82, 33.51), (16.94, 28.45), (11.56, 20.39)),
    "icarl": ((34.43, 44.82), (33.63, 41.64), (14.32, 22.68)),
    "foster": ((42.89, 53.82), (39.86, 47.28), (15.17, 21.72)),
    "memo": ((43.02, 50.94), (40.08, 46.31), (21.0, 26.39)),
    "der": ((44.43, 50.74), (39.24, 44.37), (22.89, 28.44)),
    "tae": ((46.84, 54.43), (40.87, 48.29), (23.54, 29.69)),
}


class Quote(NamedTuple):
    scores: dict[str, float]
    source: str


def quote(group: Group) -> Quote | None:
    """What was published for this method under these conditions, if anything."""
    if not _on_the_papers_data(group):
        return None
    record = group.first
    method, ratio, tasks = record.method, record.stream["ratio"], record.tasks
    # A variant with a name of its own, such as DELTA+, is not the paper's method.
    if not re.match(rf"{re.escape(METHOD_NAMES.get(method, method))}(?![\w+-])", group.title):
        return None
    columns = [(tasks, f"{memory:,} in all") for tasks, memory in DELTA_1_COLUMNS]
    if method in DELTA_1 and ratio == 0.01 and (tasks, group.memory) in columns:
        final = DELTA_1[method][columns.index((tasks, group.memory))]
        return Quote({"final_accuracy": final}, f"Table 1 of {DELTA_PAPER}")
    if method in DELTA_2 and ratio in DELTA_2_RATIOS and (tasks, group.memory) == columns[2]:
        final = DELTA_2[method][DELTA_2_RATIOS.index(ratio)]
        return Quote({"final_accuracy": final}, f"Table 2 of {DELTA_PAPER}")
    # TaE's text gives 2,000 images, and its Table 1 gives 20 a class, or 5 at ratio 0.01.
    budgets = ["none", "2,000 in all", "20 a class", *["5 a class"] * (ratio == 0.01)]
    if method in TAE_2 and ratio in TAE_2_RATIOS and tasks == 10 and group.memory in budgets:
        final, incremental = TAE_2[method][TAE_2_RATIOS.index(ratio)]
        doubt = ", which gives both 2,000 images and 5 a class at ρ = 0.01" * (ratio == 0.01)
        scores = {"final_accuracy": final, "incremental_accuracy": incremental}
        return Quote(scores, f"Table 2 of {TAE_PAPER}{doubt}")
    return None


def _on_the_papers_data(group: Group) -> bool:
    record, stream = group.first, group.first.stream
    return (
        "cifar100" in re.sub(r"[\W_]", "", stream["source"].lower())
        and (record.split, stream["order"], classes_learnt(record)) == ("test", "shuffled", 100)
        and len(set(stream["task_sizes"])) == 1
        and not (record.quick or record.pretrained)
    )
