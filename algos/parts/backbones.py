"""ResNets that turn raw pixels into pooled features."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from algos.parts.augment import LARGEST_SMALL_IMAGE, to_float
from algos.parts.folding import folded
from algos.parts.precision import mixed
from algos.parts.registry import register

# CIFAR-100's, for every stream: a stream's own statistics would tell of tasks yet to come.
PIXEL_MEAN = (0.5071, 0.4867, 0.4408)
PIXEL_DEVIATION = (0.2675, 0.2565, 0.2761)


class ConvNorm(nn.Module):
    """Convolution, batch norm, an optional shortcut, and ReLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, rectify: bool = True
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.rectify = rectify
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        norm = self.norm
        if both := folded(self.conv, norm):
            return both(maps, self.rectify, shortcut)
        maps = self.conv(maps)
        if maps.numel() == maps.shape[1]:  # One value a channel has no batch statistics.
            maps = F.batch_norm(maps, norm.running_mean, norm.running_var, norm.weight, norm.bias)
        else:
            maps = norm(maps)
        maps = maps if shortcut is None else maps.add_(shortcut)
        return maps.relu_() if self.rectify else maps


class PaddedShortcut(nn.Module):
    """The CIFAR ResNets' shortcut without parameters: subsample, then add zero channels."""

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps[:, :, ::2, ::2]
        return torch.cat([maps, torch.zeros_like(maps)], 1)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, project: bool) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3)
        self.shortcut: nn.Module = nn.Identity()
        if stride == 2:
            self.shortcut = (
                ConvNorm(inputs, outputs, 1, stride, rectify=False) if project else PaddedShortcut()
            )

    def forward(self, maps: Tensor) -> Tensor:
        """With gradients off, `maps` may be overwritten."""
        return self.second(self.first(maps), self.shortcut(maps))


class Backbone(nn.Module):
    """Turns uint8 images, or floats in [0, 1], into N×`width` fp32 features."""

    width: int
    input_size: int | None = None

    def __call__(self, images: Tensor) -> Tensor:
        images = self.resized(images)
        with mixed(images.device):
            return super().__call__(images).float()

    def resized(self, images: Tensor) -> Tensor:
        if self.input_size in (None, images.shape[-1]):
            return images
        # With antialiasing it is Pillow's bicubic, which pretrained networks were fed.
        size = (self.input_size, self.input_size)
        return F.interpolate(to_float(images), size, mode="bicubic", antialias=True).clamp(0, 1)


class ResNet(Backbone):
    mean: Tensor
    deviation: Tensor

    def __init__(self, widths: Sequence[int], depth: int, project: bool, large_stem: bool) -> None:
        super().__init__()
        self.width = widths[-1]
        for name, values in (("mean", PIXEL_MEAN), ("deviation", PIXEL_DEVIATION)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.stem = (
            nn.Sequential(ConvNorm(3, widths[0], 7, 2), nn.MaxPool2d(3, 2, 1))
            if large_stem
            else nn.Sequential(ConvNorm(3, widths[0], 3))
        )
        self.stages = nn.Sequential()
        for inputs, width in zip([widths[0], *widths], widths, strict=False):
            blocks = [Block(width if index else inputs, width, project) for index in range(depth)]
            self.stages.append(nn.Sequential(*blocks))

    def forward(self, images: Tensor) -> Tensor:
        return pooled(self.stages[-1](self.before_last_stage(images)))

    def before_last_stage(self, images: Tensor) -> Tensor:
        maps = (to_float(images) - self.mean) / self.deviation
        maps = self.stem(maps.contiguous(memory_format=torch.channels_last))
        for stage in list(self.stages)[:-1]:
            maps = stage(maps)
        return maps


def pooled(maps: Tensor) -> Tensor:
    return maps.float().mean((2, 3))


class OwnBackbone(Backbone):
    """Gives a user's network floats in [0, 1], and finds out its width."""

    def __init__(self, network: nn.Module, image_size: int) -> None:
        super().__init__()
        self.network = network
        convolutions = [one for one in network.modules() if isinstance(one, nn.Conv2d)]
        hooks = [one.register_forward_hook(_drop_idle_stride) for one in convolutions]
        with torch.no_grad():
            shape = self.eval()(torch.zeros(2, 3, image_size, image_size)).shape
        for hook in hooks:
            hook.remove()
        if len(shape) != 2 or shape[0] != 2:
            raise ValueError(f"a backbone must return N×width features; 2 images gave {[*shape]}")
        self.width = shape[1]
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        # One image may have no batch statistics.
        with _without(_norms(self), "training") if len(images) == 1 else nullcontext():
            return self.network(to_float(images))


def _drop_idle_stride(conv: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
    """Over one pixel a stride does nothing, but makes oneDNN's bf16 weight gradient garbage."""
    if inputs[0].shape[2:] == (1, 1) and conv.kernel_size == (3, 3) and conv.padding == (1, 1):
        conv.stride = (1, 1)


def resnet32(image_size: int) -> ResNet:
    return ResNet((16, 32, 64), depth=5, project=False, large_stem=False)


def resnet18(image_size: int, base: int = 64) -> ResNet:
    widths = (base, 2 * base, 4 * base, 8 * base)
    return ResNet(widths, depth=2, project=True, large_stem=image_size > LARGEST_SMALL_IMAGE)


def slim_resnet18(image_size: int) -> ResNet:
    return resnet18(image_size, base=20)


def reduced_resnet18(image_size: int) -> ResNet:
    """The slim one as online learning's references have it: torch's initialisation, raw pixels."""
    network = slim_resnet18(image_size)
    network.mean.zero_()
    network.deviation.fill_(1)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
    return network


Factory = Callable[[int], nn.Module]
AnyFactory = TypeVar("AnyFactory", bound=Factory)
BACKBONES: dict[str, Factory] = {
    one.__name__: one for one in (resnet32, reduced_resnet18, slim_resnet18, resnet18)
}
BUILT_IN = frozenset(BACKBONES)


def register_backbone(factory: AnyFactory) -> AnyFactory:
    """Make a class or a function of the image size a value of `backbone`, under its own name."""
    register("backbone", BACKBONES, BUILT_IN, factory)
    return factory


def own_backbones() -> dict[str, Factory]:
    return {name: factory for name, factory in BACKBONES.items() if name not in BUILT_IN}


def make_backbone(name: str, image_size: int, input_size: int | None = None) -> Backbone:
    network = BACKBONES[name](input_size or image_size)
    if input_size and hasattr(network, "set_input_size"):
        network.set_input_size(input_size)  # type: ignore[operator]
    if not isinstance(network, Backbone):
        network = OwnBackbone(network, input_size or image_size)
    if input_size:
        network.input_size = input_size
    return network


@contextmanager
def frozen(module: nn.Module, batch_statistics: bool = False) -> Iterator[None]:
    """Run a module without changing it, in evaluation mode. Batch norm may use the batch's."""
    norms = _norms(module) if batch_statistics else []
    others = [one for one in module.modules() if one not in norms]
    with _without(others, "training"), _without(norms, "track_running_stats"), torch.no_grad():
        yield


def _norms(module: nn.Module) -> list[nn.Module]:
    return [one for one in module.modules() if isinstance(one, nn.BatchNorm1d | nn.BatchNorm2d)]


@contextmanager
def _without(modules: Sequence[nn.Module], switch: str) -> Iterator[None]:
    before = [getattr(module, switch) for module in modules]
    for module in modules:
        setattr(module, switch, False)
    try:
        yield
    finally:
        for module, value in zip(modules, before, strict=True):
            setattr(module, switch, value)
