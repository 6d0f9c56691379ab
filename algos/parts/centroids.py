"""TaE's centroid-enhanced losses (CEd), as a part that any method can call."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from algos.config import CEdOption, CentroidSettings
from algos.data import Batch, Rows, send
from algos.learner import Do, TaskInfo
from algos.parts.features import Encoder, class_means, encode
from algos.parts.losses import class_weights, mean_over_labels


class Centroids(nn.Module):
    """One learnable vector per class. A class with no image to start from takes no part."""

    present: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.zeros(classes, width))
        self.register_buffer("present", torch.zeros(classes, dtype=torch.bool))

    @torch.no_grad()
    def start(self, encoder: Encoder, rows: Rows) -> None:
        means, present = class_means(*encode(encoder, rows), len(self.vectors))
        self.vectors.copy_(means)
        self.present.copy_(present)

    def terms(self, features: Tensor, batch: Batch, gammas: CentroidSettings) -> dict[str, Tensor]:
        return {
            "min": gammas.gamma2 * mean_over_labels(partial(self.pull, features), batch),
            "max": gammas.gamma3 * self.push(),
        }

    def pull(self, features: Tensor, labels: Tensor) -> Tensor:
        """L_min (Eq. 2) of each image: minus the cosine between its feature and its centroid."""
        # A product with one-hot rows, because the gradient of indexing sums in no fixed order.
        members = labels[:, None] == torch.arange(len(self.vectors), device=labels.device)
        return -F.cosine_similarity(features, members.float() @ self.vectors)

    def push(self) -> Tensor:
        """L_max (Eq. 3): the mean cosine between different centroids; zero with one class."""
        unit = F.normalize(self.vectors, dim=1)
        different = ~torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        pairs = self.present[:, None] & self.present & different
        return (unit @ unit.T).where(pairs, 0).sum() / pairs.sum().clamp(min=1)


class OptionalCEd(nn.Module):
    """The `ced` option of other methods. Switched off, it holds nothing and adds nothing."""

    def __init__(self, config: CEdOption, info: TaskInfo, width: int) -> None:
        super().__init__()
        self._config, self._info = config, info
        self.centroids = Centroids(info.classes, width) if config.ced and info.index else None

    def start(self, encoder: Encoder, rows: Rows) -> list[Do]:
        if (centroids := self.centroids) is None:
            return []
        return [Do("centroids", lambda task, random: centroids.start(encoder, rows))]

    def weights(self, rows: Rows) -> Tensor | None:
        if self.centroids is None:
            return None
        return send(class_weights(rows, self._info, self._config.beta), rows.device)

    def terms(self, features: Tensor, batch: Batch) -> dict[str, Tensor]:
        return self.centroids.terms(features, batch, self._config) if self.centroids else {}
