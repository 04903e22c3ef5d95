"""Reads the curated faces that are candidates for a dataset."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Protocol, Self, cast, overload

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, case, func, select

from curation.arrays import Bools, Ints
from curation.catalog.funnel import select_tags
from curation.catalog.tables.analysis import FaceRow
from curation.catalog.tables.collection import Person, Photo, Sighting, Source, Tag
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.datasets.format import UNLABELED_LABEL, Subset
from curation.datasets.quality_filters import build_exclusion_reason_column
from curation.enums import PhotoState, Reason, ReviewAction, SourceRole
from curation.errors import FacemillError
from curation.text import licenses


class FaceEntries(Protocol):
    """The static type of a `np.recarray` of ENTRY_DTYPE, about 100 bytes a face. Each attribute is a column."""

    tag_id: Ints
    face_id: Ints
    photo: NDArray[np.void]
    """The 32 bytes of the photo's SHA-256."""
    person: Ints
    """NO_PERSON_ID for a face in the unlabeled pool."""
    subset: NDArray[np.object_]
    masked: Bools
    confidence: NDArray[np.float64]
    match: NDArray[np.float64]
    conflicted: Bools
    license: NDArray[np.object_]
    verdict_person: Ints
    """Equals `person`, but is also set for a named person's face in the unlabeled pool."""
    center_x: NDArray[np.int32]
    quality_reason: NDArray[np.object_]
    """Why a quality filter excludes the face. It is falsy if none does."""
    is_holdout: Bools
    label: NDArray[np.int32]
    stage: NDArray[np.int32]
    rank: Ints

    def __len__(self) -> int: ...

    @overload
    def __getitem__(self, index: Ints | Bools | slice, /) -> Self: ...

    @overload
    def __getitem__(self, index: list[str], /) -> NDArray[np.void]: ...


NO_PERSON_ID = 0
_MAX_POOLED_PHOTOS = 2
"""The unverified faces of a person with at most this many photos go to the unlabeled pool."""
_EXCLUDED_REASONS = (Reason.TEST_OVERLAP, Reason.UNSURE_FACE, Reason.LIKE_ERASED, Reason.RELABELED)
"""A face that waits for review for one of these reasons is excluded, even from the doubtful subset."""

_CATALOG_FIELDS = [
    ("tag_id", "i8"),
    ("face_id", "i8"),
    ("photo", "V32"),
    ("person", "i8"),
    ("subset", "O"),
    ("masked", "?"),
    ("confidence", "f8"),
    ("match", "f8"),
    ("conflicted", "?"),
    ("license", "O"),
    ("verdict_person", "i8"),
    ("center_x", "i4"),
    ("quality_reason", "O"),
]
_PLAN_FIELDS = {"is_holdout": ("?", False), "label": ("i4", UNLABELED_LABEL), "stage": ("i4", 0), "rank": ("i8", 0)}
ENTRY_DTYPE = np.dtype([*_CATALOG_FIELDS, *((name, kind) for name, (kind, _) in _PLAN_FIELDS.items())])


def read_face_entries(
    connection: Connection, include_wrong_tags: bool = False, quality_limits: Mapping[str, float] | None = None
) -> tuple[FaceEntries, dict[int, str]]:
    """Return the candidate faces, and all names by person id.

    Faces are sorted by name and photo hash, so the order of collection has no effect. `include_wrong_tags` adds the
    faces that were dropped as `wrong_person`, as doubtful. `quality_limits` only set each face's `quality_reason`.
    """
    records = np.fromiter(_iter_entry_records(connection, include_wrong_tags, quality_limits or {}), ENTRY_DTYPE)
    entries = cast(FaceEntries, records.view(np.recarray))
    names = dict(connection.execute(select(Person.id, Person.name)).all())
    sorted_ids = sorted(names, key=lambda person_id: (names[person_id], person_id))
    rank_by_person = {person_id: rank for rank, person_id in enumerate(sorted_ids)}
    ranks = np.fromiter((rank_by_person.get(person_id, len(names)) for person_id in entries.person.tolist()), np.int64)
    return entries[np.lexsort((entries.tag_id, entries.photo.view("S32"), ranks))], names


def is_kept(entries: FaceEntries) -> Bools:
    return np.isin(entries.subset, (Subset.CLEAN, Subset.WEB))


def is_in_curriculum(entries: FaceEntries) -> Bools:
    return np.asarray(np.isin(entries.subset, (Subset.WEB, Subset.DOUBTFUL)) & ~entries.is_holdout)


