"""Renders JPEG thumbnails of faces and photos. None is cached, so none remains after an erasure."""

import threading

from curation.arrays import Pixels
from curation.catalog.faces import load_stored_faces
from curation.errors import Unusable
from curation.faces.face import Face
from curation.faces.landmarks import predictor
from curation.faces.thumbnails import crop_square, encode_thumbnail
from curation.files import images
from curation.masks.render import wear
from curation.masks.settings import MaskSettings
from curation.project import Project
from curation.reports.review_details import has_photo
from curation.store.base import PhotoMissingError

FACE_THUMBNAIL_SIZE = 224
PHOTO_THUMBNAIL_SIZE = 720
_MIN_DECODED_FACE_SIZE = FACE_THUMBNAIL_SIZE * 0.7
_MASK_LOCK = threading.Lock()
"""A page requests several masks concurrently, and each request would otherwise load the landmark model."""


def render_face_thumbnail(
    project: Project, face_id: int, mask_settings: MaskSettings | None = None, seed: int = 0
) -> bytes:
    """Return a square JPEG of the face, masked if `mask_settings` is given and a mask fits.

    Raises PhotoMissingError if the face or its photo does not exist.
    """
    with project.catalog.read() as connection:
        stored_face = load_stored_faces(connection, [face_id]).get(face_id)
    if stored_face is None:
        raise PhotoMissingError(face_id)
    pixels, face = stored_face.load_pixels(project.store, _MIN_DECODED_FACE_SIZE)
    if mask_settings:
        pixels = _try_masking(pixels, face, mask_settings, seed)
    return encode_thumbnail(crop_square(pixels, face), FACE_THUMBNAIL_SIZE)


def render_photo_thumbnail(project: Project, sha256: str, max_size: int) -> bytes:
    """Return a JPEG of the photo with at most `max_size` pixels a side. Raises PhotoMissingError or Unusable."""
    with project.catalog.read() as connection:
        if not has_photo(connection, sha256):
            raise PhotoMissingError(sha256)
    image = images.decode_image(project.store.get(sha256), lambda _: max_size)
    return encode_thumbnail(image.pixels, max_size)


def _try_masking(pixels: Pixels, face: Face, settings: MaskSettings, seed: int) -> Pixels:
    """Return `pixels` with a mask on `face`, or unchanged if no mask fits."""
    with _MASK_LOCK:
        try:
            landmarks = None if face.masked else predictor.predict_landmarks_68(pixels, face)
            return wear(pixels, face, landmarks, seed, settings)
        except Unusable:
            return pixels
