"""The label checks, which decide whether each tag's selected face shows the tagged person."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from curation.arrays import Floats
from curation.config.settings import Strictness
from curation.enums import PhotoState, Reason, SourceRole
from curation.labels.classification import LabelOutcome, classify_labels, fit_calibration
from curation.labels.difficulty import TURNED_YAW
from curation.labels.scoring import LabelEvidence, score_labels
from curation.matching.union_find import find_component_roots
from curation.verdicts.aliases import AliasCandidate, find_alias_candidates
from curation.verdicts.label_inputs import build_label_inputs
from curation.verdicts.records import CandidateFace, FaceEmbeddings, TaggedPhoto

type SecondViewEmbedder = Callable[[list[CandidateFace]], dict[int, Floats]]
"""Returns another full-face embedding by face id. It may omit faces."""

_VERDICTS_BY_OUTCOME = {
    LabelOutcome.KEEP: (PhotoState.KEPT, None),
    LabelOutcome.DOUBTFUL: (PhotoState.REVIEW, Reason.DOUBTFUL),
    LabelOutcome.WRONG: (PhotoState.DROPPED, Reason.WRONG_PERSON),
    LabelOutcome.TOO_FEW: (PhotoState.REVIEW, Reason.TOO_FEW),
    LabelOutcome.TWO_PEOPLE: (PhotoState.REVIEW, Reason.TWO_PEOPLE),
}
_AMBIGUOUS_PROMINENCE = 0.6
"""From this `second_face_prominence`, a tag could refer to either face."""


class FaceMatch(NamedTuple):
    """How a tag's selected face compares with the other faces of its person."""

    face: CandidateFace
    outcome: LabelOutcome
    confidence: float
    """The probability that the tag is correct."""
    score: float
    """The normalized score. It and `confidence` are NaN if there is nothing to compare with."""
    has_confident_core: bool
    """Whether the person's core cluster contains a confident detection."""


def check_identity_match(item: TaggedPhoto, match: FaceMatch) -> None:
    """Set the verdict from `match.outcome`. A photo of a trusted source goes to review instead of being dropped."""
    if not math.isnan(match.score):
        item.score = round(match.confidence, 4)
        item.match = round(match.score, 2)
    state, reason = _VERDICTS_BY_OUTCOME[match.outcome]
    is_trusted = item.role is not SourceRole.WEB
    if is_trusted and match.outcome is LabelOutcome.TOO_FEW and item.second_face_prominence < _AMBIGUOUS_PROMINENCE:
        item.set_verdict(PhotoState.KEPT)
    elif is_trusted and state is PhotoState.DROPPED:
        item.set_verdict(PhotoState.REVIEW, reason)
    else:
        item.set_verdict(state, reason)


def check_detection_confidence(item: TaggedPhoto, match: FaceMatch) -> None:
    """Send an unconfident detection to review, unless it matches a person who has a confident one."""
    if match.face.is_confident or (match.outcome is LabelOutcome.KEEP and match.has_confident_core):
        return
    # If it is the photo's only face, it may be occluded, so a mismatch says little about its identity.
    is_sole_face_mismatch = item.reason is Reason.WRONG_PERSON and not item.second_face_prominence
    if item.state is PhotoState.KEPT or item.reason is Reason.TOO_FEW or is_sole_face_mismatch:
        item.set_verdict(PhotoState.REVIEW, Reason.UNSURE_FACE)


LABEL_CHECKS: tuple[Callable[[TaggedPhoto, FaceMatch], None], ...] = (
    check_identity_match,
    check_detection_confidence,
)
"""Applied in order to each photo that names a person. The first sets a verdict, and each later one may replace it."""


def check_labels(
    items: list[TaggedPhoto],
    embeddings: FaceEmbeddings,
    duplicate_group_ids: dict[int, int],
    strictness: Strictness = "medium",
    embed_second_views: SecondViewEmbedder | None = None,
) -> list[AliasCandidate]:
    """Set the verdict of each item that has a `face`, and return the people who appear to have two names.

    `duplicate_group_ids` maps a photo id to its duplicate group; the photos of one group count as one.
    `embed_second_views` is called at most once, for the turned faces that do not clearly match.
    """
    labeled_items = [item for item in items if item.person_id is not None]
    alias_candidates = find_alias_candidates(labeled_items, embeddings, duplicate_group_ids)
    for item, match in _iter_face_matches(
        labeled_items, embeddings, duplicate_group_ids, alias_candidates, strictness, embed_second_views
    ):
        for check in LABEL_CHECKS:
            check(item, match)
    for item in items:
        if item.person_id is None and item.face:
            if item.face.is_confident:
                item.set_verdict(PhotoState.KEPT)
            else:
                item.set_verdict(PhotoState.REVIEW, Reason.UNSURE_FACE)
    return alias_candidates


def _iter_face_matches(
    items: list[TaggedPhoto],
    embeddings: FaceEmbeddings,
    duplicate_group_ids: dict[int, int],
    alias_candidates: list[AliasCandidate],
    strictness: Strictness,
    embed_second_views: SecondViewEmbedder | None,
) -> Iterator[tuple[TaggedPhoto, FaceMatch]]:
    """Score each item's `face` against its person. People who may be aliases are left out of each other's cohort."""
    pairs = [(item, item.face) for item in items if item.face]
    if not pairs:
        return
    identity_ids = find_component_roots((alias.person_id, alias.other_id) for alias in alias_candidates)
    candidates, cohorts = build_label_inputs(pairs, embeddings, duplicate_group_ids, identity_ids)
    evidence = LabelEvidence.create_empty(len(pairs))
    score_labels(candidates, cohorts, evidence)
    calibration = fit_calibration(candidates, evidence)
    if embed_second_views:
        # The selection ignores `strictness`, so that it changes neither scores nor what is dropped.
        first_outcomes = classify_labels(candidates, evidence, calibration, "high").outcome
        is_turned = np.array([abs(face.yaw) > TURNED_YAW and not face.masked for _, face in pairs])
        rows = np.flatnonzero(is_turned & np.isin(first_outcomes, (LabelOutcome.DOUBTFUL, LabelOutcome.WRONG))).tolist()
        if rows:
            vectors_by_id = embed_second_views([pairs[row][1] for row in rows])
            second_views = {row: vectors_by_id[pairs[row][1].id] for row in rows if pairs[row][1].id in vectors_by_id}
            candidates = replace(candidates, second_views=second_views)
            score_labels(candidates, cohorts, evidence, candidates.person_ids[rows])
    classification = classify_labels(candidates, evidence, calibration, strictness)
    confident_person_ids = {
        item.person_id
        for (item, face), in_core in zip(pairs, evidence.in_core, strict=True)
        if in_core and face.is_confident
    }
    outcomes = map(LabelOutcome, classification.outcome.tolist())
    confidences = classification.confidence.tolist()
    scores = evidence.score.tolist()
    for (item, face), outcome, confidence, score in zip(pairs, outcomes, confidences, scores, strict=True):
        yield item, FaceMatch(face, outcome, confidence, score, item.person_id in confident_person_ids)
