"""1:N identification: ranks, the CMC curve, open-set rates, and distractor searches in bounded memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from curation.arrays import Floats, Ints, split_batches
from trainer.evaluation.resampling import Participants
from trainer.evaluation.result import Metric
from trainer.evaluation.roc import RocCurve

MAX_RANK = 100
"""The last rank that is computed exactly."""
MAX_IMPOSTOR_SCORES = 4_000_000
"""How many of the scores against distractors are retained for the ROC."""
MISSED_RANK = np.iinfo(np.int64).max
_REPORTED_RANKS = (1, 5, 10)
_BLOCK_SCORE_COUNT = 1 << 23
"""Scores in memory at a time."""


def compute_ranks(mate_scores: Floats, impostor_scores: Floats) -> Ints:
    """Rank each of (n,) `mate_scores` within its row of (n, k) `impostor_scores`.

    The impostor wins a tie. A NaN mate score gets MISSED_RANK.
    """
    return np.where(np.isnan(mate_scores), MISSED_RANK, 1 + (impostor_scores >= mate_scores[:, None]).sum(axis=1))


def compute_rank_metrics(ranks: Ints, people: Ints, suffix: str = "") -> dict[str, Metric]:
    """`people` has the person of each of `ranks`."""
    participants = Participants.from_people(people)
    return {f"rank-{rank}{suffix}": Metric.from_outcomes(ranks <= rank, participants) for rank in _REPORTED_RANKS}


def list_searching_people(people: Ints) -> Ints:
    """The person of each rank that `rank_against_distractors` gives."""
    return np.repeat(people, np.bincount(people)[people] - 1)


def compute_cmc(ranks: Ints, candidate_count: int) -> list[tuple[int, float]]:
    """Return the cumulative match characteristic as (rank, identification rate) points."""
    return [(rank, float((ranks <= rank).mean())) for rank in range(1, min(candidate_count, MAX_RANK) + 1)]


@dataclass(frozen=True)
class IdentificationResult:
    ranks: Ints
    """Of the probes whose person is in the gallery."""
    people: Ints
    """The person of each of `ranks`."""
    open_set_roc: RocCurve
    """TAR is the fraction of enrolled probes accepted at rank 1; FAR is the fraction of other probes accepted."""


def search_gallery(probes: Floats, probe_labels: Ints, gallery: Floats, gallery_labels: Ints) -> IdentificationResult:
    """Search `gallery` for each row of `probes`. A person's score is that of their best gallery entry."""
    mate_scores = []
    ranks = []
    top_scores = []
    batch_size = max(1, _BLOCK_SCORE_COUNT // len(gallery))
    for start in range(0, len(probes), batch_size):
        scores = probes[start : start + batch_size] @ gallery.T
        is_mate = probe_labels[start : start + batch_size, None] == gallery_labels
        top_scores.append(np.fmax.reduce(scores, axis=1))
        mate_scores.append(np.fmax.reduce(np.where(is_mate, scores, np.nan), axis=1))
        ranks.append(compute_ranks(mate_scores[-1], np.where(is_mate, np.nan, scores)))
    is_enrolled = np.isin(probe_labels, gallery_labels)
    probe_ranks = np.concatenate(ranks)
    rank_one_scores = np.where(probe_ranks == 1, np.concatenate(mate_scores), np.nan)
    participants = Participants.from_people(probe_labels)
    roc = RocCurve.from_scores(
        rank_one_scores[is_enrolled],
        np.concatenate(top_scores)[~is_enrolled],
        None,
        participants[is_enrolled],
        participants[~is_enrolled],
    )
    return IdentificationResult(probe_ranks[is_enrolled], probe_labels[is_enrolled], roc)


def rank_against_distractors(
    probes: Floats, mates: Floats, labels: Ints, distractors: Iterable[Floats], max_scores: int = MAX_IMPOSTOR_SCORES
) -> tuple[Ints, RocCurve]:
    """MegaFace's rule: each photo searches for each other photo of its person, alone among the distractors.

    `probes` and `mates` are the same photos, perhaps masked differently. Gives a rank for each ordered pair, and the
    ROC of those pairs against all of probe and distractor, of which the `max_scores` hardest are kept.
    """
    detected_indices = np.flatnonzero(~np.isnan(probes[:, 0]))
    top_scores, top_impostor_scores, distractor_count = _find_top_scores(
        probes[detected_indices], distractors, max_scores
    )
    impostor_scores = np.full((len(probes), MAX_RANK), np.nan, np.float32)
    impostor_scores[detected_indices] = top_scores
    genuine_scores = []
    ranks = []
    for probe_index, label in enumerate(labels):
        person_indices = np.flatnonzero(labels == label)
        genuine_scores.append(mates[person_indices[person_indices != probe_index]] @ probes[probe_index])
        ranks.append(compute_ranks(genuine_scores[-1], impostor_scores[probe_index][None]))
    participants = Participants.from_people(list_searching_people(labels))
    return np.concatenate(ranks), RocCurve.from_scores(
        np.concatenate(genuine_scores), top_impostor_scores, distractor_count * len(detected_indices), participants
    )


def _find_top_scores(probes: Floats, distractors: Iterable[Floats], max_scores: int) -> tuple[Floats, Floats, int]:
    """Return each probe's top MAX_RANK scores, at least the top `max_scores` overall, and the distractor count."""
    top_scores = np.full((len(probes), MAX_RANK), -np.inf, np.float32)
    score_chunks = [top_scores[:0, 0]]
    min_score = -np.inf
    distractor_count = 0
    batch_size = max(1, _BLOCK_SCORE_COUNT // max(1, len(probes)))
    for block in distractors:
        block = block[~np.isnan(block[:, 0])]
        distractor_count += len(block)
        for batch in split_batches(block, batch_size):
            scores = probes @ batch.T
            top_scores = np.partition(np.hstack([top_scores, scores]), -MAX_RANK, axis=1)[:, -MAX_RANK:]
            score_chunks.append(scores[scores > min_score])
            if sum(map(len, score_chunks)) > 2 * max_scores:
                score_chunks = [np.partition(np.concatenate(score_chunks), -max_scores)[-max_scores:].copy()]
                min_score = float(score_chunks[0].min())
    return top_scores, np.concatenate(score_chunks), distractor_count
