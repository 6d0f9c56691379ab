"""How an offline phase trains: PyCIL's way, or as the config's `OfflineRecipe` settings say."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from algos.config import (
    Drops,
    OfflineRecipe,
    Recipe,
    ScheduleConfig,
    Smoothing,
    Targets,
    settings_of,
)
from algos.data import Batch, Rows, send
from algos.learner import Fit, Task, Update
from algos.parts.feeds import Augmentation, Epochs
from algos.parts.losses import cross_entropy, mean_over_labels
from algos.parts.muon import Muon

Loss = Callable[[Batch], Mapping[str, Tensor]]


def first_task(
    config: ScheduleConfig,
    task: Task,
    parameters: Iterable[nn.Parameter],
    logits: Callable[[Tensor], Tensor],
) -> Fit:
    """With cross-entropy, for a method that has no loss of its own there."""
    return first_task_with(config, task, parameters, partial(_plain_loss, config, logits))


def _plain_loss(config: Any, logits: Callable[[Tensor], Tensor], batch: Batch) -> dict[str, Tensor]:
    return {"ce": classification(config, logits(batch.images), batch)}


def first_task_with(
    config: ScheduleConfig, task: Task, parameters: Iterable[nn.Parameter], loss: Loss
) -> Fit:
    feed, decay = epochs_over(config, task.data, config.first_epochs), config.first_weight_decay
    return fit("first task", config, feed, parameters, loss, decay, config.FIRST_DROPS)


def later_task(
    config: ScheduleConfig,
    rows: Rows,
    parameters: Iterable[nn.Parameter],
    loss: Loss,
    *,
    epochs: int,
    masks: Sequence[tuple[nn.Parameter, Tensor]] = (),
    name: str = "train",
) -> Fit:
    feed = epochs_over(config, rows, epochs)
    return fit(name, config, feed, parameters, loss, config.weight_decay, config.DROPS, masks)


def epochs_over(config: ScheduleConfig, rows: Rows, epochs: int) -> Epochs:
    recipe = settings_of(OfflineRecipe, config)
    return Epochs(rows, config.batch_size, epochs, Augmentation(recipe.view, recipe.cutmix))


def fit(
    name: str,
    config: ScheduleConfig,
    feed: Epochs,
    parameters: Iterable[nn.Parameter],
    loss: Loss,
    weight_decay: float,
    drops: Drops,
    masks: Sequence[tuple[nn.Parameter, Tensor]] = (),
) -> Fit:
    recipe = settings_of(OfflineRecipe, config)
    counts = send(feed.rows.labels.bincount(), feed.rows.device)

    def prepare(batch: Batch) -> Batch:
        batch.extra["counts"] = counts
        return feed.augmentation.apply(batch)

    update = Update(
        parameters=list(parameters),
        masks=masks,
        optimizer=optimizer(config, weight_decay, config.momentum),
        rate=schedule(recipe, feed, config.lr, drops),
        loss=loss,
    )
    return Fit(
        name=name,
        steps=feed.steps,
        feed=feed.pick,
        prepare=prepare,
        capture_prepare=feed.augmentation.capturable,
        updates=[update],
        average=recipe.weight_average,
    )


def schedule(
    recipe: OfflineRecipe, feed: Epochs, lr: float, drops: Drops
) -> Callable[[int], float]:
    at, of = drops if recipe.milestones is None else (recipe.milestones, 1)
    rate = {
        "steps": feed.tenfold_drops(lr, at, of),
        "cosine": feed.cosine(lr),
        "linear": feed.linear(lr),
    }[recipe.schedule]
    return lambda step: rate(step) * min(1, (step + 1) / max(1, recipe.warmup_steps))


def optimizer(
    config: Any, weight_decay: float, momentum: float = 0.0, **adam: Any
) -> Callable[[Any], torch.optim.Optimizer]:
    recipe = settings_of(Recipe, config)
    kinds: dict[str, Callable[..., torch.optim.Optimizer]] = {
        "sgd": partial(torch.optim.SGD, momentum=momentum),
        "adam": partial(torch.optim.Adam, **adam),
        "adamw": partial(torch.optim.AdamW, **adam),
        "muon": partial(Muon, filter_decay=recipe.filter_decay, **adam),
    }
    return partial(kinds[recipe.optimizer], lr=config.lr, weight_decay=weight_decay)


def classification(
    config: Any, logits: Tensor, batch: Batch, weights: Tensor | None = None, first: int = 0
) -> Tensor:
    """Cross-entropy with the config's smoothing and adjustment, and the batch's CutMix.

    Only the classes from `first` on take part. `weights` has one for each class.
    """
    if strength := settings_of(Targets, config).logit_adjustment:
        logits = logits + strength * batch.extra["counts"].log()
    smoothing = settings_of(Smoothing, config).label_smoothing

    def each_image(labels: Tensor) -> Tensor:
        losses = cross_entropy(logits[:, first:], labels - first, smoothing)
        return losses if weights is None else losses * weights[labels]

    return mean_over_labels(each_image, batch)
