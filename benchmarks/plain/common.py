"""ResNet-32, a data set of PIL images, and evaluation."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

from algos.parts.backbones import PIXEL_DEVIATION, PIXEL_MEAN
from benchmarks.timing.work import Images

STANDARDISE = transforms.Normalize(PIXEL_MEAN, PIXEL_DEVIATION)
PLAIN = transforms.Compose([transforms.ToTensor(), STANDARDISE])
GPU_WORKERS = 3


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, self.stride, 1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        residual = self.norm2(self.conv2(F.relu(self.norm1(self.conv1(maps)), inplace=True)))
        if self.stride == 2:
            maps = F.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, 0, maps.shape[1]))
        return F.relu(residual + maps, inplace=True)


def resnet(depth: int = 5) -> nn.Module:
    """By default, ResNet-32."""
    widths = [16] * (depth + 1) + [32] * depth + [64] * depth
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 1, 1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        *map(BasicBlock, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


class Pictures(Dataset[tuple[Tensor, int]]):
    def __init__(self, images: Images, transform: Callable[[Image.Image], Tensor] = PLAIN) -> None:
        (self.pixels, self.labels), self.transform = images, transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), int(self.labels[index])


def batches(
    pictures: Pictures, device: str, size: int = 128, steps: int | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """One pass, or `steps` shuffled batches. The workers start once, which flatters the loop."""
    loader = DataLoader(
        pictures,
        size,
        sampler=RandomSampler(pictures, num_samples=steps * size) if steps else None,
        num_workers=GPU_WORKERS if steps and device == "cuda" else 0,
    )
    for images, labels in loader:
        yield images.to(device), labels.to(device)


@torch.no_grad()
def count_correct(model: nn.Module, images: Images, device: str) -> int:
    model.eval()
    return sum(
        int((model(batch).argmax(1) == labels).sum())
        for batch, labels in batches(Pictures(images), device)
    )
