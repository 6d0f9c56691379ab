"""What tables and figures call methods and metrics."""

import re

from orchestrator.errors import unknown
from orchestrator.store.metrics import RANKING

# The order gives each its colour, and keeps those of one paper's table apart.
METHOD_NAMES = {
    "delta": "DELTA", "er": "ER", "scr": "SCR", "onpro": "OnPro", "aser": "ASER",
    "prs": "PRS", "cbrs": "CBRS", "gss": "GSS", "ltcil": "LT-CIL", "joint": "Joint",
    "tae": "TaE", "icarl": "iCaRL", "der": "DER", "memo": "MEMO", "foster": "FOSTER",
    "lwf": "LwF", "ewc": "EWC", "finetune": "Finetune", "er_ace": "ER-ACE", "dgr": "DGR",
    "simplecil": "SimpleCIL", "ranpac": "RanPAC", "air": "AIR", "derpp": "DER++",
    "er_las": "ER-LAS",
}  # fmt: skip
UPPER_BOUND = "joint"
DATA_NAMES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}

METRIC_NAMES = {
    "final_accuracy": "final accuracy",
    "incremental_accuracy": "incremental accuracy",
    "mean_class_accuracy": "mean accuracy per class",
    "forgetting": "forgetting",
    "head_accuracy": "head accuracy",
    "middle_accuracy": "middle accuracy",
    "tail_accuracy": "tail accuracy",
    "model_bytes": "model bytes",
    "exemplar_bytes": "exemplar bytes",
    "train_seconds": "training seconds",
}


def find_metric(name: str) -> str:
    """From its name in a space, or the shorter one in `results.csv`."""
    for metric, short in RANKING.items():
        if name in (metric, short):
            return metric
    raise unknown("metric", name, RANKING)


def metric_heading(metric: str) -> str:
    return RANKING[metric].replace("_", " ").capitalize()


def in_percent(metric: str) -> bool:
    return not metric.endswith(("_bytes", "_seconds"))


def number_text(metric: str, value: float) -> str:
    return f"{value:,.0f}" if metric.endswith("_bytes") else f"{value:.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def slug(text: str) -> str:
    """For a file's name or a LaTeX label. Without dots, which older LaTeX takes for a suffix."""
    plain = re.sub(r"(?<=\d),(?=\d{3})", "", text.lower()).replace("+", "-plus")
    return "-".join(re.findall(r"[a-z0-9]+", plain.replace("ρ", "ratio")))[:100]
