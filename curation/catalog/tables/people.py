"""Per-person results of `curate`, and reviewers' decisions about people and the curriculum."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, String
from sqlalchemy.orm import Mapped, mapped_column

from curation.catalog.tables.base import Base, get_utc_now


class LookalikeKind(StrEnum):
    MERGE = "merge"
    """Two names in the training sources that seem to be one person."""
    OVERLAP = "overlap"
    """A person in the training sources who seems to be in a test source too."""


class Lookalike(Base):
    """Two people whom `curate` suspects to be the same."""

    __tablename__ = "lookalike"

    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), primary_key=True)
    kind: Mapped[LookalikeKind] = mapped_column(primary_key=True)
    other_id: Mapped[int | None] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), index=True)
    """None for a test photo without a name."""
    score: Mapped[float | None]
    """The normalized match score. None where the name alone is the evidence."""
    certain: Mapped[bool]
    model: Mapped[str]


class GroupEstimate(Base):
    """A person's group as a model estimated it from `photos` of their photos."""

    __tablename__ = "group_estimate"

    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), primary_key=True)
    group: Mapped[str]
    confidence: Mapped[float]
    photos: Mapped[int]
    accepted: Mapped[bool] = mapped_column(index=True)
    """If false, the estimate is queued for review and the person's group is unknown."""
    model: Mapped[str]


class PersonAction(StrEnum):
    MERGE = "merge"
    """The person is `other_id`, and their photos go there."""
    DISTINCT = "distinct"
    """The person is not `other_id`. This also undoes a merge."""
    GROUP = "group"
    """The person's group is `value`; None withdraws an earlier decision."""
    UNDO = "undo"
    """Cancels the decision whose id is `value`."""


class PersonDecision(Base):
    """Append-only. The latest row about a pair of people, or about one person's group, is in effect."""

    __tablename__ = "person_decision"

    id: Mapped[int] = mapped_column(primary_key=True)
    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), index=True)
    ruling: Mapped[PersonAction]
    other_id: Mapped[int | None] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"))
    value: Mapped[str | None]
    reviewer: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=get_utc_now)


class CurriculumPin(Base):
    """Assigns a person, or one of their photos, to a fixed stage of the curriculum."""

    __tablename__ = "pin"

    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), primary_key=True)
    sha256: Mapped[str] = mapped_column(String(64), primary_key=True)
    """Empty for all of the person's photos."""
    stage: Mapped[int]


class StageOrder(Base):
    """The training position of each curriculum stage. With no rows, the order is from easy to hard."""

    __tablename__ = "stage_order"

    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    stage: Mapped[int]
