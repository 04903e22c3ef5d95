"""Measures an embedder's typical distances, so that no threshold is specific to one model."""

import json
from dataclasses import asdict, dataclass, replace

import numpy as np

from curation.arrays import Floats, Ints, VectorRows
from curation.faces import onnx_sessions
from curation.faces.embedding import embedders, sample_faces

_CACHE_VERSION = 1
"""Increase it when `estimate_cohort_prior` or the sample faces change."""
_SAMPLE_BIAS = 1.25
"""The sample faces come from one studio, so their people lie this many standard deviations closer than the web's."""
_MAX_SAMPLE_SIZE = 300
_TAIL_STD_RATIO = 0.235
"""The standard deviation of the lowest tenth of the distances, over their median minus their 5th percentile."""
_MIN_STD = 1e-3
_MIN_GENUINE_SCORE = 4


@dataclass(frozen=True)
class CohortPrior:
    """Typical Euclidean distances between unit embeddings. The statistics of a small cohort shrink toward them."""

    mean: float
    std: float
    """Both describe the nearest tenth of the pairs of different people."""
    genuine_distance: float
    """Between two photos of one person."""

    def interpolate_distance(self, fraction: float) -> float:
        """Return the distance that lies `fraction` of the way from `genuine_distance` to `mean`."""
        return self.genuine_distance + fraction * (self.mean - self.genuine_distance)


def load_cohort_prior(embedder: str) -> CohortPrior:
    """Return the prior of `embedder`, as `load_embedder` takes it. It is measured on the sample faces, and cached."""

    def measure_prior() -> bytes:
        network = embedders.load_embedder(embedder)
        vectors = network(sample_faces.render_sample_crops(network.alignment))
        prior = estimate_cohort_prior(vectors, sample_faces.PERSON_IDS)
        return json.dumps(asdict(replace(prior, mean=prior.mean + _SAMPLE_BIAS * prior.std))).encode()

    filename = f"{embedders.get_model_name(embedder)}-v{_CACHE_VERSION}-prior.json"
    return CohortPrior(**json.loads(onnx_sessions.ensure_cached_file(filename, measure_prior).read_bytes()))


def estimate_cohort_prior(vectors: VectorRows, person_ids: Ints) -> CohortPrior:
    """Estimate a prior from the first few hundred unit `vectors`. It uses quantiles, so a few labels may be wrong."""
    sample = vectors[:_MAX_SAMPLE_SIZE]
    first_rows, second_rows = np.triu_indices(len(sample), 1)
    distances = to_euclidean_distance((sample @ sample.T)[first_rows, second_rows])
    is_genuine = person_ids[first_rows] == person_ids[second_rows]
    if is_genuine.all():  # assume that different people are random directions, with a standard deviation of 0.06
        mean, median = 1.31, 1.41
    else:
        mean, median = np.percentile(distances[~is_genuine], [5, 50]).tolist()
    std = max(_TAIL_STD_RATIO * (median - mean), _MIN_STD)
    genuine_distance = float(np.median(distances[is_genuine])) if is_genuine.any() else mean
    return CohortPrior(mean, std, max(min(genuine_distance, mean - _MIN_GENUINE_SCORE * std), 0))


def to_euclidean_distance(cosines: Floats) -> Floats:
    """Convert cosine similarities of unit vectors to Euclidean distances."""
    return np.sqrt(np.maximum(2 - 2 * cosines, 0))
