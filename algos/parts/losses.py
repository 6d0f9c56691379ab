"""Losses and class weights. Shapes never depend on the data, so none waits for the device."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.data import Batch, Rows
from algos.learner import TaskInfo

DISTILLATION_TEMPERATURE = 2


def supervised_contrastive(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Khosla et al.'s L_out, averaged over the anchors that have a positive."""
    unit = F.normalize(embeddings.float(), dim=1)
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    similarities = (unit @ unit.T / temperature).masked_fill(itself, torch.finfo().min)
    positive = (labels[:, None] == labels) & ~itself
    positives = positive.sum(1)
    per_anchor = -similarities.log_softmax(1).where(positive, 0).sum(1) / positives.clamp(min=1)
    return per_anchor.sum() / (positives > 0).sum().clamp(min=1)


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Of each image. A class whose logit is −∞ drops out, of the smoothing too."""
    log_chances = logits.log_softmax(1)
    losses = F.nll_loss(log_chances, labels, reduction="none")
    if smoothing:
        present = logits != -torch.inf
        losses = losses.lerp(-log_chances.where(present, 0).sum(1) / present.sum(1), smoothing)
    return losses


def mean_over_labels(each_image: Callable[[Tensor], Tensor], batch: Batch) -> Tensor:
    """The mean of a loss that depends on labels. A mixed image has two."""
    losses = each_image(batch.labels)
    if "partners" in batch.extra:
        losses = losses.lerp(each_image(batch.extra["partners"]), batch.extra["shares"])
    return losses.mean()


def equalisation(logits: Tensor, labels: Tensor, counts: Tensor, smoothing: float = 0.0) -> Tensor:
    """Cross-entropy of logits + log P. A class with a count of zero drops out of the softmax."""
    return cross_entropy(logits + (counts / counts.sum()).log(), labels, smoothing).mean()


def distillation(logits: Tensor, teacher: Tensor, weights: Tensor | float = 1) -> Tensor:
    """Cross-entropy against the teacher's softened probabilities, without the factor T²."""
    targets = (teacher / DISTILLATION_TEMPERATURE).softmax(1) * weights
    targets = targets / targets.sum(1, keepdim=True)
    return F.cross_entropy(logits[:, : teacher.shape[1]] / DISTILLATION_TEMPERATURE, targets)


def auxiliary_loss(logits: Tensor, batch: Batch, old_classes: int) -> Tensor:
    """DER's, for a head whose class 0 stands for every old class."""
    return mean_over_labels(
        lambda labels: cross_entropy(logits, (labels - old_classes + 1).clamp(min=0)), batch
    )


def count_labels(labels: Tensor, classes: int) -> Tensor:
    """`bincount`, without its look at the largest label."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).sum(0)


def effective_number_weights(counts: Tensor, beta: float) -> Tensor:
    """(1 − β) / (1 − β^n), and zero for a class without images."""
    return torch.where(counts > 0, (1 - beta) / (1 - beta ** counts.double()), 0).float()


def to_mean_one(weights: Tensor) -> Tensor:
    """Scale so that the classes that have a weight average 1."""
    return weights * (weights > 0).sum() / weights.sum()


def class_weights(rows: Rows, info: TaskInfo, beta: float, new_factor: str = "mean_one") -> Tensor:
    """TaE's Eq. 5 and 6, from the counts of `rows`."""
    old = info.old_classes
    effective = effective_number_weights(rows.labels.bincount(minlength=info.classes), beta)
    weights = to_mean_one(effective)
    if new_factor != "off":
        weights[old:] *= (
            effective[old:] if new_factor == "printed" else to_mean_one(effective[old:])
        )
    return weights
