"""TaE's Table 2: three ratios, at ten tasks. Each method is tuned on four tasks at ratio 0.1."""

from orchestrator import Final, LongTail, Space

streams = [LongTail("cifar100", ratio=ratio, tasks=10) for ratio in (0.1, 0.05, 0.01)]

space = Space(
    method=["finetune", "ewc", "lwf", "icarl", "foster", "memo", "der", ("tae", {"p": 0.3})],
    stream=streams[0],
    samples=8,
    tune_tasks=4,
    final=Final(seeds=range(3), streams=streams),
)
