"""TaE's Table 5: four methods with and without CEd, on the streams of imagenet100_table6."""

from orchestrator import Final, LongTail, Space

streams = [
    LongTail("imagenet100", ratio=ratio, tasks=10, head=1000, image_size=224)
    for ratio in (0.1, 0.05, 0.01)
]
memories = [{"memory_per_class": count} for count in (20, 10)]

space = Space(
    method=["lwf", "icarl", "der", "foster"],
    stream=streams[0],
    params={"backbone": "resnet18"},
    variants=[{"ced": False}, {"ced": True}],
    final=Final(best=None, streams=streams, settings=memories),
    gpus_per_trial="auto",
)
