"""Ridge regression on random features, from sums that grow with each task."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ROWS_AT_ONCE = 4096


class RandomRidge(nn.Module):
    """h = ReLU(fR), or f itself if R has no columns. It scores hW."""

    projection: Tensor
    gram: Tensor
    sums: Tensor
    weight: Tensor

    def __init__(self, projection: Tensor) -> None:
        super().__init__()
        width = projection.shape[1] or len(projection)
        self.register_buffer("projection", projection)
        for name, columns in (("gram", width), ("sums", 0), ("weight", 0)):
            self.register_buffer(name, projection.new_zeros(width, columns))

    def add_classes(self, count: int) -> None:
        self.sums, self.weight = F.pad(self.sums, (0, count)), F.pad(self.weight, (0, count))

    def hidden(self, features: Tensor) -> Tensor:
        features = features.to(self.projection.dtype)
        return (features @ self.projection).relu() if self.projection.shape[1] else features

    def add(self, features: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Each image counts by its weight."""
        for start in range(0, len(labels), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            hidden = self.hidden(features[rows])
            weighted = (hidden * weights[rows, None]).T
            self.gram.addmm_(weighted, hidden)
            self.sums.addmm_(weighted, F.one_hot(labels[rows], self.sums.shape[1]).to(hidden.dtype))

    def solve(self, penalty: float) -> None:
        matrix = self.gram.clone()
        matrix.diagonal().add_(penalty)
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if failed:  # Half the work of a general solve, but rounding can defeat a tiny penalty.
            self.weight.copy_(torch.linalg.solve(matrix, self.sums))
        else:
            self.weight.copy_(torch.cholesky_solve(self.sums, factor))

    def forward(self, features: Tensor) -> Tensor:
        return (self.hidden(features) @ self.weight).float()
