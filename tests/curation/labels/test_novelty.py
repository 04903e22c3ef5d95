import numpy as np

from curation.labels.novelty import _RIDGE_RATIO, NoveltyModel


def test_compute_novelty_equals_distance_from_set_without_own_person():
    vectors = np.random.default_rng(0).standard_normal((60, 16)).astype(np.float32)
    person_ids = np.arange(60) // 3
    scatter = vectors.T @ vectors
    ridge = _RIDGE_RATIO * np.square(scatter).sum() / scatter.trace() * np.eye(16)
    distances = []
    for vector, person_id in zip(vectors, person_ids, strict=True):
        other_vectors = vectors[person_ids != person_id]
        distances.append(vector @ np.linalg.solve(other_vectors.T @ other_vectors + ridge, vector))
    deviations = distances - np.median(distances)
    expected = deviations / (1.48 * np.median(np.abs(deviations)))
    np.testing.assert_allclose(
        NoveltyModel(vectors, person_ids).compute_novelty(vectors, person_ids), expected, atol=1e-3
    )
