"""Classifies each tag as keep, review or drop from its scores, and estimates the probability that it is correct."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from curation.arrays import Bools, Floats, Ints
from curation.config.settings import Strictness
from curation.labels.clustering import TAIL_SLOPE, TrustLevel
from curation.labels.difficulty import compute_overall_difficulty
from curation.labels.probability import compute_log_odds, compute_sigmoid
from curation.labels.score_model import ScoreModel, fit_score_model
from curation.labels.scoring import LabelCandidates, LabelEvidence


class LabelOutcome(IntEnum):
    KEEP = 0
    DOUBTFUL = 1
    WRONG = 2
    TOO_FEW = 3
    TWO_PEOPLE = 4


_STRICTNESS_MARGINS: dict[Strictness, float] = {"low": -0.5, "medium": 0, "high": 0.75}
"""The additional score that a face needs to be kept."""
_MIN_KEEP_SCORE = 2.7
_MIN_KEEP_LOG_ODDS = (4.0, 2.8)
"""For an easy face, and a hard one."""
_MIN_MASKED_KEEP_SCORE = 2.3
_MIN_LENIENT_KEEP_LOG_ODDS = 1.8
"""For a trusted source, and for masked faces: they are the scarcest, so about 1% of masked strangers is accepted."""
_ALLOWANCE_CORRECT_RATES = (0.5, 0.8)
"""Between these rates of correct tags under a name, the penalty that the odds omit grows from 0 to 1."""
_MAX_DROP_CONFIDENCE = 0.1
_MAX_DROP_MISS_RATE = 0.01
"""A face is dropped only if at most this fraction of correct faces of its kind scores as low."""
_MAX_DROP_SCORES = (3.5, 0)
"""For an easy face and a hard one. A face may be harder than those that the score model was fitted to."""
_MIN_DROP_SUPPORT = 1.5
"""One other photo is enough to keep a face, but dropping it requires two."""
_MIN_DROP_EXPECTED_SCORE = 2.0
"""If even a correct tag is expected to score less, the embedder cannot judge the face."""
_SPARE_SCORE_THRESHOLD = 4.0
_NOVELTY_RANGE = (-0.5, 1.5)
_NOVELTY_PENALTY_FRACTIONS = (-0.15, 0.75)
"""The fractions of the expected score above `_SPARE_SCORE_THRESHOLD` that the ends of `_NOVELTY_RANGE` cost."""
_PRIOR_NAME_FACES = 10
"""The weight, in faces, of the project's rate of correct tags in a name's rate."""
_MAX_CORRECT_RATE = 0.95
_PRIOR_PERSON_FACES = 4
_SHIFT_GRID = np.linspace(-1.5, 1.5, 61, dtype=np.float32)
_SHIFT_PRIOR_STD = 0.3
_LOG_ODDS_AT_THRESHOLD = 3
"""The log odds of a right tag for a face that is only just kept."""
_DECISION_NOISE_RATE = 0.05
"""The share of decisions that are not about identity, such as dropping a blurred photo."""


@dataclass(frozen=True)
class LabelCalibration:
    """The numbers that are fitted to a whole project. With the cohorts, they are all that links people's verdicts."""

    model: ScoreModel
    unmasked_shift: float = 0
    masked_shift: float = 0
    """The offsets of the score that best explain the reviewers' decisions."""


@dataclass(frozen=True)
class LabelClassification:
    outcome: Ints
    confidence: Floats
    """NaN where there is nothing to compare with."""
    keep_margin: Floats
    """By how much, in score units, the face passes the criteria for keeping it; NaN like `confidence`."""


@dataclass(frozen=True)
class _Assessment:
    """The model's results for the scored `rows`."""

    rows: Ints
    log_odds: Floats
    keep_margin: Floats
    is_droppable: Bools


def fit_calibration(candidates: LabelCandidates, evidence: LabelEvidence) -> LabelCalibration:
    """Fit the score model to the scored faces of `evidence`, and the shifts to those that a reviewer decided."""
    rows = np.flatnonzero(~np.isnan(evidence.score) & ~evidence.is_ambiguous)
    model = fit_score_model(evidence.score[rows], candidates.difficulties[rows], evidence.support[rows])
    is_reviewed = np.isin(candidates.trust, (TrustLevel.CONFIRMED, TrustLevel.REJECTED))
    if not is_reviewed.any():
        return LabelCalibration(model)
    assessment = _assess_faces(candidates, evidence, LabelCalibration(model))
    is_confirmed = candidates.trust[assessment.rows] == TrustLevel.CONFIRMED
    unmasked_shift, masked_shift = (
        _estimate_score_shift(assessment.keep_margin[is_selected], is_confirmed[is_selected])
        for is_selected in ((is_reviewed & (candidates.masked == masked))[assessment.rows] for masked in (False, True))
    )
    return LabelCalibration(model, unmasked_shift, masked_shift)


