"""TaE at ratio 0.01: its open points and its first author's earlier code, on three tasks."""

from orchestrator import Final, LongTail, Space

earlier = {
    "beta": 0.95,
    "gamma2": 1.0,
    "gamma3": 1.0,
    "first_loss": "full",
    "centroid_features": "newest",
    "weighting": "logits",
}

space = Space(
    method="tae",
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params={"epochs": 30},
    variants=[
        {},
        {"beta": 0.9},
        {"beta": 0.99},
        {"beta": 0.99, "gamma2": 2.0, "gamma3": 2.0},
        {"new_rows": "class_mean"},
        {"new_class_factor": "off"},
        {"new_class_factor": "off", "gamma2": 0.1, "gamma3": 0.1},
        {"new_class_factor": "off", "head_epochs": 10},
        {"new_class_factor": "off", "expansion": "in_place"},
        {"new_class_factor": "off", "selection": "magnitude"},
        {"readout": "class_mean"},
        {"beta": 0.95, "gamma2": 1.0, "gamma3": 1.0},
        {"weighting": "logits"},
        {"first_loss": "full"},
        {"centroid_features": "newest"},
        {"auxiliary": 1.0, "align": True},
        earlier,
        earlier | {"new_class_factor": "off", "auxiliary": 1.0, "align": True},
    ],
    tune_tasks=3,
    final=Final(settings=[{"epochs": 50}]),
)
