"""TaE's Table 6: ImageNet-100 at three ratios, in ten tasks.

Pass --data with ImageNet's train/ and val/, and --classes with your 100: the paper does not list
its own. It keeps 20 exemplars a class, but 10 at ratio 0.01, so every stream is run with both.
"""

from orchestrator import Final, LongTail, Space

streams = [
    LongTail("imagenet100", ratio=ratio, tasks=10, head=1000, image_size=224)
    for ratio in (0.1, 0.05, 0.01)
]
memories = [{"memory_per_class": count} for count in (20, 10)]

space = Space(
    method=["lwf", "icarl", "foster", "memo", "der", "tae"],
    stream=streams[0],
    params={"backbone": "resnet18"},
    final=Final(best=None, streams=streams, settings=memories),
    gpus_per_trial="auto",
)
