"""DELTA's Table 1 on CIFAR-100-LT. Each method is tuned at 20 tasks and 2,000 stored images."""

from orchestrator import Final, LongTail, Space

streams = [LongTail("cifar100", ratio=0.01, tasks=tasks) for tasks in (20, 10)]
one_epoch = {"first_epochs": 1, "epochs": 1, "batch_size": 16, "backbone": "reduced_resnet18"}

space = Space(
    method=["onpro", "scr", "aser", "prs", "cbrs", "gss", ("ltcil", one_epoch), "er", "delta"],
    stream=streams[0],
    params={"memory_size": 2000},
    samples=8,
    final=Final(
        seeds=range(5),
        streams=streams,
        settings=[{"memory_size": size} for size in (500, 1000, 2000)],
    ),
)
