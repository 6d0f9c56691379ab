"""TaE in fp32 and the default layout, with its frozen branches run one by one."""

import copy
import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import transforms

from benchmarks.plain.common import PLAIN, Pictures, batches, count_correct, resnet
from benchmarks.timing.work import Images, Pieces, Plan


def augmented(side: int) -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.RandomCrop(side, padding=side // 8),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(brightness=63 / 255),
            PLAIN,
        ]
    )


class Expanding(nn.Module):
    def __init__(self, depth: int = 5) -> None:
        super().__init__()
        self.branches = nn.ModuleList([resnet(depth)])
        self.head = nn.Linear(64, 1)

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([branch(images) for branch in self.branches], 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))

    def widen_head(self, classes: int) -> None:
        old, self.head = self.head, nn.Linear(64 * len(self.branches), classes)
        self.head.weight.data[: old.out_features, : old.in_features] = old.weight.data.cpu()


def pieces(plan: Plan) -> Pieces:
    device, model = plan.device, Expanding(plan.depth)
    side = plan.test_images()[0].shape[1]
    memory = (np.empty((0, side, side, 3), np.uint8), np.empty(0, np.int64))
    for task in range(plan.tasks):
        new, classes = plan.training_images(task), (task + 1) * plan.classes_a_task
        both = join(new, memory)
        model.widen_head(classes)
        model.to(device).eval()
        masks, centroids = [], None
        if task:
            masks = select(model, new, device)
            yield task, "select", len(new[1])
            model.branches.append(copy.deepcopy(model.branches[-1]))
            model.branches[:-1].requires_grad_(False)
            model.widen_head(classes)
            features = encode(model.to(device), both, device)
            means = [features[both[1] == label].mean(0) for label in range(classes)]
            centroids = nn.Parameter(torch.stack(means))
            yield task, "centroids", len(both[1])

        trained = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.SGD(
            trained + ([] if centroids is None else [centroids]), 1e-3, 0.9, weight_decay=2e-4
        )
        weights = torch.tensor(0.03 / (1 - 0.97 ** np.bincount(both[1]))).float().to(device)
        held = [weight.detach().clone() for weight in model.branches[-1].parameters()]
        pictures = Pictures(both, augmented(side))
        loader = batches(pictures, device, plan.batch, plan.steps_on(task, len(pictures)))
        model.branches[-1].train()
        for kind, steps in plan.blocks():
            for images, labels in itertools.islice(loader, steps):
                features = model.features(images)
                loss = total_loss(model.head(features), features, labels, weights, centroids)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                for weight, mask, old in zip(trained, masks, held, strict=False):
                    weight.data = torch.where(mask, weight.data, old)
                loss.item()
            yield task, kind, steps

        memory = join(memory, herd(model.eval(), new, device, plan.exemplars))
        yield task, "herd", len(new[1])
        test = plan.test_images(task)
        for _ in range(plan.samples):
            count_correct(model, test, device)
            yield task, "evaluate", plan.scored


def total_loss(
    logits: Tensor, features: Tensor, labels: Tensor, weights: Tensor, centroids: Tensor | None
) -> Tensor:
    if centroids is None:
        return F.cross_entropy(logits, labels)
    weighted = F.cross_entropy(logits, labels, weights / weights.mean(), reduction="none").mean()
    unit, count = F.normalize(centroids), len(centroids)
    push = ((unit @ unit.T).sum() - count) / (count * (count - 1))
    return weighted - 0.5 * F.cosine_similarity(features, centroids[labels]).mean() + 0.5 * push


def select(model: Expanding, images: Images, device: str) -> list[Tensor]:
    model.zero_grad()
    for batch, labels in batches(Pictures(images), device):
        F.cross_entropy(model(batch), labels, reduction="sum").backward()
    scores = [one.grad.abs() for one in model.branches[-1].parameters() if one.grad is not None]
    threshold = torch.cat([score.flatten() for score in scores]).quantile(0.7)
    return [score > threshold for score in scores]


@torch.no_grad()
def encode(model: Expanding, images: Images, device: str) -> Tensor:
    return torch.cat([model.features(batch) for batch, _ in batches(Pictures(images), device)])


def herd(model: Expanding, images: Images, device: str, exemplars: int) -> Images:
    features, (pixels, labels) = F.normalize(encode(model, images, device)).cpu().numpy(), images
    picks: list[int] = []
    for label in np.unique(labels):
        left, total = np.flatnonzero(labels == label), 0
        mean = features[left].mean(0)
        for count in range(1, min(exemplars, len(left)) + 1):
            best = np.linalg.norm(mean - (total + features[left]) / count, axis=1).argmin()
            picks.append(left[best])
            total, left = total + features[left[best]], np.delete(left, best)
    return pixels[picks], labels[picks]


def join(first: Images, second: Images) -> Images:
    return np.concatenate([first[0], second[0]]), np.concatenate([first[1], second[1]])
