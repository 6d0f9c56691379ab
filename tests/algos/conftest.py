import pytest

from algos.parts.backbones import BACKBONES, ResNet


@pytest.fixture
def shallow_resnet(monkeypatch):
    """Small stand-ins for the default backbones, for tests that run over every method."""
    for name, widths, project in (
        ("resnet32", (8, 16), False),
        ("reduced_resnet18", (8, 16), True),
    ):
        monkeypatch.setitem(BACKBONES, name, lambda _, w=widths, p=project: ResNet(w, 1, p, False))
