"""DELTA in fp32 and the default layout, with each image augmented on its own."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import transforms

from benchmarks.plain.common import STANDARDISE, Pictures, batches, count_correct, resnet
from benchmarks.timing.work import BATCH, CLASSES, Pieces, Plan

VIEW = transforms.Compose(
    [
        transforms.ToPILImage(),
        transforms.RandomResizedCrop(32, scale=(0.2, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8),
        transforms.RandomGrayscale(p=0.2),
        transforms.ToTensor(),
    ]
)
MEMORY = 2000


def pieces(plan: Plan) -> Pieces:
    device, size = plan.device, BATCH["delta"]
    encoder, projector, classifier = resnet(), nn.Linear(64, 128), nn.Linear(64, CLASSES)
    everything = nn.ModuleList([encoder, projector, classifier]).to(device)
    stage1, stage2 = (
        torch.optim.SGD(module.parameters(), 1e-3, weight_decay=1e-4)
        for module in (everything, classifier)
    )
    stored, stored_labels = torch.zeros(MEMORY, 3, 32, 32), torch.zeros(MEMORY, dtype=torch.int64)
    offered = 0
    for task in range(plan.tasks):
        stream = batches(Pictures(plan.training_images(task), transforms.ToTensor()), "cpu", size)
        everything.train()
        for kind, steps in plan.blocks():
            for new, new_labels in itertools.islice(stream, steps):
                drawn = np.random.permutation(min(offered, MEMORY))[:size]
                images = torch.cat([new, stored[drawn]])
                images = torch.cat([images, torch.stack([VIEW(image) for image in images])])
                images = STANDARDISE(images.to(device))
                labels = torch.cat([new_labels, stored_labels[drawn]]).repeat(2).to(device)
                prior = (labels.bincount(minlength=CLASSES) / len(labels)).log()

                features = encoder(images)
                loss = F.cross_entropy(classifier(features) + prior, labels)
                descend(stage1, loss + contrastive(projector(features), labels))
                with torch.no_grad():
                    features = encoder(images)
                descend(stage2, F.cross_entropy(classifier(features) + prior, labels))

                for image, label in zip(new, new_labels, strict=True):
                    slot = offered if offered < MEMORY else np.random.randint(offered + 1)
                    if slot < MEMORY:
                        stored[slot], stored_labels[slot] = image, label
                    offered += 1
            yield task, kind, steps
        test = plan.test_images()
        for _ in range(plan.samples):
            count_correct(nn.Sequential(encoder, classifier), test, device)
            yield task, "evaluate", plan.scored


def contrastive(embeddings: Tensor, labels: Tensor) -> Tensor:
    unit = F.normalize(embeddings)
    logits = unit @ unit.T / 0.09
    others = 1 - torch.eye(len(labels), device=labels.device)
    positives = (labels[:, None] == labels) * others
    log_shares = logits - (logits.exp() * others).sum(1, keepdim=True).log()
    return -((positives * log_shares).sum(1) / positives.sum(1)).mean()


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    loss.item()
