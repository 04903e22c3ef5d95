"""The cohort: a small sample of a project's faces, which shows how strangers score with any embedder.

Scores are z-scores: a stranger's is roughly standard normal in the upper tail, whatever the embedder and the kind of
face. To that end, cosines are taken around the cohort's mean, and measured from the level that each side reaches
with its most similar cohort faces.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from curation.arrays import Bools, Floats, Ints, VectorRows, split_batches
from curation.faces.embedding.embedders import normalize_vectors
from curation.labels.novelty import NoveltyModel

MAX_COHORT_SIZE = 500
_MAX_FACES_PER_PERSON = 12
_MIN_COHORT_PEOPLE = 20
"""Sample faces fill the cohort up to this many people."""
_RECURRING_SIMILARITY = 0.95
"""The relative similarity from which a sample face shows one of the project's people, as in the demo."""
_LEVEL_FRACTIONS = (0.01, 0.05)
"""The similarity ranks that give a face's level. The first are skipped, as they may be its person under other names."""
_MIN_LEVEL_QUANTILE = 0.25
_SCALE_FRACTIONS = (0.03, 0.15)
_NEIGHBOR_FRACTION = 0.1
_MAX_COSINE = 0.999
_MIN_SCALE = 0.01
_CHUNK_SIZE = 512


@dataclass(frozen=True)
class SampleEmbeddings:
    """An embedder's unit `vectors` for the sample faces that ship with Facemill. Each person has several."""

    vectors: Floats
    person_ids: Ints
    """From 0."""

    def compute_mean_cosines(self) -> tuple[float, float]:
        """Return the mean cosine of two photos of one person, and of two people."""
        first_rows, second_rows = np.triu_indices(len(self.vectors), 1)
        cosines = (self.vectors @ self.vectors.T)[first_rows, second_rows]
        is_genuine = self.person_ids[first_rows] == self.person_ids[second_rows]
        return float(cosines[is_genuine].mean()), float(cosines[~is_genuine].mean())


@dataclass(frozen=True)
class NormalizedFaces:
    """Faces as `LabelCohort.normalize_faces` returns them. Every array has one row per face."""

    vectors: Floats
    directions: Floats
    """Unit vectors from the cohort's mean."""
    level: Floats
    """The mean score of similar-looking strangers, before it is subtracted."""
    isolation: Floats
    """In score units, how much farther its cohort neighbors are than theirs. A group that the cohort lacks has more."""
    novelty: Floats
    """Its Mahalanobis distance from the cohort, as a z-score among the cohort's. Such a group has more of this too."""

    def __getitem__(self, rows: Ints | slice) -> "NormalizedFaces":
        return NormalizedFaces(
            self.vectors[rows], self.directions[rows], self.level[rows], self.isolation[rows], self.novelty[rows]
        )


def compute_stable_ranks(vectors: VectorRows, rows: Ints) -> Floats:
    """Return a pseudo-random value per row that depends only on its vector, not on ids, order or the other faces."""
    projection = 20 * np.random.default_rng(0).standard_normal((vectors[:1].shape[1],))
    ranks = [vectors[batch] @ projection % 1 for batch in split_batches(rows, 8 * _CHUNK_SIZE)]
    return np.concatenate([np.zeros(0), *ranks], dtype=np.float32)


def select_cohort_indices(ranks: Floats, person_ids: Ints, duplicate_group_ids: Ints) -> Ints:
    """Return the indices of at most MAX_COHORT_SIZE faces, spread evenly over people, with each picture once."""
    order = np.argsort(ranks, kind="stable")
    order = order[np.sort(np.unique(duplicate_group_ids[order], return_index=True)[1])]
    order = order[np.argsort(person_ids[order], kind="stable")]
    positions = np.arange(len(order)) - np.searchsorted(person_ids[order], person_ids[order])
    order, positions = order[positions < _MAX_FACES_PER_PERSON], positions[positions < _MAX_FACES_PER_PERSON]
    return order[np.lexsort((ranks[order], positions))[:MAX_COHORT_SIZE]]


