"""The defaults that have changed. An ID hashes what departs from each field's first default.

To change a default, add it here. A new field needs an entry if its default is not how runs
behaved without it. Reports read this too, so it imports no torch.
"""

from typing import Any, NamedTuple


class Change(NamedTuple):
    first: Any
    today: Any


CHANGED: dict[str, dict[str, Change]] = {
    "DeltaConfig": {
        "backbone": Change("resnet32", "reduced_resnet18"),
        "weight_decay": Change(1e-4, 0.0),
        "pairing": Change(1, 2),
        "projection": Change(128, 0),
        "stage1_passes": Change("one", "separate"),
        "stage2_features": Change("fresh", "unaugmented"),
        "readout": Change("linear", "class_mean"),
    },
    "OnlineConfig": {
        "backbone": Change("resnet32", "reduced_resnet18"),
        "weight_decay": Change(1e-4, 0.0),
        "replay_size": Change(16, 32),
    },
    "TaEConfig": {
        "beta": Change(0.97, 0.95),
        "gamma2": Change(0.5, 1.0),
        "gamma3": Change(0.5, 1.0),
    },
    "SCRConfig": {"replay_size": Change(100, 32)},
    "OnProConfig": {"replay_size": Change(64, 32), "weight_decay": Change(1e-4, 1e-4)},
}
"""By the config class of `algos` that declares the default."""

CONFIGS: dict[str, tuple[str, ...]] = {
    "delta": ("DeltaConfig",),
    "tae": ("TaEConfig",),
    "scr": ("OnlineConfig", "SCRConfig"),
    "onpro": ("OnlineConfig", "OnProConfig"),
} | dict.fromkeys(
    ("er", "aser", "prs", "cbrs", "gss", "er_ace", "derpp", "er_las"), ("OnlineConfig",)
)
"""Those classes for each built-in method, bases first."""


def changes(method: str) -> dict[str, Change]:
    return {
        name: change
        for config in CONFIGS.get(method, ())
        for name, change in CHANGED[config].items()
    }
