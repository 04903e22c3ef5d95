"""Decodes image files to upright 8-bit RGB pixels, from any supported format, orientation, color mode or depth."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import cast

from PIL import ExifTags, Image, UnidentifiedImageError

from curation.arrays import Pixels
from curation.enums import Reason
from curation.errors import Unusable
from curation.files import image_repair

MAX_BYTES = 200_000_000
MAX_PIXELS = 120_000_000
MAX_SIDE = 65_535
BACKGROUND_COLOR = (255, 255, 255)
"""The color that transparent pixels are composited onto."""
IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".avifs", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm"),
)
"""Selects the image files of a directory. The format itself is detected from the content."""

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")
_TRANSPOSITIONS_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""`ImageOps.exif_transpose` also rewrites the EXIF block, which fails on a tag of the wrong type."""
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_FAST_DECODE_MIN_PIXELS = 500_000
"""Larger JPEGs are decoded by simplejpeg. A dataset's crops are smaller, so a training node does not need it."""

Image.MAX_IMAGE_PIXELS = None  # `open_image` applies MAX_PIXELS, where Pillow would only warn


@dataclass(frozen=True, slots=True)
class DecodedImage:
    """Pixels that are `scale` times the size of the upright photo, which is `width` by `height`."""

    pixels: Pixels
    width: int
    height: int

    @property
    def scale(self) -> float:
        return float(self.pixels.shape[1] / self.width)


def open_image(data: bytes) -> Image.Image:
    """Parse the header of `data` and check the size limits, without decoding pixels. Raises Unusable."""
    if not data:
        raise Unusable(Reason.EMPTY)
    if len(data) > MAX_BYTES:
        raise Unusable(Reason.TOO_MANY_BYTES, f"{len(data):,} bytes; the limit is {MAX_BYTES:,}")
    try:
        image = _parse_header(data)
    except Unusable:
        image = _parse_header(image_repair.strip_metadata(data))
    if image.width * image.height > MAX_PIXELS:
        raise Unusable(Reason.TOO_MANY_PIXELS, f"{image.width} by {image.height}; the limit is {MAX_PIXELS:,}")
    if max(image.size) > MAX_SIDE:
        raise Unusable(Reason.TOO_MANY_PIXELS, f"{image.width} by {image.height}; the limit is {MAX_SIDE:,} a side")
    return image


def decode_image(
    data: bytes, get_min_side: Callable[[int], int] | None = None, fast_upsampling: bool = False
) -> DecodedImage:
    """Decode the first frame of `data`. Raises Unusable.

    `get_min_side` maps the image's longer side to the length that the caller needs; a JPEG may then be decoded at 1/2,
    1/4 or 1/8 scale, which is much faster. `fast_upsampling` skips a large JPEG's chroma smoothing, which saves a fifth
    of the time; use it for pixels that only a network sees.
    """
    image = open_image(data)
    try:
        return _decode_pixels(image, data, get_min_side, fast_upsampling)
    except Unusable as error:
        if error.reason not in (Reason.TRUNCATED, Reason.CORRUPT):
            raise
        repaired_data = image_repair.append_end_marker(image_repair.strip_metadata(data))
        if repaired_data == data:
            raise
    return _decode_pixels(open_image(repaired_data), repaired_data, get_min_side, fast_upsampling)


def _parse_header(data: bytes) -> Image.Image:
    formats = (*_FORMATS, _register_heif()) if data[4:8] == b"ftyp" else _FORMATS
    try:
        return Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        raise Unusable(Reason.NOT_AN_IMAGE) from None
    except Exception as error:
        raise _to_decode_error(error) from error


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation. Like a viewer, take a photo whose EXIF block is malformed as upright."""
    with suppress(SyntaxError, ValueError, TypeError, OSError, struct.error):
        orientation: int = image.getexif().get(ExifTags.Base.Orientation, 1)
        return orientation if orientation in _TRANSPOSITIONS_BY_ORIENTATION else 1
    return 1


def _decode_pixels(
    image: Image.Image, data: bytes, get_min_side: Callable[[int], int] | None, fast_upsampling: bool
) -> DecodedImage:
    import numpy as np  # `collect` reads headers alone, and starts sooner without it

    width, height = image.size
    try:
        ratio = get_min_side(max(width, height)) / max(width, height) if get_min_side else 1
        if ratio <= 0.5:
            image.draft(None, (max(1, int(width * ratio)), max(1, int(height * ratio))))
        is_reduced = image.size != (width, height)
        is_large = width * height > _FAST_DECODE_MIN_PIXELS
        if is_large or fast_upsampling:
            pixels = _try_decode_jpeg(image, data, is_large and fast_upsampling)
            if pixels is not None:
                return DecodedImage(pixels, width, height)
        image.load()
        orientation = _read_orientation(image)
        if orientation in _TRANSPOSED_ORIENTATIONS:
            width, height = height, width
        if orientation != 1:
            image = image.transpose(_TRANSPOSITIONS_BY_ORIENTATION[orientation])
        pixels = np.asarray(_to_rgb(image))
    except Exception as error:
        raise _to_decode_error(error) from error
    return DecodedImage(pixels, width, height) if is_reduced else DecodedImage(pixels, *image.size)


def encode_jpeg(pixels: Pixels, quality: int = 95) -> bytes:
    """Encode `pixels` as a JPEG without metadata."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _try_decode_jpeg(image: Image.Image, data: bytes, fast_upsampling: bool) -> Pixels | None:
    """Decode an upright, valid RGB JPEG directly into an array, or return None. It avoids Pillow's two copies."""
    import simplejpeg

    if image.format == "JPEG" and image.mode == "RGB" and _read_orientation(image) == 1:
        with suppress(ValueError):  # Pillow then decodes the damaged file, or gives the reason
            return cast(
                Pixels, simplejpeg.decode_jpeg(data, "RGB", fast_upsampling, fast_upsampling, image.height, image.width)
            )
    return None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        import numpy as np

        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        # The container does not say how many of its bits are used: 12-bit cameras write 16-bit files.
        white_level = next(
            (max_value for max_value in (1, 255, 4095, 65535) if values.max() <= max_value), values.max()
        )
        image = Image.fromarray((values.clip(0) * (255 / white_level)).round().astype(np.uint8))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, BACKGROUND_COLOR)
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_decode_error(error: Exception) -> Unusable:
    """Map a decoder's exception, which can be of nearly any type on damaged data, to Unusable."""
    if isinstance(error, MemoryError):
        return Unusable(Reason.TOO_MANY_PIXELS, "there is not enough memory for it")
    return Unusable(Reason.TRUNCATED if "truncated" in str(error).lower() else Reason.CORRUPT, str(error))


@cache
def _register_heif() -> str:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return "HEIF"