def filter_by_license(
    entries: FaceEntries, allowed_licenses: Collection[str], excluded_counts: Counter[str]
) -> FaceEntries:
    """Return the entries under `allowed_licenses` (all if it is empty), and add the others to `excluded_counts`."""
    if not allowed_licenses or not len(entries):
        return entries
    matching_licenses = {name for name in set(entries.license) if licenses.is_license_allowed(name, allowed_licenses)}
    if not matching_licenses:
        license_counts = Counter(map(licenses.normalize_license, entries.license)).most_common(8)
        raise FacemillError(
            f"No kept photo is under {' or '.join(allowed_licenses)}. Change freeze.licenses or --license: "
            f"the photos are under {', '.join(f'{name} ({count:,})' for name, count in license_counts)}."
        )
    selected_entries = entries[np.array([name in matching_licenses for name in entries.license])]
    excluded_counts["under another licence"] += len(entries) - len(selected_entries)
    return selected_entries


def has_clean_source(connection: Connection) -> bool:
    return connection.scalar(select(Source.id).where(Source.role == SourceRole.CLEAN).limit(1)) is not None


def _iter_entry_records(
    connection: Connection, include_wrong_tags: bool, quality_limits: Mapping[str, float]
) -> Iterator[tuple[object, ...]]:
    """Yield one ENTRY_DTYPE record for each candidate face."""
    is_candidate: ColumnElement[bool] = Verdict.state.in_((PhotoState.KEPT, PhotoState.REVIEW))
    if include_wrong_tags:
        is_candidate |= Verdict.reason == Reason.WRONG_PERSON
    face_query = (
        select_tags()
        .join(Source, Source.id == Sighting.source_id)
        .join(FaceRow, FaceRow.id == Verdict.face_id)
        .where(is_candidate, Source.role != SourceRole.TEST)
    )
    person_query = face_query.add_columns(Verdict.person_id).group_by(Verdict.person_id)
    small_identity_ids = set(connection.scalars(person_query.having(func.count() <= _MAX_POOLED_PHOTOS)))
    query = (
        face_query.add_columns(Tag.id, Verdict.face_id, Photo.sha256, Verdict.person_id, FaceRow.masked, FaceRow.box)
        .add_columns(Verdict.state, Verdict.reason, Verdict.score, Verdict.match)
        .add_columns(Sighting.license, Source.role, Decision.action, _is_unjudged_single_face())
        .add_columns(build_exclusion_reason_column(quality_limits))
        .join(Photo, Photo.id == Verdict.photo_id)
        .outerjoin(Decision, Decision.id == Verdict.decision_id)
    )
    interned_licenses: dict[str | None, str | None] = {}
    plan_defaults = [default for _, default in _PLAN_FIELDS.values()]
    for row in connection.execute(query, execution_options={"yield_per": 2000}):
        # Unpacking is faster than attribute access on a `Row`.
        tag_id, face_id, sha256, person_id, is_masked, box, state, reason, score, match = row[:10]
        license_name, role, action, is_single_face, quality_reason = row[10:]
        is_confirmed = action in (ReviewAction.KEEP, ReviewAction.REASSIGN)
        if state is not PhotoState.KEPT:
            if person_id is None or reason in _EXCLUDED_REASONS:
                continue
            subset = Subset.UNLABELED if is_single_face and person_id in small_identity_ids else Subset.DOUBTFUL
        elif person_id is None:
            subset = Subset.UNLABELED
        else:
            subset = Subset.CLEAN if is_confirmed or role is SourceRole.CLEAN else Subset.WEB
        confidence = float(state is PhotoState.KEPT if is_confirmed or score is None else score)
        yield (
            tag_id,
            face_id,
            bytes.fromhex(sha256),
            NO_PERSON_ID if subset is Subset.UNLABELED else person_id,
            subset,
            is_masked,
            round(confidence, 2),
            match or 0,
            reason is Reason.LABEL_CONFLICT,
            interned_licenses.setdefault(license_name, license_name),
            person_id or NO_PERSON_ID,
            round(float((box[0] + box[2]) / 2)),
            quality_reason and sys.intern(quality_reason),
            *plan_defaults,
        )


def _is_unjudged_single_face() -> ColumnElement[bool]:
    """Whether a `too_few` face is alone in its photo. Any other may be a bystander, who must not enter the pool."""
    faces = FaceRow.__table__.alias()
    is_single_face = select(func.count() == 1).where(faces.c.photo_id == Verdict.photo_id).scalar_subquery()
    return case((Verdict.reason == Reason.TOO_FEW, is_single_face), else_=False)
