"""Scores each tagged face against the other faces of its person. A person's scores depend only on the cohorts."""

import math
from dataclasses import dataclass, field
from itertools import batched

import numpy as np

from curation.arrays import Bools, Floats, Ints, RowView, VectorRows
from curation.faces.embedding.embedders import normalize_vectors
from curation.labels import clustering
from curation.labels.clustering import TrustLevel
from curation.labels.cohort import (
    LabelCohort,
    NormalizedFaces,
    SampleEmbeddings,
    compute_stable_ranks,
    select_cohort_indices,
)
from curation.labels.difficulty import compute_overall_difficulty
from curation.matching.score_normalization import group_by_person

_PEOPLE_PER_BATCH = 32
_MAX_GRAPH_SIZE = 1500
_MAX_REFERENCES = 100
_REFERENCE_THRESHOLD = 3.3
"""The lower bound from which a face outside the core joins the template, in a name that is mostly right."""
_ISOLATION_PENALTY = 4.0
_ISOLATION_TOLERANCES = (0.5, 1.3)
"""In units of `LabelCohort.isolation_spread`, against one reference and against very many."""
_SMALL_COHORT_PENALTY = 1.0
_SMALL_COHORT_ASSURANCE = 2.0
"""Added to `_ASSURED_SCORES`, because a cohort of sample faces makes every face look isolated."""
_SMALL_COHORT_PEOPLE = 3
"""A cohort of this many other people gets half of the two values above."""
_ASSURED_SCORES = (3.6, 4.5)
"""No penalty takes a face below this if it is as similar to its references as the sample faces are to theirs."""
_LARGE_COHORT_PEOPLE = (30, 100)
_LARGE_COHORT_ASSURANCE_LOSSES = (0, 0.6)
"""Subtracted from the first of `_ASSURED_SCORES` over `_LARGE_COHORT_PEOPLE`, as isolation becomes reliable."""
_ASSURED_SCORE_SLOPE = 10.0
"""Per unit of `LabelCohort.compute_relative_similarity`."""


@dataclass(frozen=True)
class LabelCandidates:
    """Faces that may be the person whom their photo's tag names. Every array has one row per face."""

    person_ids: Ints
    identity_ids: Ints
    """Like `person_ids`, but equal for possible aliases, which must not be in each other's cohort."""
    duplicate_group_ids: Ints
    """Equal for the faces of one photo and its duplicates, which are not scored against each other."""
    vectors: VectorRows
    masked: Bools
    difficulties: Floats
    """The result of `compute_difficulties`."""
    trust: Ints
    upper_row: Ints
    """The row in `upper_vectors`, or -1. A person with a masked face and several photos needs one for every face."""
    upper_vectors: Floats
    """Embeddings with the lower face hidden."""
    second_views: dict[int, Floats] = field(default_factory=dict)
    """By row, another full-face embedding, which is averaged with the first."""

    def get_full_face_vectors(self, rows: Ints) -> Floats:
        """Return the unit vectors of `rows`, including their second views."""
        vectors = self.vectors[rows]
        for index, row in enumerate(rows.tolist() if self.second_views else ()):
            if row in self.second_views:
                vectors[index] = normalize_vectors(vectors[index] + self.second_views[row])
        return vectors


@dataclass(frozen=True)
class LabelCohorts:
    """The cohorts for full-face embeddings and, if any face has one, for upper-face embeddings."""

    full_face: LabelCohort
    upper_face: LabelCohort | None


@dataclass(frozen=True)
class LabelEvidence:
    """The result of `score_labels`. Every array has one value per face."""

    score: Floats
    """The normalized score against the mean of the person's other matching faces; NaN if there is no core."""
    lower_bound: Floats
    """`score` minus the penalty for a small or dissimilar cohort."""
    novelty: Floats
    """How unlike the cohort the face and its person are, in standard deviations."""
    support: Floats
    """The number of distinct photos that the face is compared with."""
    in_core: Bools
    is_ambiguous: Bools
    """Whether it is in a rival cluster under this name, or in the core if a rival is of similar size."""

    @classmethod
    def create_empty(cls, face_count: int) -> "LabelEvidence":
        return cls(
            score=np.full(face_count, np.nan, np.float32),
            lower_bound=np.full(face_count, np.nan, np.float32),
            novelty=np.zeros(face_count, np.float32),
            support=np.zeros(face_count, np.float32),
            in_core=np.zeros(face_count, np.bool_),
            is_ambiguous=np.zeros(face_count, np.bool_),
        )


