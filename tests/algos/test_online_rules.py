"""Each online baseline's own rule, against values worked out another way."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from algos import METHODS
from algos.data import Batch, Reader
from algos.learner import Task, TaskInfo
from algos.online import onpro
from algos.online.aser import shapley_values
from algos.online.cbrs import ClassBalancingReservoir
from algos.online.gss import ScoredMemory
from algos.online.prs import PartitioningReservoir
from algos.randomness import Random
from tests.support.properties import seeded
from tests.support.training import SIZE, make_engine, readers, train

pytestmark = pytest.mark.usefixtures("shallow_resnet")
CPU = torch.device("cpu")


def seed(number):
    return torch.Generator().manual_seed(number)


def rows_of(labels, shades=None, size=1):
    shades = np.array(shades or range(len(labels)), np.uint8)
    return Reader(np.tile(shades[:, None, None, None], (1, size, size, 3)), np.array(labels), CPU)


def offered(memory, labels, number=0):
    memory.offer(rows_of(labels), torch.arange(len(labels)), seed(number))
    return memory


def cross_entropy(logits, labels):
    rows = zip(logits.tolist(), labels.tolist(), strict=True)
    return np.mean([math.log(sum(map(math.exp, row))) - row[label] for row, label in rows])


def third_task(name, **settings):
    """The learner, and the `Fit` and first batch of a task with classes 3 and 4."""
    learner = train(make_engine(METHODS[name], precision="fp32", **settings), readers()[:2])
    learner.grow(info := TaskInfo(2, 3, 2))
    fit = learner.phases(Task(info, readers()[2]))[0]
    return learner, fit, fit.prepare(fit.feed(0, Random(0)))


@pytest.mark.parametrize(
    ("name", "shares"), [("er", (1, 1)), ("gss", (1, 1)), ("cbrs", (0.2, 0.8))]
)
def test_stream_and_replay_have_a_cross_entropy_each(name, shares):
    learner, fit, batch = third_task(name, replay_size=6)
    assert len(batch) == 10 and batch.labels[4:].max() < 3 <= batch.labels[:4].min()
    parts = [
        cross_entropy(learner(batch.images[rows]), batch.labels[rows])
        for rows in (slice(4), slice(4, 10))
    ]
    loss = sum(fit.updates[0].loss(batch).values()).item()
    assert loss == pytest.approx(np.dot(shares, parts), rel=1e-5)


def test_scr_contrasts_two_views_and_reviews_with_a_tenth_of_the_gradient():
    learner, fit, batch = third_task("scr", replay_size=2)
    assert (len(batch.images), len(batch.labels)) == (12, 12)
    views = [learner.train().encoder(batch.images[start : start + 6]) for start in (0, 6)]
    unit = learner.projector(torch.cat(views)).detach().double().numpy()
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    labels, scores, losses = batch.labels.tolist(), np.exp(unit @ unit.T / 0.1), []
    for i in range(12):
        positives = [p for p in range(12) if p != i and labels[p] == labels[i]]
        losses.append(-np.log(scores[i, positives] / (scores[i].sum() - scores[i, i])).mean())
    for phase, name, share in (
        (fit, "contrastive", 1),
        (learner.review(), "review/contrastive", 0.1),
    ):
        loss = phase.updates[0].loss(batch)[name].item()
        assert loss == pytest.approx(share * np.mean(losses), rel=1e-4)


@seeded
@given(st.lists(st.booleans(), min_size=3, max_size=5), st.integers(1, 3), st.randoms())
def test_aser_values_are_shapley_values_by_their_definition(matches, k, draws):
    count = len(matches)
    distances = draws.sample(range(1, 20), count)

    def vote(members):
        return sum(matches[one] for one in sorted(members, key=distances.__getitem__)[:k]) / k

    orders, expected = list(itertools.permutations(range(count))), np.zeros(count)
    for order, place in itertools.product(orders, range(count)):
        expected[order[place]] += (vote(order[: place + 1]) - vote(order[:place])) / len(orders)
    positions = torch.tensor(distances).float()[:, None]
    values = shapley_values(torch.zeros(1, 1), positions, torch.tensor([matches]), k)
    assert values[0].tolist() == pytest.approx(expected, abs=1e-6)


class Shade(torch.nn.Module):
    def forward(self, images):
        return images.float().mean((1, 2, 3))[:, None]


def aser_holding(labels, shades, **settings):
    engine = make_engine(METHODS["aser"], memory_size=len(labels), neighbours=1, **settings)
    learner = engine.learner
    learner.grow(TaskInfo(0, 0, 3))
    learner.network.backbone = Shade()
    learner.store(rows_of(labels, shades, SIZE), torch.arange(len(labels)), seed(0))
    learner.memory.offered += 1
    return learner


def test_aser_replays_what_helps_the_memory_and_clashes_with_the_stream():
    learner = aser_holding([0, 0, 1, 1], [10, 12, 200, 202], replay_size=1, drawn_per_class=1)
    # Both candidates serve their class equally. One also wins the vote on the stream's image.
    for label, replayed in ((0, 1), (1, 0)):
        stream = rows_of([label], [100], SIZE).fetch(torch.arange(1))
        assert learner.retrieve(stream, seed(0)).labels.tolist() == [label, replayed]


def test_aser_stores_a_typical_image_and_drops_a_misleading_one():
    for shade, stored in ((11, True), (201, False)):
        learner = aser_holding([0, 0, 1, 1], [10, 14, 200, 204], drawn_per_class=1)
        learner.balanced_draws = lambda generator: (torch.tensor([0, 2]), None)
        learner.store(rows_of([0], [shade], SIZE), torch.arange(1), seed(0))
        assert (shade in learner.memory.pixels[:4, 0]) == stored and len(learner.memory) == 4


def test_gss_scores_an_image_by_its_gradient():
    engine, (data, *_) = make_engine(METHODS["gss"], precision="fp32"), readers()
    learner = engine.learner
    learner.grow(TaskInfo(0, 0, 2))
    for indices in (torch.tensor([0, 1]), torch.tensor([2])):
        learner.store(data, indices, seed(0))

    def gradient(*indices):
        batch = data.fetch(torch.tensor(indices))
        learner.eval().zero_grad()
        torch.nn.functional.cross_entropy(learner(batch.images), batch.labels).backward()
        return np.concatenate([weight.grad.numpy().ravel() for weight in learner.parameters()])

    old, new = gradient(0, 1), gradient(2)
    cosine = old @ new / np.linalg.norm(old) / np.linalg.norm(new)
    assert learner.memory.scores.tolist() == pytest.approx([0.1, 0.1, cosine], abs=1e-4)


def test_gss_replaces_redundant_images_with_the_stated_probability():
    replaced = Counter()
    for number in range(3000):
        memory, rows = ScoredMemory(1), rows_of([0, 1, 2, 3])
        memory.add(rows, torch.arange(3), torch.tensor([-0.2, 0.0, 0.6]))
        memory.contest(rows, torch.tensor([3]), torch.tensor([-0.5]), seed(number))
        replaced.update((memory.labels == 3).nonzero()[:, 0].tolist())
        assert torch.equal(memory.scores == -0.5, memory.labels == 3)
    # Drawn 0 : 0.2 : 0.8, then replaced with (v + 1) / (v + c + 2).
    expected = [0, 0.2 * 1 / 1.5, 0.8 * 1.6 / 2.1]
    assert [replaced[slot] / 3000 for slot in range(3)] == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(("power", "admitted", "excess"), [(0, 2 / 5, 2), (1, 4 / 6, -2 / 3)])
def test_prs_admits_and_evicts_by_the_target_shares(power, admitted, excess):
    """Class 0 has 5 arrivals and 3 slots, class 1 one of each. `excess` is δ_0 − δ_1."""
    memory, labels = PartitioningReservoir(1, 4, power), torch.tensor([0, 1, 0, 0])
    memory.arrivals = {0: 6, 1: 1}
    slots = Counter(memory.choose_slot(0, labels, seed(number)) for number in range(3000))
    own = 1 / (1 + math.exp(-excess))
    expected = {None: 1 - admitted, 0: admitted * own, 1: admitted * (1 - own)}
    assert {slot: count / 3000 for slot, count in slots.items()} == pytest.approx(
        expected, abs=0.03
    )
    memory.arrivals[2] = 1
    assert None not in {memory.choose_slot(2, labels, seed(number)) for number in range(50)}


def test_cbrs_never_lets_a_full_class_grow_again():
    memory = offered(ClassBalancingReservoir(1, 7), [0] * 7 + [1] * 9)
    assert memory.labels.bincount().tolist() == [3, 4] and memory.full == {0, 1}
    assert offered(memory, [0] * 50).labels.bincount().tolist() == [3, 4]


def test_cbrs_replays_every_class_equally_often():
    memory = offered(ClassBalancingReservoir(1, 10), [0] * 9 + [1])
    drawn = [memory.sample(1, seed(number)).labels.item() for number in range(2000)]
    assert np.mean(drawn) == pytest.approx(0.5, abs=0.04)


def test_onpro_variants_are_the_sixteen_stated_ones():
    image = np.arange(16.0).reshape(4, 4)
    left, right = image[:, :2], image[:, 2:]
    expected = [
        np.rot90(np.hstack([np.rot90(left, a), np.rot90(right, b)]), turns).tolist()
        for a, b, turns in itertools.product((0, 2), (0, 2), range(4))
    ]
    found = onpro.variants(torch.tensor(image)[None, None])[:, 0].tolist()
    assert found[0] == image.tolist() and sorted(found) == sorted(expected)


def test_onpro_instance_losses():
    labels, logits = [0, 1, 0], torch.randn(96, 96, generator=seed(0))
    names = [(label, variant) for variant in range(16) for label in labels] * 2
    stream, replay = [], []
    for i, row in enumerate(logits.double().exp().numpy()):
        kin = [j for j in range(96) if names[j] == names[i]]
        without = -np.log(row / (row.sum() - row[i]))
        stream.append(
            without[(i + 48) % 96] + 2 * sum(without[j] for j in kin if j != i) / len(kin)
        )
        replay.append(-np.log(row[kin] / row.sum()).mean())
    for loss, expected in (
        (onpro.stream_instance_loss, stream),
        (onpro.replay_instance_loss, replay),
    ):
        assert loss(logits, torch.tensor(labels)).item() == pytest.approx(
            np.mean(expected), rel=1e-5
        )


def test_onpro_prototype_loss_leaves_out_absent_classes():
    learner, _, _ = third_task("onpro")
    views = torch.tensor([[[1.0, 0], [1, 0], [0, 1]], [[1, 1], [1, -1], [0, 1]]])
    loss, means = learner.prototype_loss(views, torch.tensor([1, 1, 4]))
    # Every prototype has its twin at cosine 1 and two rivals at 0, and τ is 0.5.
    assert loss.item() == pytest.approx(-math.log(math.e**2 / (math.e**2 + 2)), rel=1e-5)
    assert means[1].tolist() == [[0, 0], [1, 0], [0, 0], [0, 0], [0, 1]]


def test_onpro_blends_the_classes_whose_prototypes_are_closest():
    learner, _, _ = third_task("onpro")
    learner.prototypes[:3, 0] = torch.tensor([0.1, 0.9, 0.91])
    replayed = learner.memory.sample(10, seed(0))
    batches = [learner.blend(replayed, seed(number)) for number in range(200)]
    assert {(one.labels[9].item(), one.extra["partners"][9].item()) for one in batches} == {(1, 2)}
    shares = torch.stack([one.extra["shares"][:9] for one in batches])
    assert (shares > 0).float().mean() == pytest.approx(0.2, abs=0.03) and shares.max() < 0.6
    kept = Batch(batches[0].images[:9], batches[0].labels[:9])
    assert_close(kept.images[shares[0] == 0], replayed.images[:9][shares[0] == 0] / 255)


def test_er_ace_sets_the_stream_against_its_own_classes_and_the_newest():
    learner, fit, batch = third_task("er_ace", replay_size=6)
    batch.labels[:4] = torch.tensor([1, 3, 3, 1])
    features, rows = learner.features(batch.images), learner.network.head.weight
    logits = 10 * torch.cosine_similarity(features[:, None], rows, dim=2)
    terms = {name: term.item() for name, term in fit.updates[0].loss(batch).items()}
    assert terms == pytest.approx(
        {
            "stream": cross_entropy(logits[:4, [1, 3, 4]], torch.tensor([0, 1, 1, 0])),
            "replay": cross_entropy(logits[4:], batch.labels[4:]),
        },
        rel=1e-3,
    )
    learner.highest_label.fill_(4)  # The highest seen stays a rival. Class 3 no longer is one.
    batch.labels[:4] = 1
    expected = cross_entropy(logits[:4, [1, 4]], torch.zeros(4, dtype=torch.int64))
    assert fit.updates[0].loss(batch)["stream"].item() == pytest.approx(expected, rel=1e-3)


def test_er_las_adjusts_by_the_counts_of_its_window():
    learner, fit, batch = third_task("er_las", replay_size=2, window=2, logit_adjustment=0.5)
    for labels in ([0] * 6, [1, 1, 1, 3, 4, 4], [3, 3, 3, 4, 4, 2]):
        batch.labels = torch.tensor(labels)
        loss = fit.updates[0].loss(batch)["ce"].item()
    adjusted = learner(batch.images)[:, 1:] + 0.5 * torch.tensor([3, 1, 4, 4]).log()
    assert loss == pytest.approx(cross_entropy(adjusted, batch.labels - 1), rel=1e-4)


def test_derpp_keeps_each_images_logits_from_its_own_step():
    given = {}

    class Watched(METHODS["derpp"]):
        def loss(self, batch):
            streamed = batch.images[: len(batch.extra["stream labels"])]
            for image, logits in zip(streamed, self.logits(streamed).tolist(), strict=True):
                given[int(image.sum())] = logits
            return super().loss(batch)

    memory = train(
        make_engine(Watched, view="none", memory_size=7, precision="fp32"), readers()
    ).memory
    stored = [[one for one in row if one != math.inf] for row in memory.logits[:7].tolist()]
    assert stored == [given[int(pixels.sum())] for pixels in memory.pixels[:7]]
    assert len(set(map(len, stored))) > 1


def test_derpp_matches_the_logits_that_existed_and_learns_a_second_draw():
    learner, fit, batch = third_task("derpp", replay_size=5, alpha=0.3, beta=0.7)
    logits, inf = learner(batch.images), math.inf
    batch.extra["stored logits"] = logits[4:6].detach() + torch.tensor(
        [[1, 2, inf, inf, inf], [0, 0, 3, inf, inf]]
    )
    terms = {name: term.item() for name, term in fit.updates[0].loss(batch).items()}
    assert terms == pytest.approx(
        {
            "stream": cross_entropy(logits[:4], batch.labels[:4]),
            "logits": 0.3 * (1 + 4 + 9) / 5,
            "labels": 0.7 * cross_entropy(logits[6:9], batch.labels[6:9]),
        },
        rel=1e-3,
    )
