"""Saves the results of the verdict rules, and deletes bystanders' embeddings."""

from dataclasses import asdict
from typing import TypedDict

from sqlalchemy import Connection, delete, exists, insert, select

from curation.catalog.database import iter_chunks
from curation.catalog.person_decisions import PersonDecisions
from curation.catalog.tables.analysis import Embedding, FaceRow
from curation.catalog.tables.collection import Sighting, Tag
from curation.catalog.tables.people import Lookalike, LookalikeKind
from curation.catalog.tables.verdicts import Verdict
from curation.enums import PhotoState, Reason, SourceRole
from curation.project import Project
from curation.roster import Roster
from curation.verdicts.aliases import AliasCandidate, group_alias_candidates
from curation.verdicts.holdout_leakage import HoldoutOverlap
from curation.verdicts.records import TaggedPhoto

_VERDICTS_PER_TRANSACTION = 5000


class _VerdictRow(TypedDict):
    """The columns of `Verdict`."""

    tag_id: int
    photo_id: int
    person_id: int | None
    face_id: int | None
    state: PhotoState
    reason: Reason | None
    auto_state: PhotoState
    auto_reason: Reason | None
    score: float | None
    match: float | None
    model: str
    other_tag_id: int | None
    settled: bool
    decision_id: int | None


def save_verdicts(
    project: Project,
    model_name: str,
    items: list[TaggedPhoto],
    alias_candidates: list[AliasCandidate],
    overlaps: list[HoldoutOverlap],
    decisions: PersonDecisions,
) -> None:
    """Write the verdicts of `items`, which are in order of tag id, and replace the stored look-alikes."""
    evaluated_items = [item for item in items if item.state is not PhotoState.PENDING]
    for batch in iter_chunks(evaluated_items, _VERDICTS_PER_TRANSACTION):
        rows_by_tag = {item.tag_id: _to_verdict_row(item, model_name) for item in batch}
        with project.catalog.write() as connection:
            _write_changed_verdicts(connection, batch[0].tag_id, batch[-1].tag_id, rows_by_tag)

    with project.catalog.read() as connection:
        name_variants = _find_name_variants(connection, decisions)
    merges = [*name_variants, *_filter_alias_candidates(alias_candidates, items, decisions)]
    # The table has one row per person and kind. The last one wins: the match by face.
    lookalike_rows = {
        (lookalike.person_id, kind): {**asdict(lookalike), "kind": kind, "model": model_name}
        for kind, lookalikes in ((LookalikeKind.MERGE, merges), (LookalikeKind.OVERLAP, overlaps))
        for lookalike in lookalikes
    }
    with project.catalog.write() as connection:
        connection.execute(delete(Lookalike))
        if lookalike_rows:
            connection.execute(insert(Lookalike), list(lookalike_rows.values()))
        _delete_stale_verdicts(connection)
        _delete_bystander_embeddings(connection)


def _filter_alias_candidates(
    alias_candidates: list[AliasCandidate], items: list[TaggedPhoto], decisions: PersonDecisions
) -> list[AliasCandidate]:
    """Return the pairs of training people, with all names of one identity paired with the same person."""
    training_person_ids = {item.person_id for item in items if item.role is not SourceRole.TEST and item.is_active}
    training_pairs = [pair for pair in alias_candidates if {pair.person_id, pair.other_id} <= training_person_ids]
    return group_alias_candidates(training_pairs, decisions.distinct_pairs)


def _delete_stale_verdicts(connection: Connection) -> None:
    """Delete the verdicts whose tag now belongs to another photo, or to none."""
    tag_query = select(Tag.id).join(Sighting).where(Tag.id == Verdict.tag_id, Sighting.photo_id == Verdict.photo_id)
    connection.execute(delete(Verdict).where(~tag_query.exists()))


def _find_name_variants(connection: Connection, decisions: PersonDecisions) -> list[AliasCandidate]:
    """Return the undecided pairs of people whose names differ only in accents or punctuation."""
    pairs = []
    for variant_ids in Roster(connection).iter_variant_pairs():
        lower_id, higher_id = sorted(decisions.resolve_id(person_id) for person_id in variant_ids)
        if lower_id != higher_id and {lower_id, higher_id} not in decisions.distinct_pairs:
            pairs.append(AliasCandidate(higher_id, lower_id, score=None, certain=False))
    return pairs


def _to_verdict_row(item: TaggedPhoto, model_name: str) -> _VerdictRow:
    state, reason = item.verdict
    return {
        "tag_id": item.tag_id,
        "photo_id": item.photo_id,
        "person_id": item.person_id,
        "face_id": item.face.id if item.face else None,
        "state": state,
        "reason": reason,
        "auto_state": item.state,
        "auto_reason": item.reason,
        "score": item.score,
        "match": item.match,
        "model": model_name,
        "other_tag_id": item.other_tag_id,
        "settled": state is not PhotoState.REVIEW,
        "decision_id": item.decision_id,
    }


def _write_changed_verdicts(
    connection: Connection, first_tag_id: int, last_tag_id: int, rows_by_tag: dict[int, _VerdictRow]
) -> None:
    """Write the rows that differ from the stored ones. A verdict with a newer decision than its row is preserved."""
    existing_tag_ids = set(connection.scalars(select(Tag.id).where(Tag.id.between(first_tag_id, last_tag_id))))
    stored_query = select(Verdict.__table__).where(Verdict.tag_id.between(first_tag_id, last_tag_id))
    for old_row in connection.execute(stored_query).mappings():
        new_row = rows_by_tag.get(old_row["tag_id"])
        is_superseded = (
            new_row
            and old_row["photo_id"] == new_row["photo_id"]
            and (old_row["decision_id"] or 0) > (new_row["decision_id"] or 0)
        )
        if is_superseded or new_row == dict(old_row):
            del rows_by_tag[old_row["tag_id"]]
    if changed_rows := [row for tag_id, row in rows_by_tag.items() if tag_id in existing_tag_ids]:
        connection.execute(delete(Verdict).where(Verdict.tag_id.in_(rows_by_tag)))
        connection.execute(insert(Verdict), changed_rows)


def _delete_bystander_embeddings(connection: Connection) -> None:
    """Delete the embeddings of unselected faces in photos whose verdicts are all settled. Their boxes remain."""
    has_verdict = exists().where(Verdict.face_id == FaceRow.id)
    has_unsettled_verdict = exists().where(Verdict.photo_id == FaceRow.photo_id, ~Verdict.settled)
    connection.execute(
        delete(Embedding).where(Embedding.face_id.in_(select(FaceRow.id).where(~has_verdict, ~has_unsettled_verdict)))
    )
