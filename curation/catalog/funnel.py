"""The state and reason of every tagged photo: as SQL expressions, as counts, and as one record per photo."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict, cast

from sqlalchemy import Connection, Select, case, exists, func, literal, select, type_coerce

from curation.catalog.tables.analysis import Analysis, FaceRow
from curation.catalog.tables.collection import FetchStatus, Person, Photo, Sighting, Source, Tag
from curation.catalog.tables.verdicts import Verdict
from curation.enums import PhotoState, Reason, SourceRole
from curation.text import plurals

type StateCounts = Counter[tuple[PhotoState, Reason | None]]

_IS_FAILED = Sighting.status == FetchStatus.FAILED
_PENDING_REASON = case(
    (Sighting.status == FetchStatus.PENDING, Reason.NOT_COLLECTED.value), else_=Reason.NOT_CURATED.value
)
STATE_COLUMN = type_coerce(
    func.coalesce(Verdict.state, case((_IS_FAILED, PhotoState.FAILED.value), else_=literal(PhotoState.PENDING.value))),
    Verdict.state.type,
).label("state")
"""The state of a row of `select_tags`: its verdict's, or else `failed` or `pending`."""
REASON_COLUMN = type_coerce(
    case((Verdict.tag_id.is_not(None), Verdict.reason), (_IS_FAILED, Sighting.reason), else_=_PENDING_REASON),
    Verdict.reason.type,
).label("reason")
"""The reason for `STATE_COLUMN`."""
QUALITY_COLUMNS = (
    FaceRow.size,
    FaceRow.sharpness,
    FaceRow.blur,
    FaceRow.exposure,
    FaceRow.yaw,
    FaceRow.pitch,
    FaceRow.roll,
)


def select_tags(*columns: Any) -> Select[*tuple[Any, ...]]:
    """Select `columns` from every tag, joined to its sighting and outer-joined to its current verdict."""
    is_current = (Verdict.tag_id == Tag.id) & (Verdict.photo_id == Sighting.photo_id)
    return select(*columns).select_from(Tag).join(Sighting).outerjoin(Verdict, is_current)


class PhotoRecord(TypedDict):
    """One line of `facemill list --json`."""

    id: int
    """The tag's id."""
    origin: str
    person: str | None
    """The name as the source gives it."""
    state: PhotoState
    reason: Reason | None
    masked: bool | None
    detail: str | None
    confidence: float | None
    """The probability that the tag is correct."""
    score: float | None
    """The normalized score against the person's other faces, from which `confidence` is derived."""
    other: int | None
    """The id of the tag that this one duplicates, conflicts with or overlaps."""
    name: str | None
    """The current person's name on the roster, after merges and reassignments."""
    role: SourceRole
    split: str | None
    """The split that the source gives the photo."""
    sha256: str | None
    author: str | None
    license: str | None
    fetched_at: str | None
    """ISO 8601, in UTC."""
    box: list[float] | None
    size: float | None
    sharpness: float | None
    blur: float | None
    exposure: float | None
    yaw: float | None
    pitch: float | None
    roll: float | None


@dataclass(frozen=True)
class Funnel:
    """The number of tagged photos for each state and reason."""

    counts: StateCounts
    person_count: int
    """The number of people with at least one kept photo."""

    @property
    def total_count(self) -> int:
        return self.counts.total()

    def count_state(self, state: PhotoState) -> int:
        return sum(count for (row_state, _), count in self.counts.items() if row_state is state)

    def count_reasons(self, state: PhotoState) -> dict[Reason, int]:
        """Return the photo count of each reason for `state`, in descending order."""
        return {
            reason: count for (row_state, reason), count in self.counts.most_common() if row_state is state and reason
        }

    def to_json(self) -> dict[str, Any]:
        reasons = {state: self.count_reasons(state) for state in PhotoState if state is not PhotoState.KEPT}
        return {
            "found": self.total_count,
            **{state: self.count_state(state) for state in PhotoState},
            "people": self.person_count,
            "reasons": reasons,
        }

    def __str__(self) -> str:
        lines = [f"{self.total_count:>9,}  found"]
        for state in PhotoState:
            state_count = self.count_state(state)
            if state is PhotoState.KEPT:
                lines.append(f"{state_count:>9,}  kept, of {plurals.format_person_count(self.person_count)}")
            elif state_count:
                lines.append(f"{state_count:>9,}  {state}")
                for reason, reason_count in self.count_reasons(state).items():
                    lines.append(f"{reason_count:>16,}  {reason}: {reason.explanation}")
        return "\n".join(lines)


def compute_funnel(connection: Connection) -> Funnel:
    """Count every tag. `curation.reports.statistics` has a cached result that is read in constant time."""
    query = select_tags(STATE_COLUMN, REASON_COLUMN, func.count()).group_by(STATE_COLUMN, REASON_COLUMN)
    counts = Counter({(state, reason): count for state, reason, count in connection.execute(query)})
    return Funnel(counts, count_kept_people(connection))


def count_kept_people(connection: Connection) -> int:
    has_kept_photo = exists().where(Verdict.person_id == Person.id, Verdict.state == PhotoState.KEPT)
    return connection.scalar(select(func.count(Person.id)).where(has_kept_photo)) or 0


def iter_photo_records(
    connection: Connection, state: PhotoState | None = None, reason: Reason | None = None, person_id: int | None = None
) -> Iterator[PhotoRecord]:
    """Stream one record per tagged photo, by tag id. `state`, `reason` and `person_id` each filter unless None."""
    query = (
        select_tags(Tag.id, Sighting.origin, Tag.text.label("person"), STATE_COLUMN, REASON_COLUMN, FaceRow.masked)
        .add_columns(func.coalesce(Sighting.detail, Analysis.detail).label("detail"))
        .add_columns(Verdict.score.label("confidence"), Verdict.match.label("score"))
        .add_columns(Verdict.other_tag_id.label("other"), Person.name.label("name"))
        .add_columns(Source.role, Sighting.split)
        .add_columns(Photo.sha256, Sighting.author, Sighting.license, Sighting.fetched_at)
        .add_columns(FaceRow.box, *QUALITY_COLUMNS)
        .join(Source, Source.id == Sighting.source_id)
        .outerjoin(Photo, Photo.id == Sighting.photo_id)
        .outerjoin(Analysis, Analysis.photo_id == Sighting.photo_id)
        .outerjoin(FaceRow, FaceRow.id == Verdict.face_id)
        .outerjoin(Person, Person.id == func.coalesce(Verdict.person_id, Tag.person_id))
        .order_by(Tag.id)
    )
    for column, expected in ((STATE_COLUMN, state), (REASON_COLUMN, reason), (Person.id, person_id)):
        if expected is not None:
            query = query.where(column == expected)
    for row in connection.execution_options(yield_per=2000).execute(query).mappings():
        record = {key: round(value, 4) if isinstance(value, float) else value for key, value in row.items()}
        record["box"] = None if row["box"] is None else [round(value, 1) for value in row["box"].tolist()]
        record["fetched_at"] = row["fetched_at"] and row["fetched_at"].isoformat(timespec="seconds") + "Z"
        yield cast(PhotoRecord, record)
