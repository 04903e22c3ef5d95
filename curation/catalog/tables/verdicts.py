"""The verdict on each tagged photo, and reviewers' decisions and answers."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index, String
from sqlalchemy.orm import Mapped, mapped_column

from curation.arrays import Floats
from curation.catalog.tables.base import Base, Float32Array, get_utc_now
from curation.enums import PhotoState, Reason, ReviewAction


class Verdict(Base):
    """The result of `curate` for one tag. It is valid only while the tag's sighting still refers to `photo_id`."""

    __tablename__ = "verdict"
    __table_args__ = (
        Index(None, "state", "reason", "score"),
        Index(None, "person_id", "state", "score"),
        Index(None, "state", "reason", "tag_id"),
    )

    tag_id: Mapped[int] = mapped_column(ForeignKey("tag.id", ondelete="CASCADE"), primary_key=True)
    photo_id: Mapped[int] = mapped_column(ForeignKey("photo.id", ondelete="CASCADE"), index=True)
    person_id: Mapped[int | None] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"))
    """The tag's person, unless a reviewer reassigned the face or merged the person."""
    face_id: Mapped[int | None] = mapped_column(ForeignKey("face.id", ondelete="SET NULL"), index=True)
    state: Mapped[PhotoState]
    reason: Mapped[Reason | None]
    """`state` and `reason` are the effective verdict: the automatic one, with any reviewer's decision applied."""
    auto_state: Mapped[PhotoState]
    auto_reason: Mapped[Reason | None]
    score: Mapped[float | None]
    """The estimated probability that the face is the person's."""
    match: Mapped[float | None]
    """The normalized score against the person's other photos, from which the probability comes."""
    model: Mapped[str]
    other_tag_id: Mapped[int | None]
    """The tag that this one copies, conflicts with or overlaps."""
    settled: Mapped[bool]
    """The photo's other faces are no longer candidates, so their embeddings have been deleted."""
    decision_id: Mapped[int | None]
    """The latest decision, even if that was an undo."""


class Decision(Base):
    """Append-only. The latest row for a photo and tagged person is in effect, across reruns and changes of model."""

    __tablename__ = "decision"

    id: Mapped[int] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(String(64), index=True)
    person_id: Mapped[int | None] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), index=True)
    box: Mapped[Floats | None] = mapped_column(Float32Array)
    action: Mapped[ReviewAction]
    to_person_id: Mapped[int | None] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"))
    audit: Mapped[bool] = mapped_column(default=False)
    """The face was sampled at random from the kept faces, so the decision enters the estimate of label noise."""
    reviewer: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=get_utc_now)


class QuestionKind(StrEnum):
    COPY = "copy"
    """Is a photo a copy of another?"""
    PAIR = "pair"
    """Are two names one person?"""
    ITEM = "item"
    """Which Wikidata item does a name mean?"""
    GROUP = "group"


SAME_PERSON_ANSWER = "same"
"""The answer to `QuestionKind.PAIR` that confirms that a test source contains the person."""


class Answer(Base):
    """A reviewer's answer to a `QuestionKind`. Undoing it reverts its effect and sets `undone_by` and `undone_at`."""

    __tablename__ = "answer"

    id: Mapped[int] = mapped_column(primary_key=True)
    question: Mapped[QuestionKind]
    tag_id: Mapped[int | None] = mapped_column(ForeignKey("tag.id", ondelete="CASCADE"), index=True)
    person_id: Mapped[int | None] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), index=True)
    other_id: Mapped[int | None] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"))
    value: Mapped[str]
    before: Mapped[dict[str, Any]]
    """A `curation.review.questions.UndoState`."""
    reviewer: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=get_utc_now)
    undone_by: Mapped[str | None]
    undone_at: Mapped[datetime | None]
