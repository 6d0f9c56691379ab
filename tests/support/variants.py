"""Every method, every shipped variant, and every setting that adds state or another path."""

from algos import METHODS

MODERN = {"optimizer": "muon", "lr": 1e-3, "filter_decay": 0.1, "weight_average": 0.9}
MODERN |= {"test_flip": True, "label_smoothing": 0.1}
TARGETS = {"logit_adjustment": 1.0, "cutmix": 0.5}
OFFLINE = MODERN | TARGETS | {"schedule": "linear", "warmup_steps": 2}
PRINTED = {"projection": 8, "stage1_passes": "one", "stage2_features": "fresh", "readout": "linear"}
EARLIER_CODE = {"weighting": "logits", "first_loss": "full", "centroid_features": "newest"}

VARIANTS = {name: (name, {}) for name in METHODS}
VARIANTS |= {f"{name}-ced": (name, {"ced": True}) for name in ("lwf", "icarl", "der", "foster")}
VARIANTS |= {
    "ltcil": ("ltcil", {"too_few": 0}),
    "delta-printed": ("delta", PRINTED),
    "delta-plus": (
        "delta",
        MODERN | {"memory": "balanced", "view": "light", "readout": "lda", "stage2": False},
    ),
    "delta-adam": (
        "delta",
        {"optimizer": "adam", "lr": 1e-3, "prior": "task", "stage2_features": "reused"},
    ),
    "er-recipe": ("er", MODERN | TARGETS | {"view": "strong", "readout": "class_mean"}),
    "er_las-window": ("er_las", {"window": 3, "optimizer": "adamw", "lr": 1e-3}),
    "icarl-plus": ("icarl", OFFLINE | {"readout": "linear", "feature_distillation": 1.0}),
    "dgr-plus": ("dgr", OFFLINE),
    "tae-plus": ("tae", OFFLINE),
    "tae-earlier-code": ("tae", EARLIER_CODE | {"auxiliary": 1.0, "align": True}),
    "tae-random": (
        "tae",
        {"selection": "random", "new_rows": "class_mean", "head_epochs": 2, "exemplars": "random"},
    ),
    "tae-in-place": (
        "tae",
        {
            "expansion": "in_place",
            "selection": "magnitude",
            "selection_passes": 2,
            "readout": "lda",
        },
    ),
}
