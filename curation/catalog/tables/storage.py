"""What the catalog records about the photo store, and about the directories of local sources."""

from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from curation.catalog.tables.base import Base


class StoreState(Base):
    """One row. The store holds the same counter, so a catalog that is older than its store can be detected."""

    __tablename__ = "store_state"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    generation: Mapped[int]


class SourceLayout(Base):
    """Which directories of a local source are people. Each directory's role is detected once."""

    __tablename__ = "source_layout"

    source_id: Mapped[int] = mapped_column(ForeignKey("source.id", ondelete="CASCADE"), primary_key=True)
    directory_roles: Mapped[dict[str, Any]]
    """The role of each directory down to the people, by a keyed hash of its relative path."""
