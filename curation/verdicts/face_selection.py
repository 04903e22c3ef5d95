"""Selects the face that each tag refers to, in photos with several faces."""

from collections import Counter, defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from curation.labels.classification import LabelClassification, LabelOutcome, classify_labels, fit_calibration
from curation.labels.scoring import LabelEvidence, score_labels
from curation.verdicts.label_inputs import build_label_inputs
from curation.verdicts.records import CandidateFace, FaceEmbeddings, TaggedPhoto, get_most_prominent, get_person_ids

_LIKELY_CONFIDENCE = 0.9
"""A face with this confidence may still go to review, but the other faces of its photo are not considered."""
_MAX_PROMOTION_ROUNDS = 2
"""Promoted background faces can change who a name refers to, and so invalidate the first round's matches."""


class _FaceProposal(NamedTuple):
    """A possible assignment of `face` to `item`. Proposals rank by their first three fields."""

    is_match: bool
    probability: float
    prominence: float
    item: TaggedPhoto
    face: CandidateFace


def select_candidate_faces(
    items: list[TaggedPhoto], compute_embeddings: Callable[[], FaceEmbeddings]
) -> FaceEmbeddings:
    """Narrow each item's `candidates` to those that clearly match its person; if none does, add `background_faces`.

    Narrowing saves work: one masked candidate makes every face of its person need an upper-face embedding.
    `compute_embeddings` embeds the current candidates and sets their `row`. Returns its last result.
    """
    labeled_items = [item for item in items if item.person_id is not None and item.candidates]
    counts_by_person = Counter(item.person_id for item in labeled_items)
    counts_by_photo = Counter(item.photo_id for item in labeled_items)
    # A person's only photo has nothing to be matched with, so it is skipped unless another tag competes for its faces.
    eligible_items = [
        item for item in labeled_items if counts_by_person[item.person_id] > 1 or counts_by_photo[item.photo_id] > 1
    ]
    for _ in range(_MAX_PROMOTION_ROUNDS):
        embeddings = compute_embeddings()
        matches_by_tag = _find_confident_matches(items, eligible_items, embeddings)
        unmatched_items = [
            item for item in eligible_items if item.background_faces and item.tag_id not in matches_by_tag
        ]
        if not unmatched_items:
            break
        for item in unmatched_items:
            item.candidates = [*item.candidates, *item.background_faces]
            item.background_faces = ()
        del embeddings  # frees the matrix before the next one is loaded
    else:
        embeddings = compute_embeddings()
    for item in eligible_items:
        item.candidates = matches_by_tag.get(item.tag_id, item.candidates)
    return embeddings


def select_tagged_faces(items: list[TaggedPhoto], embeddings: FaceEmbeddings) -> None:
    """Set each item's `face` to the candidate that best matches its person, or else the most prominent one.

    Every item must have a candidate. Afterwards, `face` is its only candidate.
    """
    for item in items:
        item.face = get_most_prominent(item.candidates)
    _match_faces([item for item in items if item.person_id is not None], embeddings)
    for item in items:
        if len(item.candidates) > 1:
            item.candidates = [face for face in item.candidates if face is item.face]


def _has_several_faces(item: TaggedPhoto) -> bool:
    return bool(item.background_faces) or len(item.candidates) > 1


def _find_confident_matches(
    items: list[TaggedPhoto], eligible_items: list[TaggedPhoto], embeddings: FaceEmbeddings
) -> dict[int, list[CandidateFace]]:
    """Return, by tag id, the unmasked candidates that match their person, for items that have several faces."""
    query_items = [item for item in eligible_items if _has_several_faces(item)]
    if not query_items:
        return {}
    labeled_items = (item for item in items if item.person_id is not None)
    pairs = [(item, face) for item in labeled_items for face in item.candidates if not face.masked]
    classification = _classify_candidates(pairs, embeddings, query_items)
    is_likely = (classification.outcome == LabelOutcome.DOUBTFUL) & (classification.confidence >= _LIKELY_CONFIDENCE)
    match_flags = is_likely | (classification.outcome == LabelOutcome.KEEP)
    matches_by_tag = defaultdict(list)
    for (item, face), is_match in zip(pairs, match_flags.tolist(), strict=True):
        if is_match and _has_several_faces(item):
            matches_by_tag[item.tag_id].append(face)
    return matches_by_tag


def _match_faces(labeled_items: list[TaggedPhoto], embeddings: FaceEmbeddings) -> None:
    """Set `face` by identity for the items of each photo in which a tag has several candidates."""
    ambiguous_photo_ids = {item.photo_id for item in labeled_items if len(item.candidates) > 1}
    if not ambiguous_photo_ids:
        return
    pairs = [(item, face) for item in labeled_items for face in item.candidates]
    query_items = [item for item in labeled_items if item.photo_id in ambiguous_photo_ids]
    classification = _classify_candidates(pairs, embeddings, query_items)
    proposals_by_photo = defaultdict(list)
    for (item, face), outcome, confidence in zip(pairs, classification.outcome, classification.confidence, strict=True):
        if item.photo_id in ambiguous_photo_ids:
            # Without a score, all probabilities tie and prominence decides.
            probability = 0 if outcome == LabelOutcome.TOO_FEW else round(float(confidence), 2)
            proposal = _FaceProposal(outcome == LabelOutcome.KEEP, probability, face.prominence, item, face)
            proposals_by_photo[item.photo_id].append(proposal)
    for proposals in proposals_by_photo.values():
        _assign_faces(proposals)


def _classify_candidates(
    pairs: list[tuple[TaggedPhoto, CandidateFace]], embeddings: FaceEmbeddings, query_items: list[TaggedPhoto]
) -> LabelClassification:
    """Classify each of `pairs`. Only the people of `query_items` are scored; the others' outcome is TOO_FEW."""
    candidates, cohorts = build_label_inputs(pairs, embeddings, duplicate_group_ids={}, identity_ids={})
    evidence = LabelEvidence.create_empty(len(pairs))
    score_labels(candidates, cohorts, evidence, get_person_ids(query_items))
    return classify_labels(candidates, evidence, fit_calibration(candidates, evidence))


def _assign_faces(proposals: list[_FaceProposal]) -> None:
    """Assign one photo's faces to its tags greedily. Only a match may take a face that another person already has."""
    assigned_tag_ids: set[int] = set()
    person_ids_by_face: dict[int, int | None] = {}
    for proposal in sorted(proposals, key=attrgetter("is_match", "probability", "prominence"), reverse=True):
        item = proposal.item
        is_available = person_ids_by_face.get(proposal.face.id, item.person_id) == item.person_id
        if item.tag_id not in assigned_tag_ids and (proposal.is_match or is_available):
            item.face = proposal.face
            assigned_tag_ids.add(item.tag_id)
            person_ids_by_face.setdefault(proposal.face.id, item.person_id)
