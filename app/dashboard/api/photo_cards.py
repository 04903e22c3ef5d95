"""Formats a tagged photo as a review card."""

from app.dashboard import formatting
from app.dashboard.api.cards import CardDetail, CardPhoto, DecisionOption, ReviewCard, format_card_key
from curation.enums import Reason, ReviewAction
from curation.reports.photo_details import DecisionRow, PhotoDetails
from curation.reports.review_details import PhotoReview, ReferenceKind
from curation.review.subjects import PhotoKey

REFERENCE_TITLES = {
    ReferenceKind.NONE: "",
    ReferenceKind.BEST_COPY: "Best copy",
    ReferenceKind.KEPT: "Trusted photos",
    ReferenceKind.UNCONFIRMED: "Other photos, none trusted",
}
_OPTIONS_BY_ACTION = {
    ReviewAction.KEEP: DecisionOption(ReviewAction.KEEP, "Keep", "k", "Kept", "good"),
    ReviewAction.DROP: DecisionOption(ReviewAction.DROP, "Drop", "d", "Dropped", "bad"),
    ReviewAction.REASSIGN: DecisionOption(ReviewAction.REASSIGN, "Move", "m", "Moved"),
    ReviewAction.UNDO: DecisionOption(ReviewAction.UNDO, "Clear decision", "x", "Cleared"),
}
_MAX_HISTORY_ENTRIES = 5
_MAX_CAPTION_LENGTH = 300


def build_photo_card(review: PhotoReview) -> ReviewCard:
    details = review.details
    reason = review.automatic_reason
    decision = review.active_decision
    photo = None
    if details.sha256 and details.width and details.height:
        photo = CardPhoto(details.sha256, (details.width, details.height), review.face_boxes)
    return ReviewCard(
        key=format_card_key(PhotoKey(details.id)),
        title=details.name or "No name",
        note=formatting.format_reason(reason) if reason else "Kept automatically",
        seen=[details.decision_id],
        offers=[_OPTIONS_BY_ACTION[action] for action in review.available_actions],
        chosen=_OPTIONS_BY_ACTION[decision.action] if decision else None,
        score="" if details.score is None else formatting.format_probability(details.score),
        state=details.state,
        faces=[details.face_id] if details.face_id else [],
        beside=review.reference_face_ids,
        beside_title=REFERENCE_TITLES[review.reference_kind],
        why=_explain_verdict(review),
        facts=_list_card_details(details),
        history=[_format_history_entry(entry) for entry in reversed(review.decisions[-_MAX_HISTORY_ENTRIES:])],
        photo=photo,
    )


def _explain_verdict(review: PhotoReview) -> str:
    explanation = _explain_automatic_verdict(review.details, review.automatic_reason)
    if review.details.detail:
        explanation += f" ({review.details.detail})"
    if decision := review.active_decision:
        outcome = _OPTIONS_BY_ACTION[decision.action].done
        return f"{outcome} by {decision.reviewer}. Curation had said: {explanation}."
    return f"{explanation[0].upper()}{explanation[1:]}."


def _explain_automatic_verdict(details: PhotoDetails, reason: Reason | None) -> str:
    if reason is Reason.LABEL_CONFLICT and details.other_name:
        return f"the same face is tagged {details.other_name}"
    if reason:
        return formatting.explain_reason(reason)
    return "matches this person's other photos" if details.score else "taken on trust"


def _list_card_details(details: PhotoDetails) -> list[CardDetail]:
    rows = []
    if details.score is not None:
        probability = formatting.format_probability(details.score)
        rows.append(CardDetail("Confidence", f"{probability} that it is this person ({details.model})"))
    if details.text and details.tagged_id != details.person_id:
        rows.append(CardDetail("Tagged as", details.text))
    if details.size is not None and details.yaw is not None:
        mask_suffix = ", masked" if details.masked else ""
        rows.append(CardDetail("Face", f"{details.size:.0f} px, turned {abs(details.yaw):.0f}°{mask_suffix}"))
    rows.append(_create_link_detail("Source", details.origin))
    if details.page:
        rows.append(_create_link_detail("Page", details.page))
    rows.append(CardDetail("Licence", details.license or "Not given"))
    if details.author:
        rows.append(CardDetail("Author", details.author))
    if details.caption:
        rows.append(CardDetail("Caption", details.caption[:_MAX_CAPTION_LENGTH]))
    return rows


def _create_link_detail(label: str, location: str) -> CardDetail:
    """Link only to HTTP URLs: `location` is untrusted, and could be a `javascript:` URL."""
    is_http_url = location.lower().startswith(("http://", "https://"))
    return CardDetail(label, location, location if is_http_url else None)


def _format_history_entry(decision: DecisionRow) -> str:
    outcome = _OPTIONS_BY_ACTION[decision.action].done
    target_text = f" to {decision.name}" if decision.name else ""
    return f"{outcome}{target_text} by {decision.reviewer}, {formatting.format_timestamp(decision.at)}"
