"""Finds, among the faces tagged with one name, the largest set that shows one person."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from curation.arrays import Bools, Floats, Ints

LINK_THRESHOLD = 3.0
"""Two faces that score this are probably one person, in a name of up to `_SMALL_NAME_SIZE` photos."""
TAIL_SLOPE = 2.2
"""The log of the fraction of strangers above a high score falls by this much per unit of score."""
OUTLIER_THRESHOLD = 2.3
"""A face with a lower mean score against a cluster is not one of its weak members."""
_SMALL_NAME_SIZE = 20
_MEMBER_THRESHOLD = 2.7
_MIN_MEMBER_RATIO = 0.55
"""A member's lowest mean score, relative to the median member's."""
_MIN_RIVAL_SCORE = 3.5
_MAX_ITERATIONS = 3
_SECONDARY_CLUSTER_RATIO = 1 / 3
"""A second cluster of this size, relative to the core, goes to review."""
_AMBIGUOUS_CLUSTER_RATIO = 2 / 3
"""From this relative size, the name may refer to either cluster."""
_MAX_RIVAL_CLUSTERS = 4


class TrustLevel(IntEnum):
    """How far a tag is trusted: by a reviewer's decision (REJECTED, CONFIRMED), or else by its source's role."""

    REJECTED = -1
    WEB = 0
    CLEAN = 1
    CONFIRMED = 2


class RivalCluster(NamedTuple):
    """Another person who recurs under a name."""

    is_member: Bools
    is_comparable: bool
    """Whether the name may refer to this cluster as well as to the core."""


def compute_weighted_scores(scores: Floats, weights: Floats) -> Floats:
    """Each row's weighted mean score over the columns; NaN for a row without weight. Both are (faces, references)."""
    total_weights = weights.sum(axis=1)
    return np.asarray((scores * weights).sum(axis=1) / np.where(total_weights > 0, total_weights, np.nan), np.float32)


@dataclass(frozen=True)
class IdentityGraph:
    """The pairwise normalized scores, (n, n), of the n faces that are tagged with one name."""

    scores: Floats
    weights: Floats
    """(n, n): the weight of the column's face as a reference for the row's. It is 0 within a duplicate group."""
    duplicate_group_ids: Ints
    trust: Ints

    def count_distinct_photos(self, is_selected: Bools) -> int:
        return len(set(self.duplicate_group_ids[is_selected].tolist()))

    def find_core_cluster(self) -> Bools:
        """Return the mask of the faces that show the named person; it is all False if no cluster is large enough.

        The cluster grows from the confirmed faces, or else the best-connected clean face, or else any face.
        """
        is_eligible = self.trust > TrustLevel.REJECTED
        is_confirmed = self.trust == TrustLevel.CONFIRMED
        is_clean = self.trust == TrustLevel.CLEAN
        if is_confirmed.any():
            return self._expand_cluster(is_confirmed, is_eligible, is_confirmed)
        is_seed = self._seed_cluster(is_clean, is_eligible) if is_clean.any() else is_clean
        if not is_seed.any():
            is_seed = self._seed_cluster(is_eligible, is_eligible)
        is_member = self._expand_cluster(is_seed, is_eligible, is_confirmed)
        # Among many strangers, a few match by chance, so the minimum size grows with the photo count.
        min_size = 1 + math.log2(max(self.count_distinct_photos(is_eligible), 2)) / 2
        return is_member & (self.count_distinct_photos(is_member) >= min_size)

    def find_rival_clusters(self, is_member: Bools) -> list[RivalCluster]:
        """Return the clusters of other people outside the core `is_member` that need a reviewer."""
        core_size = self.count_distinct_photos(is_member)
        min_separate_size = max(3, _SECONDARY_CLUSTER_RATIO * core_size)
        min_comparable_size = max(2, _AMBIGUOUS_CLUSTER_RATIO * core_size)
        min_size = min(min_separate_size, min_comparable_size)
        is_core_trusted = bool((self.trust[is_member] >= TrustLevel.CLEAN).any())
        is_outlier = ~is_member & ~(self._score_against(is_member) > OUTLIER_THRESHOLD)
        rivals = []
        for _ in range(_MAX_RIVAL_CLUSTERS):
            if is_outlier.sum() < min_size:
                break
            is_seed = self._seed_cluster(is_outlier, is_outlier)
            if not is_seed.any():
                break
            in_cluster = self._expand_cluster(is_seed, is_outlier, np.zeros_like(is_member))
            is_outlier = is_outlier & ~is_seed & ~in_cluster
            is_comparable = self.count_distinct_photos(in_cluster) >= min_comparable_size
            # A cluster that mostly shares the core's photos is a companion, and one with a rejected face is resolved.
            is_separate = self.count_distinct_photos(in_cluster | is_member) - core_size >= min_separate_size
            if not (is_comparable or is_separate) or (self.trust[in_cluster] == TrustLevel.REJECTED).any():
                continue
            if np.median(self._score_against(in_cluster)[in_cluster]) > _MIN_RIVAL_SCORE:
                rivals.append(RivalCluster(in_cluster, is_comparable and not is_core_trusted))
        return rivals

    def _score_against(self, is_reference: Bools) -> Floats:
        return compute_weighted_scores(self.scores[:, is_reference], self.weights[:, is_reference])

    def _seed_cluster(self, is_seed: Bools, is_eligible: Bools) -> Bools:
        """Return the mask of the best-connected face in `is_seed` and the eligible faces that it matches.

        The threshold grows with the number of faces, so that each has the same small number of chance links.
        """
        threshold = LINK_THRESHOLD + math.log(max(len(self.trust) / _SMALL_NAME_SIZE, 1)) / TAIL_SLOPE
        link_weights = (self.scores - threshold).clip(0, 2) * self.weights * is_eligible
        seed_index = (link_weights.sum(axis=1) * is_seed).argmax()
        is_member: Bools = (link_weights[seed_index] > 0) & is_seed[seed_index]
        is_member[seed_index] = is_member.any()
        return is_member

    def _expand_cluster(self, is_member: Bools, is_eligible: Bools, is_anchor: Bools) -> Bools:
        """Repeatedly replace the members by the eligible faces that match them. `is_anchor` faces always stay."""
        for _ in range(_MAX_ITERATIONS):
            scores = self._score_against(is_member)
            member_scores = np.sort(scores[is_member & ~np.isnan(scores)])
            median_score = member_scores[len(member_scores) // 2] if len(member_scores) else 0
            threshold = max(_MEMBER_THRESHOLD, _MIN_MEMBER_RATIO * median_score)
            next_members = is_anchor | (is_eligible & (scores > threshold))
            if (next_members == is_member).all():
                break
            is_member = next_members
        return is_member
