"""Validates a photo's bytes and stores them. This needs no catalog, so it can run in a worker process."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from crawler.web.optouts import find_xmp_prohibition
from curation.enums import Reason
from curation.errors import Unusable
from curation.files import images
from curation.store.base import PhotoStore

_MIN_SIDE_PIXELS = 8
"""Some servers return a 1x1 image for a deleted photo."""


class FetchedPhoto(NamedTuple):
    data: bytes
    checksum: str | None = None
    """The expected hash, as `ALGORITHM:HEX`."""
    is_remote: bool = False
    origin: str | None = None
    """The path from which a local source read it."""


def validate_and_store(store: PhotoStore, photos: Sequence[FetchedPhoto]) -> list[str | Unusable]:
    """Store the valid `photos`. Return, for each photo in order, its SHA-256 digest or its rejection."""
    rejections: list[Unusable | None] = []
    for photo in photos:
        try:
            _validate_photo(photo)
        except Unusable as error:
            rejections.append(Unusable(error.reason, error.detail))
        else:
            rejections.append(None)
    valid_photos = [photo for photo, rejection in zip(photos, rejections, strict=True) if not rejection]
    origins = [photo.origin for photo in valid_photos]
    digests = iter(store.put_from_origins([photo.data for photo in valid_photos], origins))
    return [rejection or next(digests) for rejection in rejections]


def _validate_photo(photo: FetchedPhoto) -> None:
    """Raise Unusable for a bad image header, a placeholder size, an XMP opt-out or a checksum mismatch."""
    image = images.open_image(photo.data)
    if photo.is_remote and max(image.size) < _MIN_SIDE_PIXELS:
        raise Unusable(Reason.PLACEHOLDER, f"{image.width} by {image.height} pixels")
    if prohibition := find_xmp_prohibition(photo.data, image):
        raise Unusable(Reason.OPTED_OUT, f"XMP {prohibition}")
    if photo.checksum:
        algorithm, _, expected = photo.checksum.partition(":")
        if hashlib.new(algorithm, photo.data, usedforsecurity=False).hexdigest() != expected:
            raise Unusable(Reason.WRONG_HASH)
