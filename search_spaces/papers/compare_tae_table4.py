"""TaE's Table 4: four methods with and without CEd. Each is tuned on four of ten tasks."""

from ray import tune

from orchestrator import Final, LongTail, Space

streams = [LongTail("cifar100", ratio=0.1, tasks=tasks) for tasks in (10, 5, 20)]
ced = {"ced": True, "gamma2": tune.loguniform(0.05, 2.0), "gamma3": tune.loguniform(0.05, 2.0)}

space = Space(
    method=[(name, own) for name in ("lwf", "icarl", "der", "foster") for own in ({}, ced)],
    stream=streams[0],
    samples=8,
    tune_tasks=4,
    final=Final(seeds=range(3), streams=streams),
)