def build_cohorts(
    candidates: LabelCandidates, samples: SampleEmbeddings, upper_samples: SampleEmbeddings | None
) -> LabelCohorts:
    """Sample the cohorts from the `candidates` that no reviewer rejected."""

    def build_cohort(vectors: VectorRows, is_usable: Bools, padding: SampleEmbeddings) -> LabelCohort:
        rows = np.flatnonzero(is_usable & (candidates.trust > TrustLevel.REJECTED))
        ranks = compute_stable_ranks(vectors, rows)
        rows = rows[select_cohort_indices(ranks, candidates.identity_ids[rows], candidates.duplicate_group_ids[rows])]
        cohort_vectors = vectors[rows] if len(rows) else padding.vectors[:0]
        return LabelCohort(cohort_vectors, candidates.identity_ids[rows], padding)

    full_face_cohort = build_cohort(candidates.vectors, ~candidates.masked, samples)
    has_upper_face = candidates.upper_row >= 0
    if upper_samples is None or not has_upper_face.any():
        return LabelCohorts(full_face_cohort, None)
    upper_vectors = RowView(candidates.upper_vectors, candidates.upper_row)
    return LabelCohorts(full_face_cohort, build_cohort(upper_vectors, has_upper_face, upper_samples))


def score_labels(
    candidates: LabelCandidates, cohorts: LabelCohorts, evidence: LabelEvidence, person_ids: Ints | None = None
) -> None:
    """Replace the rows of `evidence` that belong to `person_ids`, or to all people."""
    selected_rows = None if person_ids is None else np.flatnonzero(np.isin(candidates.person_ids, person_ids))
    comparable_people = []
    for rows in group_by_person(candidates.person_ids, selected_rows):
        evidence.score[rows] = evidence.lower_bound[rows] = np.nan
        evidence.is_ambiguous[rows] = False
        evidence.in_core[rows] = candidates.trust[rows] == TrustLevel.CONFIRMED
        if (candidates.duplicate_group_ids[rows] != candidates.duplicate_group_ids[rows[0]]).any():
            comparable_people.append(rows)
    for batch in batched(comparable_people, _PEOPLE_PER_BATCH):
        unmasked_groups = [rows[~candidates.masked[rows]] for rows in batch]
        batch_rows = np.concatenate(unmasked_groups)
        vectors = candidates.get_full_face_vectors(batch_rows)
        faces = cohorts.full_face.normalize_faces(vectors, candidates.identity_ids[batch_rows])
        start = 0
        for rows, unmasked_rows in zip(batch, unmasked_groups, strict=True):
            has_core = False
            if len(unmasked_rows):
                person_faces = faces[start : start + len(unmasked_rows)]
                has_core = PersonScorer(candidates, cohorts.full_face, unmasked_rows, person_faces).cluster_and_score(
                    evidence
                )
                start += len(unmasked_rows)
            if len(unmasked_rows) < len(rows):
                _score_masked_faces(candidates, cohorts.upper_face, evidence, rows, has_core)


def _score_masked_faces(
    candidates: LabelCandidates, cohort: LabelCohort | None, evidence: LabelEvidence, rows: Ints, has_core: bool
) -> None:
    """Score the masked faces among one person's `rows` by the upper face, against the core of the unmasked ones.

    Without such a core, all of `rows` are clustered again by the upper face.
    """
    if cohort is None or (candidates.upper_row[rows] < 0).any():
        raise ValueError(f"Person {candidates.person_ids[rows[0]]} has a masked face, but a face with upper_row = -1.")
    faces = cohort.normalize_faces(candidates.upper_vectors[candidates.upper_row[rows]], candidates.identity_ids[rows])
    scorer = PersonScorer(candidates, cohort, rows, faces)
    if has_core:
        scorer.score_faces(evidence, evidence.in_core[rows], candidates.masked[rows])
    else:
        scorer.cluster_and_score(evidence)