class LabelCohort:
    """Normalizes the scores of one kind of embedding. It is small, and independent of the faces that it scores."""

    def __init__(self, vectors: Floats, person_ids: Ints, samples: SampleEmbeddings) -> None:
        """Use unit `vectors` of people with non-negative `person_ids`."""
        self._genuine_cosine, self._impostor_cosine = samples.compute_mean_cosines()
        # Edited copies that were not confirmed as duplicates are much closer than two photos of one person.
        is_distinct = ~np.tril(vectors @ vectors.T > 1 - (1 - self._genuine_cosine) / 4, -1).any(axis=1)
        self.person_count = len(np.unique(person_ids[is_distinct]))
        is_padding = self._select_padding(vectors, samples)
        self._vectors = np.concatenate([vectors[is_distinct], samples.vectors[is_padding]])
        self._person_ids = np.concatenate([person_ids[is_distinct], -1 - samples.person_ids[is_padding]])
        self._mean = self._vectors.mean(axis=0)
        self._directions = normalize_vectors(self._vectors - self._mean)

        size = len(self._vectors)
        self._neighbor_count = max(int(_NEIGHBOR_FRACTION * size), 3)
        self._level_ranks = slice(int(_LEVEL_FRACTIONS[0] * size) + 1, int(_LEVEL_FRACTIONS[1] * size) + 3)
        self._level_quantile = float(np.mean(_compute_normal_scores(np.arange(size)[self._level_ranks], size)))
        is_same_person = self._person_ids[:, None] == self._person_ids
        cosines = np.where(is_same_person, -1, self._directions @ self._directions.T)
        scale_ranks = (np.array(_SCALE_FRACTIONS) * size).astype(np.int64) + 1
        upper, lower = _to_fisher_z(-np.sort(-cosines, axis=1)[:, scale_ranks]).T
        upper_quantile, lower_quantile = _compute_normal_scores(scale_ranks, size)
        self._scale = max(float(np.median(upper - lower)) / (upper_quantile - lower_quantile), _MIN_SCALE)
        self._min_level = -np.inf
        levels = self._compute_levels(cosines)
        # A low level mostly means that the cohort lacks similar faces, and not that strangers are dissimilar.
        self._min_level = float(np.quantile(levels, _MIN_LEVEL_QUANTILE))
        self._novelty_model = NoveltyModel(self._vectors - self._mean, self._person_ids)
        distances = np.where(is_same_person, 4, 2 - 2 * self._vectors @ self._vectors.T)
        self._radii = np.maximum(np.sort(distances, axis=1)[:, self._neighbor_count], 1e-6)
        isolation = self._compute_isolation(distances)
        self.isolation_spread = max(float(np.subtract(*np.quantile(isolation, (0.5, 0.16)))), _MIN_SCALE)
        """The standard deviation of `NormalizedFaces.isolation` among the faces that are not isolated."""

    def normalize_faces(self, vectors: Floats, identity_ids: Ints) -> NormalizedFaces:
        """Measure unit `vectors` against the cohort, each without the cohort's faces of its `identity_ids`."""
        centered_vectors = vectors - self._mean
        directions = normalize_vectors(centered_vectors)
        level = np.zeros(len(vectors), np.float32)
        isolation = np.zeros(len(vectors), np.float32)
        for start in range(0, len(vectors), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            is_excluded = identity_ids[chunk, None] == self._person_ids
            cosines = directions[chunk] @ self._directions.T
            cosines[is_excluded] = -1
            level[chunk] = self._compute_levels(cosines)
            distances = 2 - 2 * (vectors[chunk] @ self._vectors.T)
            distances[is_excluded] = 4
            isolation[chunk] = self._compute_isolation(distances)
        # Every face is novel among the sample faces, which come from one studio.
        novelty_weight = min(self.person_count / _MIN_COHORT_PEOPLE, 1) ** 2
        novelty = novelty_weight * self._novelty_model.compute_novelty(centered_vectors, identity_ids)
        return NormalizedFaces(vectors, directions, level, isolation, novelty)

    def score_pairs(self, faces: NormalizedFaces, other_faces: NormalizedFaces) -> Floats:
        """Return the (faces, other_faces) scores."""
        cosines = faces.directions @ other_faces.directions.T
        return _to_fisher_z(cosines) / self._scale - (faces.level[:, None] + other_faces.level) / 2

    def score_templates(
        self, faces: NormalizedFaces, templates: Floats, template_rows: Ints, identity_id: int
    ) -> Floats:
        """Score each face against its row of `templates`, which are sums of `NormalizedFaces.directions`."""
        templates = normalize_vectors(templates)
        cosines = templates @ self._directions.T
        cosines[:, self._person_ids == identity_id] = -1
        levels = (faces.level + self._compute_levels(cosines)[template_rows]) / 2
        return _to_fisher_z(np.vecdot(faces.directions, templates[template_rows])) / self._scale - levels

    def compute_relative_similarity(self, cosines: Floats) -> Floats:
        """Rescale raw `cosines`, so that the sample faces of two people average 0 and those of one person 1."""
        return (cosines - self._impostor_cosine) / max(self._genuine_cosine - self._impostor_cosine, 1e-6)

    def _select_padding(self, vectors: Floats, samples: SampleEmbeddings) -> Bools:
        """Return the mask of the `samples` that fill the cohort, without people whom `vectors` show too."""
        cosines = np.full(samples.person_ids.max() + 1, -1, np.float32)
        np.maximum.at(cosines, samples.person_ids, (samples.vectors @ vectors.T).max(axis=1, initial=-1))
        nearest_ids = np.argsort(-cosines, kind="stable")[: self.person_count]
        recurring_ids = nearest_ids[self.compute_relative_similarity(cosines[nearest_ids]) > _RECURRING_SIMILARITY]
        padding_ids = np.setdiff1d(samples.person_ids, recurring_ids)[: max(_MIN_COHORT_PEOPLE - self.person_count, 0)]
        return np.isin(samples.person_ids, padding_ids)

    def _compute_levels(self, cosines: Floats) -> Floats:
        """Return the level of each row of `cosines` with the cohort's directions."""
        top_cosines = np.sort(cosines, axis=1)[:, ::-1][:, self._level_ranks]
        levels = _to_fisher_z(top_cosines).mean(axis=1) / self._scale - self._level_quantile
        return np.asarray(np.maximum(levels, self._min_level), np.float32)

    def _compute_isolation(self, squared_distances: Floats) -> Floats:
        """Return the isolation of each row of `squared_distances` to the cohort's vectors."""
        sorted_distances = np.sort(squared_distances, axis=1)
        count = self._neighbor_count
        is_neighbor = (squared_distances >= sorted_distances[:, [count // 2]]) & (
            squared_distances <= sorted_distances[:, [2 * count]]
        )
        neighbor_weights = is_neighbor.astype(np.float32)
        neighbor_radii = neighbor_weights @ self._radii / neighbor_weights.sum(axis=1)
        radii = np.maximum(sorted_distances[:, count], 1e-6)
        return np.asarray((1 - neighbor_radii / radii).clip(-1) / self._scale, np.float32)


def _to_fisher_z(cosines: Floats) -> Floats:
    """Apply Fisher's transformation, which makes the cosines of unrelated vectors close to normal."""
    return np.arctanh(cosines.clip(-_MAX_COSINE, _MAX_COSINE))


def _compute_normal_scores(ranks: Ints, sample_size: int) -> list[float]:
    """Return the expected values at the descending, zero-based `ranks` of a standard normal sample."""
    return [-NormalDist().inv_cdf((rank + 1) / (sample_size + 1)) for rank in ranks.tolist()]
