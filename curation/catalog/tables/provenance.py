"""Records of exports, erasures and retention."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, ForeignKey, String
from sqlalchemy.orm import Mapped, mapped_column

from curation.catalog.tables.base import Base, get_utc_now


class ProjectSecret(Base):
    """One row: the project's random key for tombstones and pseudonyms."""

    __tablename__ = "secret"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    key: Mapped[bytes]


class Export(Base):
    """An export or a backup. The row is committed before any file is written, so that every copy is recorded."""

    __tablename__ = "export"

    id: Mapped[int] = mapped_column(primary_key=True)
    dataset: Mapped[str]
    dataset_hash: Mapped[str] = mapped_column(String(64))
    format: Mapped[str]
    path: Mapped[str]
    """The last known absolute path."""
    relative_path: Mapped[str | None]
    """Relative to the project's root, for an export inside it. It takes precedence over `path`."""
    scratch: Mapped[str | None]
    """The hidden staging directory. None once the export is complete."""
    pseudonyms: Mapped[bool]
    recipient: Mapped[str | None]
    at: Mapped[datetime] = mapped_column(default=get_utc_now)
    erased_at: Mapped[datetime | None]
    """When data that it holds was first erased from the project."""


class SubjectKind(StrEnum):
    """What can be erased."""

    PERSON = "person"
    PHOTO = "photo"
    AUTHOR = "author"
    SITE = "site"


class Erasure(Base):
    """The record of one erasure. Once `finished`, it does not identify the subject."""

    __tablename__ = "erasure"

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[SubjectKind]
    at: Mapped[datetime] = mapped_column(default=get_utc_now)
    photos: Mapped[int]
    work: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The data that remains to be removed from files, so that any command can finish an interrupted erasure."""
    finished: Mapped[bool] = mapped_column(default=False)


class Tombstone(Base):
    """A keyed hash of a name, photo, origin, author or site that is not to be collected again."""

    __tablename__ = "tombstone"

    kind: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[bytes] = mapped_column(primary_key=True)


class ErasedLookalike(Base):
    """A photo with a face that resembles an erased person. It stays in review regardless of the automatic verdict."""

    __tablename__ = "suspect"

    photo_id: Mapped[int] = mapped_column(ForeignKey("photo.id", ondelete="CASCADE"), primary_key=True)


class DroppedPhoto(Base):
    """The time since which all tags of a photo have been dropped. Rows exist only while a retention period is set."""

    __tablename__ = "dropped"

    photo_id: Mapped[int] = mapped_column(ForeignKey("photo.id", ondelete="CASCADE"), primary_key=True)
    since: Mapped[datetime]
