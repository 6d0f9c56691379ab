"""An `Update` and its optimiser, for the length of one `Fit`."""

from typing import Any

import torch
from torch import Tensor

from algos.curves import LOSS, Curves
from algos.data import Batch
from algos.learner import Update
from algos.parts.muon import Muon
from algos.parts.tensors import each

Carried = dict[str, dict[str, Any]]
"""By an update's name and then a parameter's: the parameter's shape and optimiser state."""

FUSED = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, Muon)


class Stepper:
    def __init__(self, update: Update, device: torch.device, place: int) -> None:
        """`place` is the update's among those of its `Fit`, from 0."""
        self.optimizer = update.optimizer(update.parameters)
        self._update, self._device = update, device
        self._prefix = f"{update.continues or f'update {place + 1}'}/" if place else ""
        self._masked: list[Tensor] = [weight for weight, _ in update.masks]
        self._moves = [mask.to(weight.dtype) for weight, mask in update.masks]
        # In place, which keeps the layout. With another, each tensor would take its own kernel.
        self._held = [
            weight.detach().clone().masked_fill_(mask, 0) for weight, mask in update.masks
        ]
        still = {weight for weight, mask in update.masks if not mask.any()}
        self._trained = [one for one in update.parameters if one.requires_grad and one not in still]
        self._rates: dict[int, float] = {}
        """Of each group of a fused optimiser, which has its own on the GPU."""
        self.capturable = False
        """Whether all that the optimiser's step reads is on the GPU, as a graph needs."""

    def start(self, carried: Carried, names: dict[Tensor, str], saved: Any = None) -> None:
        """Take over from the update that this one continues, or from a checkpoint."""
        earlier = carried.pop(self._update.continues, {}) if self._update.continues else {}
        whole = saved or self.optimizer.state_dict()
        for index, weight in enumerate(self._update.parameters):
            shape, state = earlier.get(names[weight], (None, None))
            if shape == list(weight.shape) and not saved:
                whole["state"][index] = state
        if type(self.optimizer) in FUSED:
            # From this device's choices, and not those of the one that saved.
            whole["param_groups"] = self.optimizer.state_dict()["param_groups"]
            if self._device.type == "cuda":
                self._fuse(whole)
        self.optimizer.load_state_dict(whole)

    def _fuse(self, whole: dict[str, Any]) -> None:
        if any(group.get("dampening") for group in whole["param_groups"]):
            return
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        for place, group in enumerate(whole["param_groups"]):
            self._rates[place] = float(group["lr"])
            rate = torch.full((), self._rates[place], device=self._device)
            group.update(lr=rate, fused=True, foreach=False, capturable=True)
            for index in group["params"] if group.get("momentum") else ():
                # The fused SGD wants a buffer for all weights or for none.
                zeros = {"momentum_buffer": torch.zeros_like(weights[index])}
                whole["state"].setdefault(index, zeros)
        self.capturable = True

    def hand_on(self, carried: Carried, names: dict[Tensor, str]) -> None:
        if self._update.continues:
            carried[self._update.continues] = {
                names[weight]: (list(weight.shape), state)
                for weight, state in self.optimizer.state.items()
            }

    def state(self) -> list[Tensor]:
        values = (value for state in self.optimizer.state.values() for value in state.values())
        return [value for value in values if isinstance(value, Tensor) and value.is_cuda]

    def set_rate(self, step: int) -> None:
        if not self._update.rate:
            return
        rates = self._update.rate(step)
        for index, group in enumerate(self.optimizer.param_groups):
            rate = rates[index] if isinstance(rates, tuple) else rates
            if not self.capturable:
                group["lr"] = rate
            elif rate != self._rates.get(index):
                group["lr"].fill_(rate)
                self._rates[index] = rate

    def rates(self) -> dict[str, float]:
        """By the name of each one's curve."""
        return {
            f"lr/{self._prefix}{f'group {index + 1}' if index else ''}".rstrip("/"): float(rate)
            for index, group in enumerate(self.optimizer.param_groups)
            if (rate := self._rates.get(index, group.get("lr"))) is not None
        }

    def step(self, batch: Batch, curves: Curves) -> None:
        terms = self._update.loss(batch)
        values = torch.stack([term.float() for term in terms.values()])
        names = tuple(f"{LOSS}{self._prefix}{name}" for name in terms)
        curves.write(names, values.flatten(1).sum(1) if values.dim() > 1 else values)
        loss = values.sum()
        try:
            if self._trained:
                loss.backward(inputs=self._trained)
            self.optimizer.step()
        finally:
            self.optimizer.zero_grad()
        # Masking the gradient would still let weight decay and momentum move the other entries.
        each("mul_", self._masked, self._moves)
        each("add_", self._masked, self._held)
