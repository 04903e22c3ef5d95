"""The roster, the sources, and the photos that were collected from them."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index, String, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from curation.catalog.tables.base import Base, get_utc_now
from curation.enums import MaskKind, Reason, SourceRole, SplitKind


class Person(Base):
    """An entry of the roster. Names are not unique, so other tables refer to the id."""

    __tablename__ = "person"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    key: Mapped[str] = mapped_column(index=True)
    """The name as `curation.text.names.to_name_key` folds it."""
    aliases: Mapped[list[str]] = mapped_column(default=list)
    former_names: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    """Earlier names and source-scoped labels. They resolve to the person whatever happens to `aliases`."""
    declared_group: Mapped[str | None]
    nationality: Mapped[str | None]
    """Several are separated by semicolons."""
    wikidata: Mapped[str | None]


class Source(Base):
    """A registered directory, archive, URL list or search service. `kind` selects its module in `crawler.sources`."""

    __tablename__ = "source"

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    location: Mapped[str] = mapped_column(unique=True)
    role: Mapped[SourceRole]
    license: Mapped[str | None]
    options: Mapped[dict[str, Any]] = mapped_column(default=dict)
    added_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    listed: Mapped[str | None]
    """The source's fingerprint at its last complete listing. None forces a new listing."""
    paused: Mapped[bool] = mapped_column(default=False)
    every: Mapped[str | None]
    """A cron expression."""
    next_run: Mapped[datetime | None]
    collected_at: Mapped[datetime | None]
    error: Mapped[str | None]
    """The message of the error that stopped the last collection."""


class WikidataCandidates(Base):
    """The Wikidata items that a person's name may mean. The row waits for a reviewer if there are several."""

    __tablename__ = "namesakes"

    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), primary_key=True)
    candidates: Mapped[dict[str, Any]]
    """A description of each item, by its id. Empty if Wikidata has none, or the reviewer chose none."""


class CompletedSearch(Base):
    """A search source's query for one person that reached the end of its results, or the limit."""

    __tablename__ = "search"

    source_id: Mapped[int] = mapped_column(ForeignKey("source.id", ondelete="CASCADE"), primary_key=True)
    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), primary_key=True)
    found: Mapped[int]
    """The number of photos that the query yielded."""
    wanted: Mapped[int]
    """The limit at the time of the query."""


class HostPause(Base):
    """A host or service that requested a longer delay than `collect` waits. It gets no request before `until`."""

    __tablename__ = "pause"

    host: Mapped[str] = mapped_column(primary_key=True)
    until: Mapped[datetime]


class Photo(Base):
    """Original bytes, which the store holds under `sha256`."""

    __tablename__ = "photo"

    id: Mapped[int] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(String(64), unique=True)
    bytes: Mapped[int]
    screened: Mapped[bool] = mapped_column(server_default="0")
    """Several URLs returned it, and a check showed that it is not a server's placeholder image."""


class FetchStatus(StrEnum):
    PENDING = "pending"
    STORED = "stored"
    FAILED = "failed"


class Sighting(Base):
    """One path or URL at which a source has a photo."""

    __tablename__ = "sighting"
    __table_args__ = (UniqueConstraint("source_id", "origin"), Index(None, "status", "source_id", "host"))

    id: Mapped[int] = mapped_column(primary_key=True)
    source_id: Mapped[int] = mapped_column(ForeignKey("source.id", ondelete="CASCADE"))
    origin: Mapped[str]
    """An absolute path or a URL."""
    status: Mapped[FetchStatus] = mapped_column(default=FetchStatus.PENDING)
    """`collect` fetches every pending sighting, including those that other commands reset."""
    reason: Mapped[Reason | None]
    detail: Mapped[str | None]
    photo_id: Mapped[int | None] = mapped_column(ForeignKey("photo.id"), index=True)
    """Set exactly when the status is `stored`."""
    author: Mapped[str | None]
    license: Mapped[str | None]
    fetched_at: Mapped[datetime | None]
    host: Mapped[str | None]
    """Set exactly when the origin is a URL that can be requested."""
    version: Mapped[str | None]
    """Changes when the bytes at the origin do."""
    gone: Mapped[bool] = mapped_column(server_default="0")
    """The source no longer lists it."""
    attempts: Mapped[int] = mapped_column(server_default="0")
    checksum: Mapped[str | None]
    """The hash that the source declares, as `sha256:HEX`."""
    item: Mapped[str | None]
    """The service's id for the photo, which is stable across changes of URL."""
    owner: Mapped[str | None]
    """The account that published it, for the cap on photos from one owner."""
    page: Mapped[str | None]
    """The page to link to in an attribution."""
    caption: Mapped[str | None]
    keywords: Mapped[str | None]
    """The source's own tags or categories, separated by `|`."""
    taken_at: Mapped[str | None]
    """The capture date in the source's own format."""
    listed_path: Mapped[str | None]
    """The path as a label file spells it."""
    split: Mapped[str | None]
    """The split as the source names it."""
    split_kind: Mapped[SplitKind | None]
    """None if there is no split, or its name says nothing about its use."""
    group: Mapped[str | None]
    """The group under which the source lists the photo."""
    mask: Mapped[MaskKind | None]
    is_aligned: Mapped[bool] = mapped_column(server_default="0")
    """The photo is a face crop in the ArcFace alignment."""
    original_sha256: Mapped[str | None] = mapped_column(String(64))
    """The hash of the photo that this crop was cut from."""


class Tag(Base):
    """A source's label for a sighting. An unlabeled sighting has one tag, whose `person_id` is None."""

    __tablename__ = "tag"
    __table_args__ = (UniqueConstraint("sighting_id", "person_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    sighting_id: Mapped[int] = mapped_column(ForeignKey("sighting.id", ondelete="CASCADE"))
    person_id: Mapped[int | None] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), index=True)
    text: Mapped[str | None]
    """The name as the source gives it."""
    is_pinned: Mapped[bool] = mapped_column(server_default="0")
    """A reviewer's reassignment replaced the tag of a person who was then erased. Listing does not remove it."""
    listed_label: Mapped[str | None]
    """The source's own label, if `text` is the name that a table gives for it."""
    line_number: Mapped[int | None]
    """The line of the label file, or its row if it has no lines, from 1."""
    box_left: Mapped[float | None]
    """The source's box around this person's face, in pixels of the upright photo. All four sides are set, or none."""
    box_top: Mapped[float | None]
    box_right: Mapped[float | None]
    box_bottom: Mapped[float | None]
