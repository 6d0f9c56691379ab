"""The batched augmentations, against torchvision applied to one image at a time."""

import pytest
import torch
import torchvision.transforms.functional as reference
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from algos.data import Batch
from algos.parts import augment, views
from tests.support.properties import seeded


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def uniform(count, draws, seed=0):
    return torch.rand(count, draws, generator=generator(seed))


IMAGES = torch.rand(6, 3, 16, 16, generator=generator())
IMAGES[0] = 0.5  # Grey has no hue.
FLIPS = torch.tensor([True, False] * 3)


def flipped(image, flip):
    return reference.hflip(image) if flip else image


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_colour(name):
    amounts = torch.linspace(-0.1, 0.1, 6) if name == "hue" else torch.linspace(0.6, 1.4, 6)
    ours = getattr(augment, f"adjust_{name}")(IMAGES, amounts.view(-1, 1, 1, 1))
    for image, amount, result in zip(IMAGES, amounts.tolist(), ours, strict=True):
        assert_close(result, getattr(reference, f"adjust_{name}")(image, amount), atol=1e-5, rtol=0)


def test_greyscale():
    assert_close(augment.greyscale(IMAGES), reference.rgb_to_grayscale(IMAGES))


@seeded
@given(st.integers(0, 10**6))
def test_resized_crop(seed):
    boxes = augment.boxes(16, 0.2, uniform(6, augment.BOX_DRAWS, seed))
    assert (boxes[:, :2] >= 0).all() and (boxes[:, :2] + boxes[:, 2:] <= 16).all()
    ours = augment.resized_crop(IMAGES, boxes, FLIPS)
    for image, box, flip, result in zip(IMAGES, boxes.int().tolist(), FLIPS, ours, strict=True):
        theirs = reference.resized_crop(image, *box, [16, 16], antialias=False)
        assert_close(result, flipped(theirs, flip), atol=1e-4, rtol=0)


def test_boxes_span_the_stated_areas():
    areas = augment.boxes(32, 0.2, uniform(5000, augment.BOX_DRAWS))[:, 2:].prod(1) / 32**2
    assert 0.18 < areas.min() < 0.22 and areas.max() == 1


def test_padded_crop():
    images, shifts = (IMAGES * 255).byte(), torch.randint(5, (6, 2), generator=generator())
    ours = augment.padded_crop(images, 2, shifts, FLIPS)
    for image, shift, flip, result in zip(images, shifts.tolist(), FLIPS, ours, strict=True):
        assert torch.equal(
            result, flipped(reference.crop(reference.pad(image, 2), *shift, 16, 16), flip)
        )


@pytest.mark.parametrize("name", ["light", "scr", "strong"])
def test_each_image_gets_its_own_draw(name):
    recipe = views.find_view(name)
    copies = (IMAGES[1:2] * 255).byte().expand(8, -1, -1, -1)
    viewed = recipe(copies, generator())
    assert len(viewed.flatten(1).unique(dim=0)) == 8
    assert viewed.min() >= 0 and viewed.max() <= 1
    assert viewed.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(viewed, recipe(copies, generator()))


def test_rotation():
    ours = augment.rotate(IMAGES, torch.full((6,), 0.2))
    bilinear = reference.InterpolationMode.BILINEAR
    assert_close(ours, reference.rotate(IMAGES, 0.2 * 180 / torch.pi, bilinear), atol=1e-4, rtol=0)


def test_the_crop_takes_every_shift_and_flips_half():
    dot = torch.zeros(4000, 3, 16, 16)
    dot[:, :, 8, 4] = 1
    _, rows, columns = views.find_view("crop")(dot, generator())[:, 0].nonzero().T
    assert rows.unique().tolist() == [6, 7, 8, 9, 10]
    assert columns.unique().tolist() == [2, 3, 4, 5, 6, 9, 10, 11, 12, 13]
    assert (columns > 7).float().mean() == pytest.approx(0.5, abs=0.03)


@seeded
@given(st.integers(0, 10**6), st.sampled_from([0.3, 1.0]))
def test_cutmix_shares_are_the_pixels_that_the_partner_gave(seed, probability):
    labels = torch.arange(6)
    images = labels.float().view(6, 1, 1, 1).expand(6, 3, 16, 16)
    mixed = views.cutmix(Batch(images, labels), probability, uniform(6, views.CUTMIX_DRAWS, seed))
    partners, shares = mixed.extra["partners"], mixed.extra["shares"]
    assert_close(mixed.images.mean((1, 2, 3)), (1 - shares) * labels + shares * partners)
    assert set((256 * shares).tolist()) <= {0, *(side**2 for side in range(4, 13))}
    assert probability < 1 or shares.all()


def test_a_users_view_cannot_change_the_original_or_the_shape(monkeypatch):
    monkeypatch.setitem(views.VIEWS, "blank", lambda images: images.zero_())
    monkeypatch.setitem(views.VIEWS, "half", lambda images: images[:, :, :8])
    images = IMAGES.clone()
    assert not views.find_view("blank")(images, generator()).any() and torch.equal(images, IMAGES)
    with pytest.raises(ValueError, match="the view half must return"):
        views.find_view("half")(images, generator())
