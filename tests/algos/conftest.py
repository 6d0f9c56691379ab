import pytest

from algos.parts.backbones import BACKBONES, ResNet


@pytest.fixture
def shallow_resnet(monkeypatch):
    """Small stand-ins for the built-in backbones, for tests that run over every method."""
    for name, widths, project in (
        ("resnet32", (32, 64), False),
        ("reduced_resnet18", (8, 16), True),
        ("slim_resnet18", (12, 24), True),
        ("resnet18", (16, 32), True),
    ):
        monkeypatch.setitem(BACKBONES, name, lambda _, w=widths, p=project: ResNet(w, 1, p, False))


@pytest.fixture
def one_stage(shallow_resnet, monkeypatch):
    """Smaller still, for tests that train many times and in which shortcuts play no part."""
    for name in ("resnet32", "reduced_resnet18"):
        monkeypatch.setitem(BACKBONES, name, lambda _: ResNet((8,), 1, False, False))
