"""Masks every face in a decoded photo. Photos are coroutines, so that many can share each model's batch."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from curation.arrays import Floats, Pixels
from curation.config.settings import DetectorName
from curation.enums import Reason
from curation.errors import Unusable
from curation.faces import mask_classifier, pipeline
from curation.faces.face import CONFIDENT_SCORE, Face
from curation.faces.landmarks import predictor
from curation.masks import fit_validation, render
from curation.masks.settings import MaskSettings

type MaskingCoroutine[T] = Generator[Sequence[tuple[Pixels, Face]], Iterator[Floats], T]
"""Yields, between stages, any faces whose 68 landmarks it needs. It is sent an iterator over those landmarks."""


@dataclass(frozen=True, slots=True)
class MaskedPhoto:
    pixels: Pixels
    masks: list[render.FittedMask]
    skip_reasons: tuple[Reason, ...]
    """Why each other face got no mask."""


def create_photo_coroutine(
    pixels: Pixels, seed: int, settings: MaskSettings, detector: DetectorName
) -> MaskingCoroutine[MaskedPhoto]:
    """Mask every bare face in `pixels`, yielding before each change of model. Run it with `run_interleaved`.

    Raises Unusable if no mask is drawn, or if the main face would stay bare.
    """
    # Small faces are further away, so they are drawn first.
    faces = sorted(pipeline.detect_faces(pixels, detector), key=lambda face: face.size)
    if not faces:
        raise Unusable(Reason.NO_FACE)
    yield ()
    faces = [replace(face, masked=mask_classifier.is_masked(pixels, face)) for face in faces]
    confident_faces = [face for face in faces if face.masked or face.score >= CONFIDENT_SCORE]
    main_face = pipeline.select_main_face(confident_faces or faces, pixels)
    needs_mask = [not face.masked and face.score >= CONFIDENT_SCORE for face in faces]
    predictions = yield [(pixels, face) for face in compress(faces, needs_mask)]
    landmark_sets: list[Floats | None] = [next(predictions) if is_needed else None for is_needed in needs_mask]
    masks = []
    skip_reasons = []
    for index, (face, face_landmarks) in enumerate(zip(faces, landmark_sets, strict=True)):
        try:
            if face_landmarks is None:
                raise Unusable(Reason.ALREADY_MASKED if face.masked else Reason.UNSURE_FACE)
            mask = render.fit_mask(face, face_landmarks, (seed << 16) + index, settings, pixels.shape[:2])
            if face is not main_face:
                fit_validation.validate_against_other_faces(mask.outline, [main_face, *faces[index + 1 :]])
            masks.append(mask)
        except Unusable as error:
            if face is main_face and not face.masked:
                raise
            skip_reasons.append(error.reason)
    if not masks:
        raise Unusable(Reason.ALREADY_MASKED)
    yield ()
    masked_pixels = pixels.copy()
    for mask in masks:
        render.draw_mask(masked_pixels, mask)
    return MaskedPhoto(masked_pixels, masks, tuple(skip_reasons))


def run_interleaved[T](coroutines: Sequence[MaskingCoroutine[T]]) -> list[T | Unusable]:
    """Return each coroutine's result, or the Unusable that it raised.

    All coroutines finish one stage before any starts the next, which keeps each model in the CPU cache.
    """
    results: dict[int, T | Unusable] = {}
    requests: list[tuple[Pixels, Face]] = []
    while len(results) < len(coroutines):
        predictions = iter(predictor.predict_landmarks_68_batch(requests)) if requests else None
        requests = []
        for index, coroutine in enumerate(coroutines):
            if index in results:
                continue
            try:
                requests += next(coroutine) if predictions is None else coroutine.send(predictions)
            except StopIteration as stop:
                results[index] = stop.value
            except Unusable as error:
                results[index] = Unusable(error.reason, error.detail)  # the traceback would keep the pixels alive
    return [results[index] for index in range(len(coroutines))]
