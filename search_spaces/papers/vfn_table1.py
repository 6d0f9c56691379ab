"""DELTA's Table 1 on VFN-LT: 74 foods with their natural counts, at 15 and 7 tasks.

Pass --data with the folder that holds Images/, and --train-list and --test-list.
"""

from orchestrator import Final, LongTail, Space

streams = [
    LongTail("vfn-lt", tasks=tasks, first_task=first, image_size=224)
    for tasks, first in ((15, 4), (7, 14))
]
one_epoch = {"first_epochs": 1, "epochs": 1, "batch_size": 16}

space = Space(
    method=["onpro", "scr", "aser", "prs", "cbrs", "gss", ("ltcil", one_epoch), "delta"],
    stream=streams[0],
    params={"backbone": "resnet18"},
    variants=[{"memory_size": size} for size in (500, 1000, 2000)],
    final=Final(best=None, seeds=range(5), streams=streams),
    gpus_per_trial="auto",
)
