"""TaE at ratio 0.01: β, γ and five of the paper's open points, on three tasks at 30 epochs."""

from orchestrator import Final, LongTail, Space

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
    ],
    tune_tasks=3,
    final=Final(settings=[{"epochs": 50}]),
)
