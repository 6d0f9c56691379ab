"""A method that trains in milliseconds and misbehaves on request. Spaces import it as a sibling."""

import os
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

from algos.config import Config
from algos.learner import Fit, Learner, Update
from algos.parts.augment import to_float
from algos.parts.feeds import Epochs
from algos.parts.heads import GrowingLinear


@dataclass(frozen=True, kw_only=True)
class ToyConfig(Config):
    batch_size: int = 32
    fault: str = "none"
    faulty_task: int = 1
    pause: float = 0.0
    """Seconds to sleep in each step."""
    spy: str = ""
    """A folder in which each step leaves a line, and in which a file `hold` stalls task 3."""


class Toy(Learner):
    Config = ToyConfig

    def __init__(self, config, image_size):
        super().__init__(config, image_size)
        self.head = GrowingLinear()

    def grow(self, info):
        self.head.grow(info.classes, 3 * self.image_size**2)

    def phases(self, task):
        epochs = Epochs(task.data, self.config.batch_size, 2)
        update = Update(
            parameters=[*self.parameters()],
            optimizer=partial(torch.optim.SGD, lr=self.config.lr / 10, momentum=0.5),
            loss=partial(self.loss, task.info.index),
        )
        return [Fit(name="toy", steps=epochs.steps, feed=epochs.feed, updates=[update])]

    def loss(self, task, batch):
        config = self.config
        time.sleep(config.pause)
        if config.spy:
            with Path(config.spy, "steps").open("a") as file:
                file.write(
                    f"{os.getpid()} {task} {os.environ.get('CUDA_VISIBLE_DEVICES') or '-'}\n"
                )
            # Long enough to stay in the task for a minute, and short enough to stop when asked.
            deadline = time.monotonic() + 6
            while task == 2 and Path(config.spy, "hold").exists() and time.monotonic() < deadline:
                time.sleep(0.1)
        loss = F.cross_entropy(self(batch.images), batch.labels)
        return {"ce": self.misbehave(loss) if task == config.faulty_task else loss}

    def misbehave(self, loss):
        fault = self.config.fault
        if fault == "raise":
            print("a last word")
            raise RuntimeError("=1+1 <b>broken</b>")
        if fault == "exit":
            os._exit(1)
        if fault == "hang":
            time.sleep(1e6)
        if fault == "memory":
            import ray

            group = ray.util.get_current_placement_group()
            if group.bundle_specs[0]["GPU"] < 1:
                raise torch.OutOfMemoryError("CUDA out of memory")
        return loss * torch.nan if fault == "nan" else loss

    def forward(self, images):
        return self.head(F.dropout(to_float(images).flatten(1), 0.1, self.training))
