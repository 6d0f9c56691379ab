"""Named sets of settings, for spaces to build on."""

from typing import Any

DELTA_PRINTED: dict[str, Any] = {
    "backbone": "resnet32",
    "weight_decay": 1e-4,
    "pairing": 1,
    "projection": 128,
    "stage1_passes": "one",
    "stage2_features": "fresh",
    "readout": "linear",
}
"""DELTA as its paper's text describes it."""

DELTA_PLUS: dict[str, Any] = DELTA_PRINTED | {
    "backbone": "slim_resnet18",
    "projection": 0,
    "stage2": False,  # It trains the linear head only, which the read-out replaces.
    "optimizer": "muon",
    "lr": 8e-3,
    "memory": "balanced",
    "view": "light",
    "weight_average": 0.97,
    "readout": "lda",
    "test_flip": True,
}

MODERN: dict[str, Any] = {
    "optimizer": "muon",
    "lr": 8e-3,
    "filter_decay": 0.1,
    "first_weight_decay": 0.0,
    "weight_decay": 0.0,
    "schedule": "linear",
    "warmup_steps": 10,
    "batch_size": 64,
    "label_smoothing": 0.1,
    "logit_adjustment": 1.0,
    "test_flip": True,
    "readout": "linear",
}
"""Our recipe for offline methods."""
