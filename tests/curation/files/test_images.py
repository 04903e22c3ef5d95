import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from curation.enums import Reason
from curation.errors import Unusable
from curation.files import images
from tests.support import requirements

GRADIENT = np.add.outer(np.arange(40), 3 * np.arange(60)).astype(np.uint8)


def encode_image(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def get_failure_reason(data):
    with pytest.raises(Unusable) as caught:
        images.decode_image(data)
    return caught.value.reason


def test_decode_image_returns_rgb_for_every_sample():
    files = [
        path
        for path in requirements.require_shared_path("image-formats").rglob("*")
        if path.is_file() and "LICENSE" not in path.name
    ]
    assert len(files) > 60
    for path in files:
        decoded = images.decode_image(path.read_bytes())
        assert decoded.pixels.dtype == np.uint8, path
        assert decoded.pixels.shape == (decoded.height, decoded.width, 3), path


@pytest.mark.parametrize(
    "name",
    ["hopper.avif", "hopper.heif", "hopper.Lab.tif", "hopper.gif", "hopper_16bit.pgm", "hopper_orientation_6.webp"],
)
def test_decode_image_agrees_across_formats(name):
    directory = requirements.require_shared_path("image-formats/pillow")
    expected, actual = (
        images.decode_image((directory / file).read_bytes()).pixels.astype(float) for file in ("hopper.png", name)
    )
    assert np.abs((expected - actual) @ [0.299, 0.587, 0.114]).mean() < 8


@pytest.mark.parametrize("orientation", range(2, 9))
def test_decode_image_applies_orientation_when_reduced(orientation):
    directory = requirements.require_shared_path("image-formats/exif_orientation")
    upright, rotated = (
        images.decode_image((directory / f"Portrait_{n}.jpg").read_bytes(), lambda side: side // 4)
        for n in (1, orientation)
    )
    assert (rotated.width, rotated.height, rotated.scale) == (1200, 1800, 0.25)
    assert np.abs(upright.pixels.astype(int) - rotated.pixels).mean() < 5


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "WEBP", "AVIF"])
def test_decode_image_applies_orientation_once(kind):
    exif = Image.Exif()
    exif[274] = 6
    pixels = images.decode_image(encode_image(Image.fromarray(np.rot90(GRADIENT)), kind, exif=exif)).pixels
    assert np.abs(pixels[..., 1].astype(int) - GRADIENT).mean() < 3


@pytest.mark.parametrize("values", [GRADIENT * np.uint16(257), GRADIENT * np.uint16(16), GRADIENT / np.float32(255)])
def test_decode_image_scales_high_bit_depth(values):
    pixels = images.decode_image(encode_image(Image.fromarray(values), "TIFF")).pixels
    assert np.abs(pixels[..., 0].astype(int) - GRADIENT).max() <= 1


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_decode_image_makes_transparency_white(mode):
    transparent = Image.new("RGBA", (8, 8), (0, 0, 0, 0)).convert(mode)
    assert (images.decode_image(encode_image(transparent, "PNG")).pixels == 255).all()


def test_decode_image_gives_each_bad_file_its_reason():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8))
    jpeg, png = encode_image(noise, "JPEG"), encode_image(noise, "PNG")
    assert get_failure_reason(b"") is Reason.EMPTY
    assert get_failure_reason(b"<html>Not found</html>") is Reason.NOT_AN_IMAGE
    assert get_failure_reason(jpeg[: len(jpeg) // 2]) is Reason.TRUNCATED
    assert get_failure_reason(png[:100] + bytes(200) + png[300:]) is Reason.CORRUPT
    assert get_failure_reason(b"P5 20000 20000 255 ") is Reason.TOO_MANY_PIXELS


@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM"]), st.integers(0, 300), st.binary(max_size=4)
)
@pytest.mark.filterwarnings("ignore")
def test_decode_image_returns_pixels_or_reason_for_damaged_data(kind, offset, replacement):
    data = encode_image(Image.fromarray(GRADIENT), kind)
    try:
        outcome = images.decode_image(data[:offset] + replacement + data[offset + 4 :]).pixels.shape[2]
    except Unusable as error:
        outcome = error.reason
    assert outcome in (3, Reason.NOT_AN_IMAGE, Reason.TRUNCATED, Reason.CORRUPT, Reason.TOO_MANY_PIXELS)


@pytest.mark.parametrize("divisor", [1, 2, 4, 8])
def test_decode_image_matches_pillow_at_every_reduction(divisor):
    data = encode_image(Image.effect_mandelbrot((1283, 961), (-2, -1, 1, 1), 50).convert("RGB"), "JPEG")
    expected = Image.open(io.BytesIO(data))
    expected.draft(None, (1283 // divisor, 961 // divisor))
    decoded = images.decode_image(data, lambda side: side // divisor)
    assert (decoded.width, decoded.height) == (1283, 961)
    assert np.abs(decoded.pixels.astype(int) - np.asarray(expected)).max() <= 1
    assert get_failure_reason(data[: len(data) // 2]) is Reason.TRUNCATED


def insert_jpeg_segment(data, marker, content):
    return data[:2] + struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content + data[2:]


def insert_png_chunk(data, content, offset=33, checksum=None):
    chunk = (len(content) - 4).to_bytes(4) + content + (checksum or zlib.crc32(content)).to_bytes(4)
    return data[:offset] + chunk + data[offset:]


OVERSIZED_TEXT = b"zTXta\0\0" + zlib.compress(bytes(3_000_000))


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("JPEG", lambda data: data[:-2]),
        ("JPEG", lambda data: data[:-1]),
        ("JPEG", lambda data: insert_jpeg_segment(data, 0xE2, b"ICC_PROFILE\0")),
        ("JPEG", lambda data: insert_jpeg_segment(data, 0xE0, b"JFIF\0")),
        ("PNG", lambda data: insert_png_chunk(data, b"tEXta\0b", checksum=1)),
        ("PNG", lambda data: insert_png_chunk(data, OVERSIZED_TEXT)),
        ("PNG", lambda data: insert_png_chunk(data, OVERSIZED_TEXT, offset=-12)),
        ("PNG", lambda data: insert_png_chunk(data, b"eXIfjunk")),
    ],
)
def test_decode_image_ignores_flaws_outside_pixel_data(kind, damage):
    data = encode_image(Image.fromarray(GRADIENT).convert("RGB"), kind)
    assert np.array_equal(images.decode_image(damage(data)).pixels, images.decode_image(data).pixels)


def test_decode_image_applies_orientation_beside_mistyped_exif_tag():
    data = encode_image(Image.fromarray(GRADIENT), "JPEG")
    entries = struct.pack("<HHI4s", 274, 3, 1, b"\6") + struct.pack("<HHI4s", 282, 2, 4, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4)
    pixels = images.decode_image(insert_jpeg_segment(data, 0xE1, exif)).pixels
    assert np.array_equal(pixels, np.rot90(images.decode_image(data).pixels, -1))
