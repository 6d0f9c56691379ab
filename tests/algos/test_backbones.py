from unittest import mock

import pytest
import torch
import torchvision
from torch.testing import assert_close

from algos import METHODS
from algos.parts import folding as folds_module
from algos.parts.backbones import BACKBONES, OwnBackbone, frozen, make_backbone, register_backbone
from algos.parts.folding import folding
from algos.parts.precision import running_in
from tests.support.training import make_engine, readers, train


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def test_sizes_are_the_published_ones():
    torchvisions = torchvision.models.resnet18()
    assert count(make_backbone("resnet18", 224)) == count(torchvisions) - count(torchvisions.fc)
    # 31 convolutions of 3×3, and a scale and a shift for each of their channels.
    convolutions = 9 * (3 * 16 + 10 * 16**2 + 16 * 32 + 9 * 32**2 + 32 * 64 + 9 * 64**2)
    assert count(make_backbone("resnet32", 32)) == convolutions + 2 * (11 * 16 + 10 * 32 + 10 * 64)


@pytest.mark.parametrize(
    ("name", "width"), [("resnet32", 64), ("slim_resnet18", 160), ("resnet18", 512)]
)
def test_folding_keeps_the_features(name, width):
    torch.manual_seed(0)
    backbone, images = make_backbone(name, 8), torch.rand(4, 3, 8, 8)
    assert backbone(images[:1]).shape == (1, width)  # A batch of one trains too.
    backbone(images)
    backbone.eval()
    unfolded = backbone(images)
    with torch.no_grad(), folding(folds := {}):
        assert_close(backbone(images), unfolded, atol=1e-3, rtol=1e-3)
        with running_in("bf16"):
            assert 0 < (backbone(images) - unfolded).norm() < 0.03 * unfolded.norm()
    assert {dtype for _, dtype in folds} == {torch.float32, torch.bfloat16}


@pytest.mark.usefixtures("shallow_resnet")
@pytest.mark.parametrize("name", ["delta", "aser"])
def test_scores_follow_weights_that_changed_without_a_trace(name):
    class Quiet(METHODS[name]):
        def update_average(self):  # Through `data`, which moves no version counter.
            for ours, theirs in zip(
                self.averaged.parameters(), self.encoder.parameters(), strict=True
            ):
                ours.data.copy_(theirs.data)

    engine, data = (
        make_engine(Quiet, precision="fp32", weight_average=0.5, readout="linear"),
        readers(),
    )
    images = data[0].fetch(torch.arange(4)).images
    for tasks in (1, 2, 3):
        learner = train(engine, data[:tasks])
        assert_close(engine.scores(images), learner(images), atol=1e-4, rtol=1e-4)


def test_folding_does_without_private_operators(monkeypatch):
    monkeypatch.setattr(folds_module, "cpu_has_bf16", lambda: True)
    monkeypatch.setattr(folds_module, "ONEDNN", ("_gone",))
    backbone, images = make_backbone("slim_resnet18", 8).eval(), torch.rand(2, 3, 8, 8)
    with torch.no_grad(), running_in("bf16"), folding(folds := {}):
        folded = backbone(images)
    assert not any(one._fuses for one in folds.values())
    assert (folded - backbone(images)).norm() < 0.03 * folded.norm()


@pytest.mark.parametrize("batch_statistics", [False, True])
def test_a_frozen_network_drops_nothing_and_keeps_its_statistics(batch_statistics):
    network, inputs = (
        torch.nn.Sequential(torch.nn.BatchNorm1d(50), torch.nn.Dropout()),
        torch.rand(8, 50),
    )
    with frozen(network, batch_statistics):
        outputs = network(inputs)
    assert outputs.all() and (outputs.min() < 0) == batch_statistics
    assert not network[0].running_mean.any() and all(one.training for one in network.modules())


@pytest.mark.parametrize("name", [name for name in METHODS if name != "memo"])
@pytest.mark.parametrize("layers", [1, 2])
def test_a_backbone_with_frozen_or_unused_layers_trains_the_rest(name, layers, monkeypatch):
    def partly(image_size):
        torch.manual_seed(0)
        linear = [torch.nn.Linear(3 * image_size**2, 8), torch.nn.Linear(8, 8)]
        network = torch.nn.Sequential(torch.nn.Flatten(), *linear)
        network[0].unused = torch.nn.Parameter(torch.ones(1))
        network[1 : 1 + layers].requires_grad_(False)
        return network

    monkeypatch.setitem(BACKBONES, "partly", partly)
    settings = {"too_few": 0} if name == "ltcil" else {}
    engine = make_engine(METHODS[name], backbone="partly", memory_size=6, **settings)
    backbones = [one for one in train(engine, readers()).modules() if isinstance(one, OwnBackbone)]
    start = partly(8)
    assert all(torch.equal(one.network[1].weight, start[1].weight) for one in backbones)
    moved = [not torch.equal(one.network[2].weight, start[2].weight) for one in backbones]
    assert any(moved) == (layers == 1 and engine.steps_done > 0)


def test_a_users_strided_convolution_over_one_pixel_gets_its_true_gradient():
    conv = torch.nn.Conv2d(32, 32, 3, stride=2, padding=1)
    layers = [torch.nn.Conv2d(3, 32, 8), conv, torch.nn.Flatten()]
    backbone = OwnBackbone(torch.nn.Sequential(*layers), image_size=8)
    with torch.autocast("cpu", torch.bfloat16):
        backbone(torch.rand(4, 3, 8, 8)).sum().backward()
    assert conv.weight.grad.ne(0).any(0).any(0).tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]


def test_a_second_backbone_of_one_name_is_refused():
    def of_width(width):
        def wide(image_size):
            return torch.nn.Linear(image_size, width)

        return wide

    with mock.patch.dict(BACKBONES):
        register_backbone(register_backbone(of_width(1)))
        with pytest.raises(ValueError, match="two backbones are called wide"):
            register_backbone(of_width(2))
        assert BACKBONES["wide"](8).out_features == 1
