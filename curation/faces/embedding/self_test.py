"""Measures how well an embedder tells the sample faces apart, and finds the input range at which it does so best."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Floats, Pixels
from curation.errors import FacemillError
from curation.faces.embedding.model_metadata import CANONICAL_NORMALIZATION, Normalization
from curation.faces.embedding.sample_faces import PERSON_IDS

type ModelRunner = Callable[[Floats], Floats]
"""Maps (n, 3, size, size) normalized images to a model's (n, dimension) output."""

_OTHER_NORMALIZATIONS = (
    Normalization((0,), (1,)),
    Normalization((0,), (255,)),
    Normalization((127.5,), (1,)),
    Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),  # ImageNet's
)
"""The most common first."""
_MIN_SEPARATION_RATIO = 1.1
"""Face models tolerate a change of contrast, so a less common range must win by more than the noise."""
_SCREENING_FACE_COUNT = 12
_MIN_AUC = 0.9
"""Raw pixels reach 0.56, random weights 0.53, and dlib's descriptor and MobileFaceNet 1.00."""
_MAX_MEAN_RELATIVE_ERROR = 0.06
_MAX_RELATIVE_ERROR = 0.2


class SelfTestError(FacemillError):
    """A model cannot tell the sample faces apart."""


@dataclass(frozen=True)
class SelfTestResult:
    """Statistics of the cosine similarities between sample faces of one person (genuine) and of two (impostor)."""

    genuine_mean: float
    genuine_std: float
    impostor_mean: float
    impostor_std: float
    auc: float
    """The probability that a genuine pair is more similar than an impostor pair."""

    @property
    def separation(self) -> float:
        """The distance between the two means in standard deviations, known as d'."""
        variance = (self.genuine_std**2 + self.impostor_std**2) / 2
        return (self.genuine_mean - self.impostor_mean) / max(float(np.sqrt(variance)), 1e-6)

    @property
    def threshold(self) -> float:
        """The cosine that is equally many standard deviations from both means."""
        genuine_weight = self.impostor_std / max(self.genuine_std + self.impostor_std, 1e-6)
        return self.impostor_mean + genuine_weight * (self.genuine_mean - self.impostor_mean)

    @property
    def passed(self) -> bool:
        return self.auc >= _MIN_AUC

    def describe_failure(self, model: str) -> str:
        return (
            f"{model} cannot tell people apart: its AUC on the sample faces is {self.auc:.2f}, "
            f"where 0.5 is chance and {_MIN_AUC} is required."
        )

    def require_pass(self, model: str) -> None:
        """Raise SelfTestError, naming `model`, unless the test passed."""
        if not self.passed:
            raise SelfTestError(f"{self.describe_failure(model)} Choose a trained face embedder.")


class Agreement(NamedTuple):
    """Cosine distances between two implementations' embeddings, as fractions of that between photos of one person."""

    mean_relative_error: float
    max_relative_error: float

    @property
    def is_acceptable(self) -> bool:
        return self.mean_relative_error <= _MAX_MEAN_RELATIVE_ERROR and self.max_relative_error <= _MAX_RELATIVE_ERROR


def compare_outputs(outputs: Floats, expected_outputs: Floats) -> Agreement:
    """Compare two implementations of a model on the first `len(outputs)` sample faces."""
    distances = 1 - np.sum(_normalize_outputs(outputs) * _normalize_outputs(expected_outputs), axis=1)
    relative_errors = distances / max(1 - compute_statistics(expected_outputs).genuine_mean, 1e-6)
    return Agreement(float(relative_errors.mean()), float(relative_errors.max()))


def compute_statistics(outputs: Floats) -> SelfTestResult:
    """Score a model's `outputs` for the first `len(outputs)` sample faces. Values that are not finite score chance."""
    vectors = _normalize_outputs(outputs)
    first_indices, second_indices = np.triu_indices(len(vectors), 1)
    similarities = (vectors @ vectors.T)[first_indices, second_indices]
    is_genuine = PERSON_IDS[first_indices] == PERSON_IDS[second_indices]
    genuine = similarities[is_genuine]
    impostor = similarities[~is_genuine]
    auc = (np.sign(genuine[:, None] - impostor).mean() + 1) / 2
    return SelfTestResult(*map(float, (genuine.mean(), genuine.std(), impostor.mean(), impostor.std(), auc)))


def detect_normalization(run_model: ModelRunner, crops: Pixels) -> tuple[Normalization, SelfTestResult]:
    """Return the normalization that separates the people of the sample `crops` best, and its result.

    A candidate is run on all crops only if it wins on the first few.
    """
    best_normalization = CANONICAL_NORMALIZATION
    best_outputs = run_model(best_normalization.normalize_crops(crops))
    for normalization in _OTHER_NORMALIZATIONS:
        outputs = run_model(normalization.normalize_crops(crops[:_SCREENING_FACE_COUNT]))
        if _is_better(outputs, best_outputs[:_SCREENING_FACE_COUNT]):
            outputs = np.concatenate([outputs, run_model(normalization.normalize_crops(crops[len(outputs) :]))])
            if _is_better(outputs, best_outputs):
                best_normalization = normalization
                best_outputs = outputs
    return best_normalization, compute_statistics(best_outputs)


def _normalize_outputs(outputs: Floats) -> NDArray[np.float64]:
    """Return unit vectors, or zeros if any value is not finite. A wrong input range can give outputs of 1e30."""
    vectors = outputs.astype(np.float64) if np.isfinite(outputs).all() else np.zeros(outputs.shape)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return vectors


def _is_better(outputs: Floats, best_outputs: Floats) -> bool:
    return compute_statistics(outputs).separation > _MIN_SEPARATION_RATIO * compute_statistics(best_outputs).separation
