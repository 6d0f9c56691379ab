"""Deep and transparent pixels, and copies."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from algos import METHODS
from orchestrator import LongTail
from orchestrator.errors import BadInput
from orchestrator.runs.predictor import Predictor
from orchestrator.store.location import Location
from orchestrator.streams import inspection
from orchestrator.streams.draft import Drafter
from orchestrator.streams.images import to_pixels
from orchestrator.streams.plan import plan_stream
from orchestrator.streams.selection import with_test_split
from orchestrator.streams.source import Pool, Source
from orchestrator.streams.stream import RunData
from orchestrator.streams.writer import build_stream
from tests.support.data import png
from tests.support.properties import seeded
from tests.support.runs import finish, start

DRAWS = np.random.RandomState(0)
SHADES = {
    f"{name}/{number}": DRAWS.randint(0, top, (16, 16), np.uint8)
    for name, top in (("dim", 60), ("bright", 256))
    for number in range(6)
}


def build(root, save, **recipe):
    for name, shades in SHADES.items():
        (root / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        save(shades, root / "data" / name)
    draft = Drafter().draft(LongTail(root / "data", tasks=1, **recipe))
    return build_stream(draft, Location.of(root / "stream"), print)


def as_tiff(convert):
    return lambda shades, file: Image.fromarray(convert(shades)).save(f"{file}.tif")


def as_colour_png(shades, file):
    """Ten bits in 16, which Pillow cannot write."""
    values = np.dstack([shades.astype(np.uint16) * 4] * 3).astype(">u2")
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND": b"",
    }
    packed = [
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    ]
    file.with_suffix(".png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))


DEEP = {
    "ten bits": as_tiff(lambda shades: shades.astype(np.uint16) * 4),
    "float": as_tiff(lambda shades: shades.astype(np.float32) / 255),
    "signed": as_tiff(lambda shades: shades.astype(np.int32) * 8 - 1000),
    "a narrow band": as_tiff(lambda shades: shades.astype(np.uint16) + 30_000),
    "colour": as_colour_png,
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"), as_tiff(lambda shades: shades)).manifest


@pytest.mark.parametrize("kind", DEEP)
def test_deep_pixels_give_the_stream_of_their_8_bit_twin(tmp_path, plain, kind):
    assert build(tmp_path, DEEP[kind]).manifest.fingerprint == plain.fingerprint


def test_hot_and_missing_pixels_do_not_set_the_scale(tmp_path):
    def spoilt(shades):
        values = shades.astype(np.float32)
        values[0, :3] = 65535, np.nan, np.inf
        return values

    low, high = build(tmp_path, as_tiff(spoilt)).manifest.pixel_range
    assert low == 0 and 250 <= high <= 255


def test_arrays_of_floats_are_scaled_too(tmp_path, plain):
    names = sorted(SHADES)
    floats = np.stack([SHADES[name] / 127.5 - 1 for name in names])[:, None]
    np.savez(tmp_path / "a.npz", x=floats, y=[name.split("/")[0] for name in names])
    draft = Drafter().draft(LongTail(tmp_path / "a.npz", tasks=1))
    stream = build_stream(draft, Location.of(tmp_path / "stream"), print)
    assert stream.manifest.fingerprint == plain.fingerprint


def test_predictions_take_the_scale_of_training(tmp_path, monkeypatch):
    finish(
        start(
            build(tmp_path, DEEP["ten bits"]),
            tmp_path / "run",
            METHODS["er"],
            settings={"backbone": "slim_resnet18"},
        )
    )
    predictor, seen = Predictor(tmp_path / "run"), []
    monkeypatch.setattr(
        "orchestrator.runs.feeding.to_pixels",
        lambda *given: seen.append(to_pixels(*given)) or seen[-1],
    )
    predictor([tmp_path / "data/dim/0.tif"])
    assert np.array_equal(seen[0][..., 0], SHADES["dim/0"])


def test_a_deep_image_that_would_turn_black_is_refused_without_a_scale():
    with pytest.raises(ValueError, match="more than 8 bits"):
        to_pixels(png(np.full((8, 8), 1000, np.uint16)), 8)
    assert to_pixels(png(np.full((8, 8), 0x8000, np.uint16)), 8).max() == 0x80


@pytest.mark.parametrize(("mode", "form"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "GIF")])
def test_ink_on_transparency_goes_on_white(mode, form):
    ink = np.zeros((8, 8, 4), np.uint8)
    ink[2:4, :, 3] = 255
    image = Image.fromarray(ink)
    (image if mode == "P" else image.convert(mode)).save(buffer := io.BytesIO(), form)
    assert np.array_equal(to_pixels(buffer.getvalue(), 8)[..., 0], 255 - ink[..., 3])


def test_white_ink_on_transparency_is_refused(tmp_path):
    with pytest.raises(BadInput, match="same pixels"):
        build(tmp_path, as_tiff(lambda shades: np.dstack([np.full_like(shades, 255), shades])))


def test_large_square_images_get_the_usual_size(tmp_path):
    assert (
        build(tmp_path, as_tiff(lambda a: a.repeat(15, 0).repeat(15, 1))).manifest.image_size == 224
    )


def oversampled(shades, file):
    for copy in ("a.png", "b.png", "c.bmp"):
        Image.fromarray(shades).save(f"{file}{copy}")


def test_copies_in_any_format_stay_on_one_side(tmp_path):
    stream = build(tmp_path, oversampled)
    search = RunData.scored_on("validation", stream.shards)
    train, validation, test = (
        {image.tobytes() for image in shards[0].images}
        for shards in (search.train, search.scored, stream.shards("test"))
    )
    assert (len(train), len(validation), len(test), len(train | validation | test)) == (8, 2, 2, 12)


def test_cifar_keeps_its_streams_though_it_has_copies(tmp_path, monkeypatch):
    labels = np.repeat(np.arange(2), 10)
    images = np.zeros((20, 32, 32, 3), np.uint8)
    images[:, 0, 0, 0] = np.arange(20) // 2
    np.savez(tmp_path / "a.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    recipe = LongTail(tmp_path / "a.npz")
    assert Drafter().draft(recipe).manifest.held_out_counts == [2, 2]
    monkeypatch.setattr(inspection, "CIFAR_SHAPES", [[10, 10]])
    monkeypatch.setattr(inspection, "CIFAR_TEST_IMAGES", 20)
    assert Drafter().draft(recipe).manifest.held_out_counts == [1, 1]


@seeded
@given(
    st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=40), min_size=2, max_size=4),
    st.none() | st.floats(0.05, 1),
)
def test_no_image_is_on_two_sides_and_every_class_is_trained_on(classes, ratio):
    labels = np.repeat(np.arange(len(classes)), [len(members) for members in classes])
    pool = Pool(labels, item=None, originals=np.concatenate(classes))
    source = with_test_split(Source([*map(str, range(len(classes)))], pool, None))
    plan = plan_stream(source, LongTail("x", ratio=ratio))
    searched = [np.setdiff1d(rows, plan.held_out) for rows in plan.train.rows]
    train, validation = (
        set(source.train.identities[np.concatenate(rows)])
        for rows in (searched, plan.validation.rows)
    )
    assert not train & validation and all(map(len, searched))
    assert not set(source.train.identities) & set(source.test.identities)
    assert len(source.train.labels) + len(source.test.labels) == len(labels)