def classify_labels(
    candidates: LabelCandidates,
    evidence: LabelEvidence,
    calibration: LabelCalibration,
    strictness: Strictness = "medium",
) -> LabelClassification:
    """Classify each face of `evidence`. `strictness` moves faces between keep and review only.

    Reviewed faces are classified too, because the automatic verdict applies again if a decision is undone.
    """
    assessment = _assess_faces(candidates, evidence, calibration)
    keep_margin = np.full(len(candidates.trust), np.nan, np.float32)
    keep_margin[assessment.rows] = assessment.keep_margin - _STRICTNESS_MARGINS[strictness]
    outcome = np.full(len(candidates.trust), LabelOutcome.TOO_FEW)
    outcome[assessment.rows] = np.select(
        [
            evidence.is_ambiguous[assessment.rows],
            keep_margin[assessment.rows] >= 0,
            assessment.is_droppable,
        ],
        [LabelOutcome.TWO_PEOPLE, LabelOutcome.KEEP, LabelOutcome.WRONG],
        LabelOutcome.DOUBTFUL,
    )
    confidence = np.full(len(outcome), np.nan, np.float32)
    confidence[assessment.rows] = compute_sigmoid(assessment.log_odds)
    return LabelClassification(outcome, confidence, keep_margin)


def _assess_faces(candidates: LabelCandidates, evidence: LabelEvidence, calibration: LabelCalibration) -> _Assessment:
    model = calibration.model
    rows = np.flatnonzero(~np.isnan(evidence.score))
    is_masked = candidates.masked[rows]
    support = evidence.support[rows]
    shift = np.where(is_masked, calibration.masked_shift, calibration.unmasked_shift).astype(np.float32)
    score = evidence.score[rows] + shift
    difficulties = candidates.difficulties[rows]
    difficulty = compute_overall_difficulty(difficulties)
    name_indices = np.unique(candidates.person_ids[rows], return_inverse=True)[1]

    # Some people's photos differ more than others', so their faces are expected to score less.
    project_scores = model.predict_scores(difficulties, support)
    in_core = evidence.in_core[rows]
    score_ratios = _compute_name_means(name_indices, score / project_scores, in_core, 1, _PRIOR_PERSON_FACES)
    expected_scores = project_scores * score_ratios.clip(0.5, 1)

    log_ratio = model.compute_log_likelihood_ratio(score, expected_scores, difficulties)
    is_correct = compute_sigmoid(log_ratio + compute_log_odds(model.correct_rate))
    correct_rates = _compute_name_means(
        name_indices, is_correct, np.ones_like(in_core), model.correct_rate, _PRIOR_NAME_FACES
    )
    prior_log_odds = compute_log_odds(np.minimum(correct_rates, _MAX_CORRECT_RATE))

    # Strangers resemble a novel face more often than a typical one. With few references, part of the score that the
    # embedder has to spare offsets that.
    spare_score = np.maximum(project_scores - _SPARE_SCORE_THRESHOLD, 0) * (1 - difficulty)
    novelty_penalty = (
        spare_score / support * np.interp(evidence.novelty[rows], _NOVELTY_RANGE, _NOVELTY_PENALTY_FRACTIONS)
    )
    # The penalties guard against overstated matches, so they do not apply to a trusted label.
    is_trusted = candidates.trust[rows] == TrustLevel.CLEAN
    lower_bound = np.where(is_trusted, score, evidence.lower_bound[rows] + shift - novelty_penalty)
    # The lower bound is a worst case, so the odds omit part of the penalty under a name that is mostly right.
    allowance = np.interp(correct_rates, _ALLOWANCE_CORRECT_RATES, (0, 1)) * (1 - 1 / support) * (1 - difficulty)
    likely_score = lower_bound + (score - lower_bound).clip(0, allowance)
    log_odds = model.compute_log_likelihood_ratio(likely_score, expected_scores, difficulties) + prior_log_odds
    min_log_odds = np.where(
        is_masked | is_trusted, _MIN_LENIENT_KEEP_LOG_ODDS, np.interp(difficulty, (0, 1), _MIN_KEEP_LOG_ODDS)
    )
    keep_margin = np.minimum(
        lower_bound - np.where(is_masked, _MIN_MASKED_KEEP_SCORE, _MIN_KEEP_SCORE),
        (log_odds - min_log_odds) / TAIL_SLOPE,
    )
    is_droppable = (
        (log_ratio + prior_log_odds < compute_log_odds(_MAX_DROP_CONFIDENCE))
        & (model.compute_miss_rate(score, expected_scores, difficulties) < _MAX_DROP_MISS_RATE)
        & (score < np.interp(difficulty, (0, 1), _MAX_DROP_SCORES))
        & (support >= _MIN_DROP_SUPPORT)
        & (expected_scores >= _MIN_DROP_EXPECTED_SCORE)
    )
    return _Assessment(rows, log_odds, keep_margin, is_droppable)


def _compute_name_means(
    name_indices: Ints, values: Floats, is_counted: Bools, prior_value: float, prior_weight: float
) -> Floats:
    """Return, per face, the mean of the counted `values` under its name, shrunk toward `prior_value`."""
    totals = np.bincount(name_indices, values * is_counted) + prior_weight * prior_value
    return np.asarray((totals / (np.bincount(name_indices, is_counted) + prior_weight))[name_indices], np.float32)


def _estimate_score_shift(margin: Floats, is_confirmed: Bools) -> float:
    """Return the score offset that best explains (MAP) the reviewers' decisions on faces `margin` above threshold."""
    probabilities = compute_sigmoid(_LOG_ODDS_AT_THRESHOLD + margin + _SHIFT_GRID[:, None])
    probabilities = _DECISION_NOISE_RATE / 2 + (1 - _DECISION_NOISE_RATE) * probabilities
    log_posterior = (
        np.log(np.where(is_confirmed, probabilities, 1 - probabilities)).sum(axis=1)
        - (_SHIFT_GRID / _SHIFT_PRIOR_STD) ** 2 / 2
    )
    return float(_SHIFT_GRID[log_posterior.argmax()])
