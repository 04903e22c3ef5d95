"""Computes vectors and similarities for detected faces. Workers import this, so it must not import the catalog."""

from collections.abc import Callable
from functools import cache
from itertools import groupby
from operator import attrgetter

import numpy as np

from curation.arrays import Floats, Pixels
from curation.config.settings import DetectorName
from curation.duplicates import registration
from curation.faces import quality
from curation.faces.crop import crop_face
from curation.faces.embedding import embedders, turned_face, upper_face
from curation.faces.face import Face
from curation.faces.pipeline import FULL_DETAIL_WIDTH
from curation.store.base import PhotoMissingError, PhotoStore
from curation.store.stored_face import StoredFace

type FeatureExtractor = Callable[[list[tuple[Pixels, Face]]], dict[str, Floats]]
"""A picklable function from (image, face) pairs to a (faces, dimension) matrix per model name."""
type VectorsByFace = dict[int, dict[str, Floats]]
"""By face, then by model. A face whose photo the store has lost is absent."""
type PairSimilarities = dict[tuple[int, int], float]

_PATCH_FACE_WIDTH = 80


def compute_face_vectors(extractor: FeatureExtractor, store: PhotoStore, faces: list[StoredFace]) -> VectorsByFace:
    """Apply `extractor` to crops of `faces`. Consecutive faces of one photo share one decode."""
    crops_by_id: dict[int, tuple[Pixels, Face]] = {}
    store = store.prefetch_photos(digest for digest, _ in groupby(stored_face.sha256 for stored_face in faces))
    for _, photo_group in groupby(faces, attrgetter("sha256")):
        photo_faces = list(photo_group)
        smallest_face = min(photo_faces, key=lambda stored_face: stored_face.face.size)
        try:
            image = smallest_face.decode_image(store, FULL_DETAIL_WIDTH)
        except PhotoMissingError:
            continue
        crops_by_id |= {
            stored_face.id: crop_face(image.pixels, stored_face.face.scale_and_shift(image.scale))
            for stored_face in photo_faces
        }
    matrices = extractor(list(crops_by_id.values())) if crops_by_id else {}
    return {
        face_id: {model_name: matrix[row] for model_name, matrix in matrices.items()}
        for row, face_id in enumerate(crops_by_id)
    }


def extract_full_face_features(embedder: str, model_name: str, faces: list[tuple[Pixels, Face]]) -> dict[str, Floats]:
    """Return the embeddings under `model_name`, and the thumbnails that duplicate detection uses."""
    network = embedders.load_fast_embedder(embedder)
    return {
        model_name: network(np.stack([network.alignment.crop_face(*face) for face in faces])),
        registration.THUMBNAIL_MODEL_NAME: np.stack([registration.compute_thumbnail_vector(*face) for face in faces]),
    }


def extract_upper_face_features(embedder: str, model_name: str, faces: list[tuple[Pixels, Face]]) -> dict[str, Floats]:
    return {model_name: upper_face.embed_upper_faces(embedders.load_fast_embedder(embedder), faces)}


def extract_turned_face_features(
    embedder: str, detector: DetectorName, model_name: str, faces: list[tuple[Pixels, Face]]
) -> dict[str, Floats]:
    return {model_name: turned_face.embed_turned_faces(embedders.load_fast_embedder(embedder), detector, faces)}


def compute_face_blurs(store: PhotoStore, faces: list[StoredFace]) -> dict[int, float]:
    """Return `quality.measure_blur` by face id, omitting faces whose photo is missing in `store`."""

    def extract_blurs(crops: list[tuple[Pixels, Face]]) -> dict[str, Floats]:
        return {"blur": np.array([quality.measure_blur(*crop) for crop in crops], np.float32)}

    values_by_face = compute_face_vectors(extract_blurs, store, faces)
    return {face_id: float(values["blur"]) for face_id, values in values_by_face.items()}


def compute_pair_similarities(
    store: PhotoStore, pairs: list[tuple[int, int]], faces: dict[int, StoredFace]
) -> PairSimilarities:
    """Return the patch similarity of each pair of face ids, omitting pairs with a photo that is missing in `store`."""
    load_patch = cache(
        lambda face_id: registration.extract_face_patch(*faces[face_id].load_pixels(store, _PATCH_FACE_WIDTH))
    )
    similarities = {}
    for first_id, second_id in pairs:
        try:
            similarities[first_id, second_id] = registration.compute_patch_similarity(
                load_patch(first_id), load_patch(second_id)
            )
        except PhotoMissingError:  # the pair stays pending until the photo is collected again
            continue
    return similarities
