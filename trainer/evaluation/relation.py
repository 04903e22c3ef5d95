"""Scores pairs of faces with a webly run's relation model (Eq. 3 of its paper), in place of the cosine."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from curation.arrays import Floats, Ints, Pixels, split_batches
from curation.errors import FacemillError
from curation.faces import onnx_sessions
from curation.faces.embedding import embedders
from curation.faces.embedding.model_metadata import CANONICAL_NORMALIZATION
from trainer import runs
from trainer.evaluation.models import EMBEDDER_KEY, THRESHOLD_KEY

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_IMAGE_BATCH_SIZE = 16
_PAIR_BATCH_SIZE = 1024


class FeatureEmbedder:
    """An `Embedder` that returns the features of a webly run's `model`, which are the input of its relation model."""

    def __init__(self, model: str, thread_count: int = 1) -> None:
        self.alignment = embedders.load_embedder(model).alignment
        self._session = onnx_sessions.create_session(Path(model), thread_count)

    def __call__(self, crops: Pixels) -> Floats:
        features = [
            self._session.run(["features"], {"images": CANONICAL_NORMALIZATION.normalize_crops(batch)})[0]
            for batch in split_batches(crops, _IMAGE_BATCH_SIZE)
        ]
        return embedders.normalize_vectors(np.concatenate(features))  # the relation model ignores their length


class RelationScorer:
    """A `PairScorer` over the vectors of a `FeatureEmbedder`. Scores are from 0 to 1."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        threshold_text = session.get_modelmeta().custom_metadata_map.get(THRESHOLD_KEY)
        self.threshold = None if threshold_text is None else float(threshold_text)

    def __call__(self, vectors: Floats, first_indices: Ints, second_indices: Ints) -> Floats:
        has_face = ~np.isnan(vectors[:, 0])
        scores = np.full(len(first_indices), np.nan, np.float32)
        for pairs in split_batches(
            np.flatnonzero(has_face[first_indices] & has_face[second_indices]), _PAIR_BATCH_SIZE
        ):
            scores[pairs] = self.score_features(vectors[first_indices[pairs]], vectors[second_indices[pairs]])
        return scores

    def score_features(self, first: Floats, second: Floats) -> Floats:
        """Return the (n,) scores of two (n, feature_dim) arrays, row by row."""
        return np.asarray(self._session.run(None, {"first": first, "second": second})[0])


def try_load_relation_scorer(model: str, thread_count: int = 1) -> RelationScorer | None:
    """Return the relation model that lies beside `model` and was exported with it, or None if there is none."""
    if not Path(model).is_file() or not (path := Path(model).with_name(runs.RELATION_FILE)).is_file():
        return None
    try:
        session = onnx_sessions.create_session(path, thread_count)
    except Exception as error:
        raise FacemillError(f"{path} is not a usable ONNX model. Copy it again, or delete it. ({error})") from error
    is_of_model = session.get_modelmeta().custom_metadata_map.get(EMBEDDER_KEY) == embedders.get_model_name(model)
    return RelationScorer(session) if is_of_model else None


def load_relation_scorer(model: str, thread_count: int = 1) -> RelationScorer:
    """As `try_load_relation_scorer`, but raises FacemillError if `model` has no relation model."""
    if (scorer := try_load_relation_scorer(model, thread_count)) is None:
        raise FacemillError(
            f"{model} has no {runs.RELATION_FILE} of its own beside it. Only a webly run has a relation model: name "
            "one, or use the scorer cosine."
        )
    return scorer
