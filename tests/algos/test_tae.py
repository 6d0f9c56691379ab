import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from algos.data import Joined
from algos.engine import Cursor
from algos.learner import Task, TaskInfo
from algos.offline.tae import TaE
from algos.parts.feeds import Epochs
from algos.randomness import Random
from tests.support.training import make_engine, readers, safe_points, same, saved, train

TASKS = [[7, 2], [3, 1], [5, 3]]
SECOND = TaskInfo(1, 2, 2)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def paused_at(cursor, **settings):
    engine, data = make_engine(TaE, TASKS, precision="fp32", **settings), readers(TASKS)
    for _ in safe_points(engine, data):
        if engine.cursor == cursor and engine.learner.head.weight.shape[0] == 4:
            return engine.learner.eval(), data
    raise AssertionError("the cursor was never reached")


@pytest.mark.parametrize("expansion", ["branches", "in_place"])
def test_unselected_weights_stay_bit_identical_under_momentum_and_decay(expansion):
    engine = make_engine(TaE, TASKS, p=0.1, momentum=0.9, weight_decay=0.01, expansion=expansion)
    data = readers(TASKS)
    before = flat(train(engine, data[:1]).branches.parameters())
    branches = train(engine, data[:2]).branches
    after, mask = flat(branches.parameters()), flat(mask for _, mask in branches.masks())
    assert mask.sum() == round(0.1 * len(mask))
    assert torch.equal(after[~mask].view(torch.int32), before[~mask].view(torch.int32))
    assert (after[mask] != before[mask]).float().mean() > 0.99


def test_selection_takes_the_largest_summed_gradients_of_the_previous_model():
    learner, data = paused_at(Cursor(1, 0, 0), batch_size=3)
    previous, before = copy.deepcopy(learner.branches.newest), saved(learner.state_dict())
    everything = data[1].fetch(torch.arange(4))
    logits = F.linear(previous(everything.images), learner.head.weight[:, :64], learner.head.bias)
    loss = F.cross_entropy(logits, everything.labels)
    size = flat(torch.autograd.grad(loss, [*previous.parameters()])).abs()

    with torch.no_grad():
        learner.select(Task(SECOND, data[1]), Random(0))
    mask = flat(mask for _, mask in learner.branches.masks())
    assert size[mask].min() >= size[~mask].max() * 0.99 > 0
    changed = [
        name for name, value in learner.state_dict().items() if not same(value, before[name])
    ]
    assert changed == ["branches.differences.0.bits", "branches.differences.0.weights"]


def test_earlier_branches_are_recovered_exactly_from_their_differences():
    engine, data = make_engine(TaE, TASKS, precision="fp32"), readers(TASKS)
    originals = [copy.deepcopy(train(engine, data[:count]).branches.newest) for count in (1, 2, 3)]
    branches, images = engine.learner.branches, data[0].fetch(torch.arange(4)).images
    for original, recovered in zip(originals[:2], branches.earlier_branches(), strict=True):
        assert torch.equal(original(images), recovered(images))
    expected = torch.cat([original(images) for original in originals], 1)
    assert_close(branches(images), expected, atol=1e-3, rtol=1e-3)

    def stored(module):
        return sum(tensor.nbytes for tensor in module.state_dict().values())

    assert stored(branches) < 1.7 * stored(originals[0])


def test_centroids_start_at_the_class_means_of_new_data_and_exemplars():
    learner, data = paused_at(Cursor(1, 2, 0))
    rows = Joined(data[1], learner.memory)
    batch = rows.fetch(torch.arange(len(rows)))
    features = learner.branches(batch.images)
    means = torch.stack([features[batch.labels == label].mean(0) for label in range(4)])
    assert_close(learner.centroids.vectors, means, atol=1e-4, rtol=1e-4)


