"""Samples n-way, m-shot episodes from the faces that a curriculum has admitted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Ints
from trainer.data.sampling import BatchIndices, create_rng
from trainer.data.training_set import TrainingSet


def count_admitted_faces(stage_sizes: Ints, progress: float, pace: float) -> int:
    """Return how many faces the curriculum has admitted at `progress`, the completed fraction of its phase.

    `stage_sizes` has each stage's face count. Half of the first stage is admitted at the start. The stages follow in
    order, each linearly and over an equal duration, until all faces are admitted when `progress` reaches `pace`.
    """
    stage_position = 0.5 + (len(stage_sizes) - 0.5) * min(1, progress / pace)
    return round(float(np.interp(stage_position, np.arange(len(stage_sizes) + 1), np.cumsum([0, *stage_sizes]))))


class EpisodeSampler:
    """Samples episodes from `face_indices`, which index `training_set` and are in order of admission.

    An episode has `ways` people, or all eligible people if there are fewer, each with `shots` support faces and
    `queries` query faces. A person is eligible once two of their faces are admitted. `seed` and `purpose` select the
    random stream. A position is an index into `face_indices`.
    """

    def __init__(
        self,
        training_set: TrainingSet,
        face_indices: Ints,
        ways: int,
        shots: int,
        queries: int,
        seed: int,
        purpose: str,
    ) -> None:
        self._face_indices = face_indices
        self._weights = training_set.weights[face_indices]
        self._shots = shots
        self._queries = queries
        self._seed = seed
        self._purpose = purpose
        labels = training_set.labels[face_indices]
        self._positions_by_person = np.argsort(labels, kind="stable")
        _, starts, counts = np.unique(labels[self._positions_by_person], return_index=True, return_counts=True)
        person_indices = np.repeat(np.arange(len(counts)), counts)
        person_weights = np.bincount(person_indices, self._weights[self._positions_by_person])
        eligible_people = np.flatnonzero(counts >= 2)
        eligible_people = eligible_people[np.argsort(self._positions_by_person[starts[eligible_people] + 1])]
        self._starts = starts[eligible_people]
        self._counts = counts[eligible_people]
        self._person_weights = person_weights[eligible_people]
        self._second_face_positions = self._positions_by_person[self._starts + 1]
        """The position of each eligible person's second face, in ascending order."""
        self.ways = min(ways, len(eligible_people))
        self.batch_size = self.ways * (shots + queries)

    def sample_episode(self, batch_index: int, admitted_count: int) -> BatchIndices:
        """Sample from the first `admitted_count` faces, which is raised if they have fewer than `ways` people.

        The result lists each person's support faces and then their query faces.
        """
        admitted_count = max(admitted_count, int(self._second_face_positions[self.ways - 1]) + 1)
        rng = create_rng(self._seed, self._purpose, batch_index)
        eligible_count = np.searchsorted(self._second_face_positions, admitted_count)
        person_indices = _sample_weighted(self._person_weights[:eligible_count], self.ways, rng)
        positions = np.concatenate(
            [self._sample_person_faces(int(person_index), admitted_count, rng) for person_index in person_indices]
        )
        epoch = batch_index * self.batch_size // len(self._face_indices)
        return BatchIndices(self._face_indices[positions], np.full(len(positions), epoch))

    def _sample_person_faces(self, person_index: int, admitted_count: int, rng: np.random.Generator) -> Ints:
        """Return support positions, then query positions. Faces repeat if there are too few, but never across both."""
        positions = self._positions_by_person[self._starts[person_index] :][: self._counts[person_index]]
        positions = positions[: np.searchsorted(positions, admitted_count)]
        positions = positions[_sample_weighted(self._weights[positions], self._shots + self._queries, rng)]
        support_count = min(self._shots, len(positions) - 1)
        support_positions = np.resize(positions[:support_count], self._shots)
        query_positions = np.resize(positions[support_count:], self._queries)
        return np.concatenate([support_positions, query_positions])


def _sample_weighted(weights: NDArray[Any], count: int, rng: np.random.Generator) -> Ints:
    """Sample up to `count` indices of `weights` without replacement, in proportion to their weights."""
    return rng.choice(len(weights), min(count, len(weights)), replace=False, p=weights / weights.sum())
