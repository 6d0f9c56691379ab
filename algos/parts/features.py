"""Features of whole sets of rows."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.data import Rows, in_batches
from algos.parts.folding import folding

Encoder = Callable[[Tensor], Tensor]


def encode(encoder: Encoder, rows: Rows) -> tuple[Tensor, Tensor]:
    """Features of the unaugmented images, and their labels."""
    with folding({}):
        pairs = [(encoder(batch.images), batch.labels) for batch in in_batches(rows)]
    return torch.cat([pair[0] for pair in pairs]), torch.cat([pair[1] for pair in pairs])


def class_means(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Each class's mean, and whether it has one. The mean of an absent class is zero."""
    members = F.one_hot(labels, classes).T.float()
    counts = members.sum(1)
    return members @ features / counts.clamp(min=1)[:, None], counts > 0