# Counts of 2, 2, 3 and 1 at β = 1/2 give w = 2/3, 2/3, 4/7 and 1, whose mean is 61/84.
@pytest.mark.parametrize(
    ("factor", "new"),
    [("off", [1, 1]), ("printed", [4 / 7, 1]), ("mean_one", [8 / 11, 14 / 11])],
)
def test_class_weights(factor, new):
    learner, data = paused_at(
        Cursor(1, 0, 0), beta=0.5, memory_per_class=2, new_class_factor=factor
    )
    expected = [56 / 61, 56 / 61, 48 / 61 * new[0], 84 / 61 * new[1]]
    assert learner.class_weights(Task(SECOND, data[1])).tolist() == pytest.approx(expected)


def test_the_gammas_weight_the_three_terms():
    learner, data = paused_at(Cursor(1, 2, 0), gamma1=2.0, gamma2=3.0, gamma3=5.0, reweight=False)
    batch = data[1].fetch(torch.arange(4))
    terms = learner.phases(Task(SECOND, data[1]))[2].updates[0].loss(batch)
    features, centroids = learner.branches(batch.images), F.normalize(learner.centroids.vectors)
    assert_close(terms["ce"], 2 * F.cross_entropy(learner(batch.images), batch.labels))
    assert_close(terms["min"], -3 * (F.normalize(features) * centroids[batch.labels]).sum() / 4)
    assert_close(terms["max"], 5 * ((centroids @ centroids.T).sum() - 4) / 12)


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        ({}, [7, 2, 3, 1, 5, 3]),
        ({"memory_per_class": 2}, [2, 2, 2, 1, 2, 2]),
        ({"memory_size": 18}, [3, 2, 3, 1, 3, 3]),
        ({"memory_size": 3}, [0] * 6),
    ],
)
def test_memory_budgets(settings, stored):
    learner = train(make_engine(TaE, TASKS, **settings), readers(TASKS))
    assert learner.memory.labels.bincount(minlength=6).tolist() == stored


@pytest.mark.parametrize(("epochs", "drops"), [(170, [80, 120, 150]), (34, [16, 24, 30])])
def test_rate_milestones_scale_with_the_epochs(epochs, drops):
    rate = Epochs(readers([[8]])[0], 4, epochs).tenfold_drops(0.1, at=(80, 120, 150), of=170)
    assert [step / 2 for step in range(1, 2 * epochs) if rate(step) != rate(step - 1)] == drops
    assert (rate(0), rate(2 * epochs - 1)) == pytest.approx((0.1, 1e-4))


def test_every_epoch_has_every_image_once_in_a_new_order():
    epochs = Epochs(readers([[1] * 9])[0], 4, 2)
    labels = torch.cat(
        [epochs.feed(step, Random(0)).labels for step in range(epochs.steps)]
    ).tolist()
    assert sorted(labels[:9]) == sorted(labels[9:]) == list(range(9))
    assert labels[:9] != labels[9:]


def test_the_earlier_codes_loss():
    settings = {"weighting": "logits", "centroid_features": "newest", "auxiliary": 2.0}
    learner, data = paused_at(
        Cursor(1, 2, 1), new_class_factor="off", beta=0.5, memory_per_class=2, **settings
    )
    batch = Joined(data[1], learner.memory).fetch(torch.arange(8))
    terms = learner.phases(Task(SECOND, data[1]))[2].updates[0].loss(batch)
    logits = learner(batch.images) / torch.tensor([56, 56, 48, 84]) * 61
    newest, centroids = learner.branches.newest(batch.images), learner.centroids.vectors
    assert_close(terms["ce"], F.cross_entropy(logits, batch.labels), atol=1e-3, rtol=1e-3)
    assert_close(terms["min"], -F.cosine_similarity(newest, centroids[batch.labels]).mean())
    targets = torch.tensor([0, 0, 1, 2])[batch.labels]
    assert_close(terms["auxiliary"], 2 * F.cross_entropy(learner.auxiliary(newest), targets))
