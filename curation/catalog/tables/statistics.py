"""Cached counts and query results, which keep the dashboard fast on large catalogs."""

from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from curation.catalog.tables.base import Base
from curation.enums import PhotoState, Reason


class PhotoCount(Base):
    """Partial counts of tagged photos, to be summed. A refresh replaces the rows, and a decision appends its deltas."""

    __tablename__ = "tally"

    id: Mapped[int] = mapped_column(primary_key=True)
    source_id: Mapped[int]
    state: Mapped[PhotoState]
    reason: Mapped[Reason | None]
    photos: Mapped[int]


class CachedResult(Base):
    """The last result of a slow query. It contains counts and ids, and no person's name."""

    __tablename__ = "figures"

    name: Mapped[str] = mapped_column(primary_key=True)
    values: Mapped[dict[str, Any]]
