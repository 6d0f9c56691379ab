"""The backbone of the stopped runs, which keeps their checkpoints small."""

from torch import nn

from algos.parts.backbones import register_backbone


@register_backbone
def thin(image_size):
    layers = [nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten())
