"""Turns stored faces into samples: a loose crop of each, and for some a masked copy. This runs in workers."""

from collections import Counter
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from curation.arrays import Pixels
from curation.config.settings import FreezeSettings
from curation.datasets.format import MaskKind, Sample, Split, Subset, format_sample_key
from curation.datasets.seeds import derive_seed
from curation.errors import FacemillError, Unusable
from curation.faces import crop
from curation.faces.face import Face
from curation.faces.landmarks import predictor
from curation.files import images
from curation.masks.render import wear
from curation.masks.settings import MaskSettings
from curation.store.base import PhotoMissingError, PhotoStore
from curation.store.stored_face import StoredFace


class SampleFields(TypedDict):
    """The fields of a `Sample` that do not depend on its pixels."""

    name: str | None
    group: str | None
    split: Split
    weight: float
    photo: str
    label: int
    subset: Subset
    confidence: float
    stage: int
    rank: int
    origin: str
    author: str | None
    license: str | None
    page: str | None
    source: str
    original_sha256: NotRequired[str]
    """For a crop from another dataset, the hash that seeds its mask, as it did there. It is not a `Sample` field."""


def build_samples(
    store: PhotoStore,
    settings: FreezeSettings,
    mask_settings: MaskSettings,
    faces: list[tuple[StoredFace, SampleFields]],
) -> tuple[list[Sample], Counter[str]]:
    """Return the samples of `faces`, and the counts of real masks, synthetic masks and each rendering failure."""
    samples = []
    mask_counts = Counter[str]()
    store = store.prefetch_photos(stored_face.sha256 for stored_face, _ in faces)
    crops = [_load_crop(store, stored_face, fields["origin"]) for stored_face, fields in faces]
    unmasked_crops = [(pixels, face) for pixels, face in crops if not face.masked]
    landmark_sets = iter(predictor.predict_landmarks_68_batch(unmasked_crops))
    for (stored_face, fields), (pixels, face) in zip(faces, crops, strict=True):
        landmarks = None if face.masked else next(landmark_sets)
        key = format_sample_key(stored_face.sha256, fields["label"], round(float(stored_face.face.center[0])))
        sample_fields: dict[str, Any] = dict(fields)
        seed = derive_seed(settings.seed, sample_fields.pop("original_sha256", stored_face.sha256))
        sample = Sample(key, images.encode_jpeg(pixels), face, landmarks, **sample_fields)
        samples.append(replace(sample, mask=MaskKind.REAL) if face.masked else sample)
        if face.masked:
            mask_counts[MaskKind.REAL] += 1
        elif seed / 2**63 < settings.mask_share:
            try:
                jpeg = images.encode_jpeg(wear(pixels, face, landmarks, seed, mask_settings))
            except Unusable as error:
                mask_counts[error.reason] += 1
            else:
                mask_counts[MaskKind.SYNTHETIC] += 1
                samples.append(replace(sample, key=f"{key}-masked", jpeg=jpeg, mask=MaskKind.SYNTHETIC, original=key))
    return samples, mask_counts


def _load_crop(store: PhotoStore, stored_face: StoredFace, origin: str) -> tuple[Pixels, Face]:
    face_size = stored_face.face.size * crop.MAX_CROP_SIDE / crop.compute_crop_side(stored_face.face)
    try:
        pixels, face = stored_face.load_pixels(store, face_size)
    except PhotoMissingError:
        raise FacemillError(
            f"The stored copy of {origin} is missing ({store.get_location(stored_face.sha256)}). Restore that file, "
            "or fetch it again with `facemill verify --mend` and `facemill collect`."
        ) from None
    return crop.crop_face(pixels, face)
