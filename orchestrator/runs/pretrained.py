"""Backbones named `timm:MODEL`, or `timm:MODEL@FILE` with the weights of a local file."""

import difflib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from algos.parts.backbones import BACKBONES
from orchestrator.errors import BadInput
from orchestrator.store.record import PRETRAINED


class Standardised(nn.Module):
    """A network with the normalisation, and if it needs one the size, that it was trained with."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, facts: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.size = tuple(facts["input_size"][1:]) if facts.get("fixed_input_size") else None
        self.register_buffer("mean", torch.tensor(facts["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(facts["std"]).view(3, 1, 1))

    def set_input_size(self, side: int) -> None:
        """A ViT's position embeddings are resampled. Other fixed sizes stay, and are scaled to."""
        if self.size and self.size != (side, side) and hasattr(self.network, "set_input_size"):
            self.network.set_input_size(img_size=(side, side))  # type: ignore[operator]
            self.size = (side, side)

    def forward(self, images: Tensor) -> Tensor:
        if self.size and images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear")
        return self.network((images - self.mean) / self.deviation)


class Pretrained:
    """A backbone's factory. Once read, its weights travel with it: workers need no model hub."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.model, _, self._file = name.removeprefix(PRETRAINED).partition("@")
        self._weights: dict[str, Tensor] | None = None
        import timm

        # Only timm's own table of models, so that a record's text can choose no place to load from.
        architecture, _, tag = self.model.partition(".")
        tagged = timm.list_pretrained()
        if (
            not timm.is_model(architecture)
            or ":" in self.model
            or (tag and self.model not in tagged)
        ):
            known = [*tagged, *timm.list_models()]
            nearest = difflib.get_close_matches(self.model, known, n=1, cutoff=0)[0]
            raise BadInput(
                f"timm has no model {self.model!r}. The nearest is {PRETRAINED}{nearest}."
            )

    def __call__(self, image_size: int) -> nn.Module:
        backbone = self.untrained(image_size)
        backbone.network.load_state_dict(self.weights())
        return backbone

    def untrained(self, image_size: int) -> Standardised:
        network = self._create(pretrained=False)
        return Standardised(network, network.pretrained_cfg)

    def weights(self) -> dict[str, Tensor]:
        if self._weights is None:
            try:
                with torch.random.fork_rng([]):  # Or the first run to ask would start differently.
                    network = self._from_file() if self._file else self._create(pretrained=True)
            except BadInput:
                raise
            except Exception as error:  # The hub's client and the file readers have many kinds.
                unsafe = isinstance(error, pickle.UnpicklingError)
                cause = "the file holds more than tensors" if unsafe else str(error)[:300]
                raise BadInput(f"Cannot load the weights of {self._name}: {cause}") from None
            self._weights = dict(network.state_dict())
        return self._weights

    def _create(self, pretrained: bool) -> Any:
        import timm

        return timm.create_model(self.model, pretrained=pretrained, num_classes=0)

    def _from_file(self) -> nn.Module:
        from safetensors.torch import load_file

        file, network = Path(self._file).expanduser(), self._create(pretrained=False)
        if file.suffix == ".safetensors":
            state = load_file(file)
        else:
            state = torch.load(file, map_location="cpu", weights_only=True)
            state = state.get("state_dict", state.get("model", state))
        state = {name.removeprefix("module."): value for name, value in state.items()}
        if missing := network.load_state_dict(state, strict=False).missing_keys:
            raise BadInput(f"{file} is not a whole {self.model}: it has no {missing[0]}.")
        return network


def register_if_pretrained(name: str) -> None:
    if name.startswith(PRETRAINED) and name not in BACKBONES:
        BACKBONES[name] = Pretrained(name)


@contextmanager
def without_reading_weights(name: str) -> Iterator[None]:
    """For a model that is about to be loaded from a checkpoint."""
    factory = BACKBONES[name]
    BACKBONES[name] = factory.untrained if isinstance(factory, Pretrained) else factory
    try:
        yield
    finally:
        BACKBONES[name] = factory
