"""The methods on a frozen DINOv2 ViT-B/14, at 140 pixels so that a CPU takes half an hour."""

from ray import tune

from orchestrator import LongTail, Space

space = Space(
    method=[
        "simplecil",
        ("ranpac", {"penalty": tune.grid_search([1e5, 5e5])}),
        ("air", {"gamma": tune.grid_search([30.0, 300.0])}),
    ],
    stream=LongTail("cifar100", ratio=0.01, tasks=10),
    params={"backbone": "timm:vit_base_patch14_dinov2.lvd142m", "input_size": 140},
)
