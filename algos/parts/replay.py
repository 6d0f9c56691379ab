"""The step that the online methods share: retrieve, update once, then offer the batch to memory."""

from collections.abc import Callable, Iterable, Sequence

from torch import Generator, Tensor, nn
from torch.optim import Optimizer

from algos.config import OnlineConfig, OnlineRecipe, settings_of
from algos.data import Batch, Rows, send_together
from algos.learner import Fit, Task, Update
from algos.parts import recipe
from algos.parts.feeds import Augmentation, OnePass
from algos.parts.losses import count_labels
from algos.randomness import Random

PER_IMAGE = ("partners", "shares")


def one_pass(
    config: OnlineConfig,
    task: Task,
    parameters: Iterable[nn.Parameter],
    *,
    retrieve: Callable[[Batch, Generator], Batch],
    loss: recipe.Loss,
    store: Callable[[Rows, Tensor, Generator], None],
    optimizer: Callable[[Sequence[nn.Parameter]], Optimizer] | None = None,
    views: Augmentation | None = None,
) -> Fit:
    """`retrieve` turns the stream batch into the step's batch, which the recipe then augments.

    With `views`, the images stay as they are instead, and one view of each follows them.
    """
    stream, settings = OnePass(task.data, config.batch_size), settings_of(OnlineRecipe, config)
    augmentation = views or Augmentation(settings.view, settings.cutmix)
    augments = views or settings.view != "none" or settings.cutmix > 0

    def feed(step: int, random: Random) -> Batch:
        generator = random("retrieve", step)
        batch = retrieve(task.data.fetch(stream.indices(step)), generator)
        if augments:
            draws = augmentation.draw(len(batch), generator if views else random("augment", step))
            sent = send_together([*draws.values()], task.data.device)
            batch.extra.update(zip(draws, sent, strict=True))
        return batch

    def prepare(batch: Batch) -> Batch:
        if views:
            return views.both(batch)
        if settings.logit_adjustment:
            batch.extra["counts"] = count_labels(batch.labels, task.info.classes)
        return augmentation.apply(batch) if augments else batch

    def after_step(step: int, random: Random) -> None:
        store(task.data, stream.indices(step), random("store", step))

    update = Update(
        parameters=list(parameters),
        optimizer=optimizer or recipe.optimizer(config, config.weight_decay),
        loss=loss,
        continues="stream",
    )
    return Fit(
        name="stream",
        steps=stream.steps,
        feed=feed,
        prepare=prepare,
        capture_prepare=augmentation.capturable,
        updates=[update],
        after_step=after_step,
    )


def beside(stream: Batch, replay: Batch) -> Batch:
    """One batch, which `apart` can split again for a forward pass each."""
    batch = stream + replay
    batch.extra["stream labels"] = stream.labels
    return batch


def apart(batch: Batch) -> tuple[Batch, Batch]:
    streamed = len(batch.extra["stream labels"])
    return part(batch, slice(streamed)), part(batch, slice(streamed, None))


def part(batch: Batch, rows: slice) -> Batch:
    extra = {name: one[rows] if name in PER_IMAGE else one for name, one in batch.extra.items()}
    return Batch(batch.images[rows], batch.labels[rows], extra)