class PersonScorer:
    """One person's `rows` of the candidates, with their `faces` as `cohort` normalized them."""

    def __init__(self, candidates: LabelCandidates, cohort: LabelCohort, rows: Ints, faces: NormalizedFaces) -> None:
        self._cohort = cohort
        self._rows = rows
        self._identity_id = int(candidates.identity_ids[rows[0]])
        self._faces = faces
        self._group_ids = candidates.duplicate_group_ids[rows]
        self._trust = candidates.trust[rows]
        self._difficulty = compute_overall_difficulty(candidates.difficulties[rows])

    def cluster_and_score(self, evidence: LabelEvidence) -> bool:
        """Find the core and its rivals, fill in `evidence`, and return whether there is a core."""
        nodes = self._sample_indices(np.arange(len(self._rows)), _MAX_GRAPH_SIZE)
        graph = clustering.IdentityGraph(
            self._score_links(nodes, nodes),
            _compute_vote_weights(self._group_ids[nodes], self._group_ids[nodes]),
            self._group_ids[nodes],
            self._trust[nodes],
        )
        is_member = graph.find_core_cluster()
        if not is_member.any():
            return False
        in_core = np.zeros(len(self._rows), np.bool_)
        in_core[nodes[is_member]] = True
        evidence.in_core[self._rows] = in_core
        self.score_faces(evidence, in_core, np.ones_like(in_core))
        if rivals := graph.find_rival_clusters(is_member):
            in_rival = np.any([self._match_cluster(nodes[rival.is_member]) for rival in rivals], axis=0)
            evidence.is_ambiguous[self._rows] = np.where(
                evidence.score[self._rows] > clustering.LINK_THRESHOLD,
                any(rival.is_comparable for rival in rivals),
                in_rival,
            )
        return True

    def score_faces(self, evidence: LabelEvidence, in_core: Bools, is_target: Bools) -> None:
        """Fill in `evidence` for the faces `is_target`, against the core and the other faces that clearly match it.

        Those are mostly hard faces, which make the template a better match for other hard faces.
        """
        scores = self.score_against(in_core)
        outsider_ratio = max((len(in_core) - in_core.sum()) / in_core.sum(), 1)
        threshold = _REFERENCE_THRESHOLD + math.log(outsider_ratio) / clustering.TAIL_SLOPE
        is_added = is_target & ~in_core & (self._trust > TrustLevel.REJECTED) & (scores.lower_bound > threshold)
        if is_added.any():
            scores = self.score_against(in_core | is_added)
        rows = self._rows[is_target]
        evidence.score[rows] = scores.score[is_target]
        evidence.lower_bound[rows] = scores.lower_bound[is_target]
        evidence.novelty[rows] = scores.novelty[is_target]
        evidence.support[rows] = scores.support[is_target]

    def score_against(self, is_reference: Bools) -> "TemplateScores":
        """Score every face against the mean of the faces `is_reference`, without those of its own duplicate group."""
        references = self._sample_indices(np.flatnonzero(is_reference), _MAX_REFERENCES)
        reference_group_ids = self._group_ids[references]
        # Faces that share no group with a reference all have the last template.
        template_group_ids = np.append(np.unique(reference_group_ids), np.iinfo(np.int64).max)
        template_rows = np.searchsorted(template_group_ids, self._group_ids)
        template_rows[template_group_ids[template_rows] != self._group_ids] = len(template_group_ids) - 1
        weights = _compute_vote_weights(template_group_ids, reference_group_ids)
        support = weights.sum(axis=1)
        faces, reference_faces = self._faces, self._faces[references]
        score = self._cohort.score_templates(
            faces, weights @ reference_faces.directions, template_rows, self._identity_id
        )
        score[support[template_rows] == 0] = np.nan

        # Every hard face is far from the cohort, so the easy ones say more about whether the person is.
        face_weights = 1.1 - self._difficulty
        core_weights = weights * face_weights[references]
        core_weight = core_weights.sum(axis=1).clip(1e-6)
        probe_weight = face_weights / (face_weights + core_weight[template_rows].clip(0, 2))
        isolation, novelty = (
            probe_weight * values
            + (1 - probe_weight) * (core_weights @ values[references] / core_weight)[template_rows]
            for values in (faces.isolation, faces.novelty)
        )
        mean_vectors = weights @ reference_faces.vectors / support.clip(1e-6)[:, None]
        cosines = np.vecdot(faces.vectors, mean_vectors[template_rows])
        lower_bound = self._apply_penalty(score, isolation, cosines, support[template_rows])
        return TemplateScores(score, lower_bound, novelty, support[template_rows])

    def _score_links(self, indices: Ints, other_indices: Ints) -> Floats:
        """Return pairwise scores for clustering, halfway to their lower bounds."""
        faces, other_faces = self._faces[indices], self._faces[other_indices]
        scores = self._cohort.score_pairs(faces, other_faces)
        isolation = np.minimum(faces.isolation[:, None], other_faces.isolation)
        return (scores + self._apply_penalty(scores, isolation, faces.vectors @ other_faces.vectors.T, math.inf)) / 2

    def _apply_penalty(self, scores: Floats, isolation: Floats, raw_cosines: Floats, support: Floats | float) -> Floats:
        """Return the lower bounds of `scores`. Strangers of a group that the cohort lacks resemble each other."""
        other_people = max(self._cohort.person_count - 1, 0)
        sample_weight = _SMALL_COHORT_PEOPLE / (_SMALL_COHORT_PEOPLE + other_people)
        penalty = _SMALL_COHORT_PENALTY * sample_weight
        reference_weight = 1 / np.maximum(support, 1, dtype=np.float32)
        tolerance, assured_score = (
            many + (one - many) * reference_weight for one, many in (_ISOLATION_TOLERANCES, _ASSURED_SCORES)
        )
        penalties = penalty + _ISOLATION_PENALTY * (isolation - tolerance * self._cohort.isolation_spread).clip(0)
        similarity = self._cohort.compute_relative_similarity(raw_cosines)
        assurance_loss = np.interp(self._cohort.person_count, _LARGE_COHORT_PEOPLE, _LARGE_COHORT_ASSURANCE_LOSSES)
        assured_score = assured_score - float(assurance_loss) * reference_weight
        assured_scores = (
            assured_score + _SMALL_COHORT_ASSURANCE * sample_weight + _ASSURED_SCORE_SLOPE * (similarity - 1)
        )
        return np.minimum(scores, np.maximum(scores - penalties, assured_scores))

    def _match_cluster(self, member_indices: Ints) -> Bools:
        """Return the mask of the faces that belong to the cluster of `member_indices`."""
        scores = self._score_links(np.arange(len(self._rows)), self._sample_indices(member_indices, _MAX_REFERENCES))
        is_match: Bools = scores.mean(axis=1) > clustering.LINK_THRESHOLD
        is_match[member_indices] = True
        return is_match

    def _sample_indices(self, indices: Ints, max_count: int) -> Ints:
        """Return at most `max_count` of `indices`, the most trusted first."""
        if len(indices) <= max_count:
            return indices
        ranks = compute_stable_ranks(self._faces.vectors, indices)
        return indices[np.lexsort((ranks, -self._trust[indices]))[:max_count]]


@dataclass(frozen=True)
class TemplateScores:
    """The fields of `LabelEvidence` that one template gives, for one person's faces."""

    score: Floats
    lower_bound: Floats
    novelty: Floats
    support: Floats


def _compute_vote_weights(group_ids: Ints, reference_group_ids: Ints) -> Floats:
    """Return (groups, references) weights. A duplicate group shares a weight of 1, and has 0 for its own members."""
    weights = 1 / (reference_group_ids[:, None] == reference_group_ids).sum(axis=1, dtype=np.float32)
    return np.asarray((group_ids[:, None] != reference_group_ids) * weights, np.float32)
