"""Detects, measures and embeds the faces of new photos. Workers import this, so it must not import the catalog."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from curation.arrays import Floats
from curation.config.settings import CurateSettings
from curation.duplicates import registration
from curation.enums import Reason
from curation.errors import Unusable
from curation.faces import aligned_crops, pipeline, quality
from curation.faces.embedding import embedders
from curation.faces.face import MIN_FOREGROUND_PROMINENCE, Face
from curation.files.images import DecodedImage, decode_image
from curation.store.base import PhotoMissingError, PhotoStore

MAX_FACES = 200
"""Of a crowd, only this many of the largest faces are considered."""

_MAX_BUFFERED_BYTES = 20_000_000


class PhotoAnalysis(NamedTuple):
    """Columns of `Analysis`: a photo's size in pixels, or else why it could not be decoded."""

    width: int | None = None
    height: int | None = None
    failure: Reason | None = None
    detail: str | None = None


@dataclass
class AnalysisResult:
    photos: dict[int, PhotoAnalysis] = field(default_factory=dict)
    """By photo id."""
    faces: list[dict[str, object]] = field(default_factory=list)
    """Rows of `FaceRow`: `photo_id`, `size`, and the fields of `Face` and of its quality."""
    vectors: dict[int, dict[str, Floats]] = field(default_factory=dict)
    """By index in `faces`, then by model name. Only foreground faces of at least `min_face` pixels have any."""
    missing_photo_ids: list[int] = field(default_factory=list)


class _DetectedFace(NamedTuple):
    photo_id: int
    image: DecodedImage
    face: Face
    is_foreground: bool
    is_aligned: bool


def analyze_photos(
    store: PhotoStore,
    settings: CurateSettings,
    model_name: str,
    hashes_by_id: dict[int, str],
    aligned_ids: Collection[int] = (),
) -> AnalysisResult:
    """Analyze the photos in `hashes_by_id`, which maps photo ids to their hashes in `store`.

    Those in `aligned_ids` are aligned crops. Each model processes many faces consecutively, which keeps its
    weights in the CPU's cache.
    """
    embedder = embedders.load_fast_embedder(settings.embedder)
    prefetched_store = store.prefetch_photos(hashes_by_id.values())
    result = AnalysisResult()
    crops = []
    for detections in _iter_detection_batches(prefetched_store, settings, hashes_by_id, aligned_ids, result):
        refined_faces = _refine_detections(detections, settings)
        for (photo_id, image, _, is_foreground, _), face in zip(detections, refined_faces, strict=True):
            full_resolution_face = face.scale_and_shift(1 / image.scale)
            if is_foreground and full_resolution_face.size >= settings.min_face:
                crops.append(embedder.alignment.crop_face(image.pixels, face))
                result.vectors[len(result.faces)] = {
                    registration.THUMBNAIL_MODEL_NAME: registration.compute_thumbnail_vector(image.pixels, face)
                }
            quality_fields = _to_field_dict(quality.measure_quality(image.pixels, face))
            result.faces.append(
                {
                    "photo_id": photo_id,
                    "size": full_resolution_face.size,
                    **_to_field_dict(full_resolution_face),
                    **quality_fields,
                }
            )
    if crops:
        for vectors_by_model, embedding in zip(result.vectors.values(), embedder(np.stack(crops)), strict=True):
            vectors_by_model[model_name] = embedding
    return result


def _refine_detections(detections: list[_DetectedFace], settings: CurateSettings) -> list[Face]:
    """Return `pipeline.refine_faces` of each detection. An aligned crop keeps its points, so it gets no detector."""
    refined_faces = {}
    for is_aligned, detector in ((False, settings.detector), (True, None)):
        faces = [(entry.image.pixels, entry.face) for entry in detections if entry.is_aligned is is_aligned]
        refined_faces[is_aligned] = iter(pipeline.refine_faces(faces, detector) if faces else [])
    return [next(refined_faces[entry.is_aligned]) for entry in detections]


def _find_faces(data: bytes, settings: CurateSettings, is_aligned: bool) -> tuple[DecodedImage, list[Face], bool]:
    """Return the image, its faces, and whether it was taken as an aligned crop, which requires a crop's shape."""
    if is_aligned and aligned_crops.has_crop_shape((image := decode_image(data)).pixels):
        return image, aligned_crops.create_template_faces(image.pixels), True
    image, faces = pipeline.decode_and_detect(data, settings.detector)
    return image, faces or pipeline.detect_occluded_faces(image.pixels, settings.detector), False


def _classify_foreground(faces: list[Face], image: DecodedImage) -> list[bool]:
    if len(faces) < 2:
        return [True] * len(faces)
    prominences = pipeline.compute_face_prominences(faces, image.pixels)
    return list(prominences >= MIN_FOREGROUND_PROMINENCE * prominences.max())


def _to_field_dict(record: Any) -> dict[str, Any]:
    """`dataclasses.asdict` without its deep copies."""
    return {name: getattr(record, name) for name in record.__slots__}


def _iter_detection_batches(
    store: PhotoStore,
    settings: CurateSettings,
    hashes_by_id: dict[int, str],
    aligned_ids: Collection[int],
    result: AnalysisResult,
) -> Iterator[list[_DetectedFace]]:
    """Yield faces in batches of about _MAX_BUFFERED_BYTES of pixels, recording each photo's outcome in `result`."""
    detections: list[_DetectedFace] = []
    buffered_bytes = 0
    for photo_id, digest in hashes_by_id.items():
        try:
            image, faces, is_aligned = _find_faces(store.get(digest), settings, photo_id in aligned_ids)
        except PhotoMissingError:
            result.missing_photo_ids.append(photo_id)
        except Unusable as error:
            result.photos[photo_id] = PhotoAnalysis(failure=error.reason, detail=error.detail)
        else:
            result.photos[photo_id] = PhotoAnalysis(image.width, image.height)
            faces = sorted(faces, key=lambda face: -face.size)[:MAX_FACES]
            detections += [
                _DetectedFace(photo_id, image, *pair, is_aligned)
                for pair in zip(faces, _classify_foreground(faces, image), strict=True)
            ]
            buffered_bytes += image.pixels.nbytes
            if buffered_bytes > _MAX_BUFFERED_BYTES:
                yield detections
                detections = []
                buffered_bytes = 0
    yield detections
