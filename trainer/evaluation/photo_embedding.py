"""Detects, aligns and embeds the main face of each photo, in worker processes."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from curation.arrays import Floats, Pixels
from curation.config.settings import DetectorName
from curation.enums import Reason
from curation.errors import FacemillError, Unusable
from curation.faces import align, pipeline
from curation.faces.align import Alignment
from curation.faces.embedding import embedders
from curation.faces.face import Face, compute_iou
from curation.faces.landmarks import predictor
from curation.files import images
from curation.masks import render
from curation.runtime import worker_process
from curation.runtime.process_pool import map_in_processes
from curation.runtime.progress import track_progress
from trainer.evaluation.mirroring import MirroredEmbedder
from trainer.evaluation.relation import FeatureEmbedder

_BATCH_SIZE = 32
_MIN_PHOTOS_PER_WORKER = 400
"""Below this count, starting a worker process takes longer than the work."""
_BOX_CENTER = np.array([[57, 65]], np.float32)
_BOX_SIZE = np.array([82, 107], np.float32)
"""The detector's usual box in ArcFace's square."""


@dataclass(frozen=True, slots=True)
class PhotoInput:
    """A photo to embed, with optional annotations that locate its subject."""

    path: Path
    mask: bool = False
    """Whether to put a mask on the subject. Its look depends on the file's content alone."""
    data: bytes | None = None
    """The encoded image, if it comes from an archive. `path` is then only a label."""
    points: tuple[float, ...] | None = None
    """The subject's five landmarks as x, y, x, y..., if a benchmark gives them. No detector runs then."""
    box: tuple[float, ...] | None = None
    """Left, top, right and bottom of where a benchmark says that the subject is."""


@dataclass(frozen=True)
class EmbeddingResult:
    """Either `embedding` and `box` are set, or `problem`."""

    embedding: Floats | None = None
    box: Floats | None = None
    """In pixels of the upright photo."""
    faces: int = 0
    mask_failed: bool = False
    """A mask was requested but could not be rendered."""
    problem: str | None = None
    crop: Pixels | None = None
    """The aligned face, if `keep_crops` was set."""


@dataclass(frozen=True)
class EmbedderOptions:
    """How to derive a face's vector from a model."""

    add_mirror: bool = False
    """Average it with the vector of the mirrored face."""
    use_features: bool = False
    """Take the input of the relation model, in place of the embedding."""

    def load_embedder(self, model: str, thread_count: int = 1) -> embedders.Embedder:
        embedder = (_load_feature_embedder if self.use_features else embedders.load_embedder)(model, thread_count)
        return MirroredEmbedder(embedder) if self.add_mirror else embedder


_DEFAULT_OPTIONS = EmbedderOptions()
_load_feature_embedder = lru_cache(1)(FeatureEmbedder)


def embed_photos(
    model: str,
    views: Sequence[PhotoInput],
    detector: DetectorName = "yunet",
    keep_crops: bool = False,
    options: EmbedderOptions = _DEFAULT_OPTIONS,
) -> Iterator[EmbeddingResult]:
    """Yield one result per item of `views`, in order. `model` is "dlib" or an ONNX path."""
    embedders.get_model_name(model)
    batches = (views[start : start + _BATCH_SIZE] for start in range(0, len(views), _BATCH_SIZE))
    worker_count = min(worker_process.count_cpus(), len(views) // _MIN_PHOTOS_PER_WORKER)
    with track_progress("Embedding", len(views) if len(views) > _BATCH_SIZE else 0) as advance:
        for results in map_in_processes(
            partial(_embed_batch, model, detector, keep_crops, options), batches, worker_count
        ):
            advance(len(results))
            yield from results


def _embed_batch(
    model: str, detector: DetectorName, keep_crops: bool, options: EmbedderOptions, views: Sequence[PhotoInput]
) -> list[EmbeddingResult]:
    embedder = options.load_embedder(model)
    results = list[EmbeddingResult]()
    crops = dict[int, Pixels]()
    for index, view in enumerate(views):
        try:
            crops[index], result = _align_photo(view, embedder.alignment, detector)
        except Unusable as rejection:
            result = EmbeddingResult(problem=str(rejection))
        except OSError as error:
            result = EmbeddingResult(problem=f"it cannot be read ({error.strerror})")
        results.append(result)
    if crops:
        if not np.isfinite(embeddings := embedder(np.stack(list(crops.values())))).all():
            raise FacemillError(f"{model} gives embeddings that are not finite. Train or export it again.")
        for index, embedding in zip(crops, embeddings, strict=True):
            results[index] = replace(results[index], embedding=embedding, crop=crops[index] if keep_crops else None)
    return results


def _align_photo(view: PhotoInput, alignment: Alignment, detector: DetectorName) -> tuple[Pixels, EmbeddingResult]:
    if (data := view.data) is None:
        with view.path.open("rb") as file:
            data = file.read(images.MAX_BYTES + 1)
    image, faces = _build_face_from_points(data, view.points) if view.points else pipeline.find_faces(data, detector)
    if view.box:
        faces = [face for face in faces if compute_iou(np.array(view.box) * image.scale, face.box[None])[0] > 0.2]
    if not faces:
        raise Unusable(Reason.NO_FACE)
    pixels = image.pixels
    face = pipeline.select_main_face(faces, image.pixels)
    mask_failed = False
    box = face.box / image.scale
    if view.mask and not face.masked:
        try:
            pixels = render.wear(pixels, face, predictor.predict_landmarks_68(pixels, face), zlib.crc32(data))
        except Unusable:
            mask_failed = True
        else:
            masked_face = replace(face, corners=predictor.estimate_corners(face.points))
            face = masked_face if view.points else _redetect_masked_face(pixels, face, detector)
    return alignment.crop_face(pixels, face), EmbeddingResult(box=box, faces=len(faces), mask_failed=mask_failed)


def _build_face_from_points(data: bytes, coordinates: tuple[float, ...]) -> tuple[images.DecodedImage, list[Face]]:
    image = images.decode_image(data)
    points = np.array(coordinates, np.float32).reshape(5, 2)
    if np.ptp(points, axis=0).min() < 1 or np.abs(points).max() > 2 * max(image.width, image.height):
        raise Unusable(Reason.NO_FACE, "at the landmarks that its list gives")
    inverse_transform = align.invert_transform(
        align.estimate_similarity_transform(points, np.array(align.ARCFACE.template, np.float32))
    )
    center = align.transform_points(inverse_transform, _BOX_CENTER)[0]
    half_size = _BOX_SIZE / 2 * np.hypot(*inverse_transform[0, :2])
    face = Face(np.concatenate([center - half_size, center + half_size]), 1, points, predictor.estimate_corners(points))
    return image, pipeline.refine_faces([(image.pixels, face)])


def _redetect_masked_face(pixels: Pixels, unmasked_face: Face, detector: DetectorName) -> Face:
    """Detect the face again after masking, so that alignment has the landmark error that real masks cause."""
    for face in pipeline.detect_faces(pixels, detector):
        if compute_iou(unmasked_face.box, face.box[None])[0] > 0.3:
            return pipeline.refine_faces([(pixels, face)], detector)[0]
    raise Unusable(Reason.NO_FACE, "under its mask")
