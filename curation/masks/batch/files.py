"""Masks image files. Each output has a marker comment, so a rerun recognizes it and overwrites no other file."""

import hashlib
import io
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from curation.arrays import Pixels
from curation.enums import Reason
from curation.errors import FacemillError, Unusable
from curation.files import atomic, images
from curation.masks.batch import photos
from curation.masks.settings import JPEG_EXTENSIONS, Recipe

_MARKER_PREFIX = "Synthetic masks by Facemill: "
_MAX_BUFFERED_PIXELS = 8_000_000


class MaskSummary(NamedTuple):
    """The number of masks in an output file, and why each of its other faces has none."""

    mask_count: int
    skip_reasons: tuple[Reason, ...]


def mask_file_batch(
    path_pairs: list[tuple[Path, Path]], output_directory: Path, recipe: Recipe, fingerprint: bytes
) -> list[MaskSummary | Unusable]:
    """Mask each (source, target) pair, and return one result per pair. Every target is under `output_directory`.

    An existing output with another `fingerprint` is replaced, or removed if its source can no longer be masked.
    """
    results: list[MaskSummary | Unusable] = []
    coroutines: list[photos.MaskingCoroutine[MaskSummary]] = []
    buffered_pixels = 0
    for source, target in path_pairs:
        if target.exists() and source.exists() and target.samefile(source):
            raise FacemillError(f"The output {target} is also the input. Specify another path, to keep the originals.")
        try:
            data = _read_image_bytes(source)
            image = images.open_image(data)
            coroutines.append(_create_file_coroutine(data, image, target, output_directory, recipe, fingerprint))
            buffered_pixels += image.width * image.height + len(data)
        except Unusable as error:
            coroutines.append(_create_failing_coroutine(error))
        if buffered_pixels > _MAX_BUFFERED_PIXELS:
            results += photos.run_interleaved(coroutines)
            coroutines = []
            buffered_pixels = 0
    return results + photos.run_interleaved(coroutines)


def _create_file_coroutine(
    data: bytes, source_image: Image.Image, target: Path, output_directory: Path, recipe: Recipe, fingerprint: bytes
) -> photos.MaskingCoroutine[MaskSummary]:
    """Mask the encoded image `data` into `target`, unless the marker there shows that it is up to date."""
    digest = hashlib.sha256(data).digest()
    key = hashlib.sha256(digest + fingerprint).hexdigest()[:16]
    if target.exists():
        previous_key, mask_count, *reasons = _read_marker(target).split()
        if previous_key == key:
            return MaskSummary(int(mask_count), tuple(map(Reason, reasons)))
        target.unlink()
    pixels = images.decode_image(data).pixels
    yield ()
    # The seed derives from the file's content, so neither its name nor the other files affect its masks.
    seed = (recipe.seed << 64) + int.from_bytes(digest[:8])
    result = yield from photos.create_photo_coroutine(pixels, seed, recipe.settings, recipe.detector)
    marker = " ".join([key, str(len(result.masks)), *result.skip_reasons])
    output_directory.mkdir(atomic.PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    _write_image(target, result.pixels, source_image, marker)
    return MaskSummary(len(result.masks), result.skip_reasons)


def _create_failing_coroutine(error: Unusable) -> photos.MaskingCoroutine[MaskSummary]:
    yield ()
    raise error


def _read_image_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > images.MAX_BYTES:
            raise Unusable(Reason.TOO_MANY_BYTES)
        if not path.is_file():
            raise Unusable(Reason.NOT_AN_IMAGE)
        return path.read_bytes()
    except OSError as error:
        reason = Reason.MISSING if isinstance(error, FileNotFoundError) else Reason.UNREADABLE
        raise Unusable(reason, error.strerror or "") from error


def _read_marker(path: Path) -> str:
    """Return the marker of an existing output. Raises FacemillError if the file has none."""
    try:
        comment = images.open_image(_read_image_bytes(path)).info.get("comment", "")
    except Unusable:
        comment = ""
    text = comment.decode("latin-1") if isinstance(comment, bytes) else str(comment)
    if not text.startswith(_MARKER_PREFIX):
        raise FacemillError(f"{path} exists, and `facemill mask` did not write it. Move it, or specify another output.")
    return text.removeprefix(_MARKER_PREFIX)


def _write_image(path: Path, pixels: Pixels, source_image: Image.Image, marker: str) -> None:
    """Write a JPEG or PNG, according to the suffix of `path`. Only the color profile is copied from `source_image`."""
    image = Image.fromarray(pixels)
    icc_profile = source_image.info.get("icc_profile") if source_image.mode.startswith("RGB") else None
    if source_image.mode == "L":
        image = image.convert("L")
    buffer = io.BytesIO()
    comment = _MARKER_PREFIX + marker
    if path.suffix.lower() in JPEG_EXTENSIONS:
        image.save(buffer, "JPEG", icc_profile=icc_profile, comment=comment, **_get_jpeg_options(source_image))
    else:
        png_info = PngImagePlugin.PngInfo()
        png_info.add_text("comment", comment)
        image.save(buffer, "PNG", icc_profile=icc_profile, compress_level=1, pnginfo=png_info)
    with atomic.stage_private_file(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def _get_jpeg_options(source_image: Image.Image) -> dict[str, Any]:
    """Return Pillow's save options. Reusing the quantization tables on the same block grid is nearly lossless."""
    is_upright = source_image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if isinstance(source_image, JpegImagePlugin.JpegImageFile) and source_image.mode in ("RGB", "L") and is_upright:
        return {"qtables": source_image.quantization, "subsampling": JpegImagePlugin.get_sampling(source_image)}
    return {"quality": 95}
