"""The records that source modules receive and return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from crawler.settings import CollectSettings
from crawler.sources.captions import CaptionMatcher
from crawler.web import urls
from curation.catalog.annotations import SourceBox
from curation.catalog.database import Catalog
from curation.enums import MaskKind, Reason, SourceRole, SplitKind
from curation.errors import Unusable
from curation.roster import Roster
from curation.text import names
from curation.text.splits import classify_split

LAYOUT_VERSION = 2
_MAX_REPORTED_PROBLEMS = 20


class SourceRow(Protocol):
    """A row of the `Source` table."""

    id: int
    kind: str
    location: str
    role: SourceRole
    license: str | None
    options: dict[str, Any]
    """The fields of `SourceOptions`, as JSON."""
    listed: str | None
    every: str | None
    collected_at: datetime | None


class PersonRow(Protocol):
    """A row of the `Person` table."""

    id: int
    name: str
    key: str
    nationality: str | None
    wikidata: str | None


@dataclass(slots=True)
class SourceItem:
    """One photo of a source. Fields with the name of a `Sighting` column are stored in that column."""

    origin: str
    names: Sequence[str] = ()
    """The names of the people in the photo, as the source spells them. Unknown names are added to the roster."""
    rejection: Unusable | None = None
    """If set, the item is recorded as failed and is not fetched."""
    host: str | None = None
    version: str | None = None
    checksum: str | None = None
    item: str | None = None
    owner: str | None = None
    author: str | None = None
    license: str | None = None
    page: str | None = None
    caption: str | None = None
    keywords: str | None = None
    taken_at: str | None = None
    listed_path: str | None = None
    split: str | None = None
    group: str | None = None
    mask: MaskKind | None = None
    is_aligned: bool = False
    original_sha256: str | None = None
    listed_label: str | None = None
    """The source's own label, if `names` has the name that a table gives for it. It is stored with the tag."""
    line_number: int | None = None
    """The item's line in a label file. It is stored with the tag."""
    box: SourceBox | None = None
    """The face of the person in `names`. It is stored with the tag, so a group photo is one item for each person."""

    @property
    def split_kind(self) -> SplitKind | None:
        return classify_split(self.split) if self.split else None


@dataclass(frozen=True)
class SourceOptions:
    """Per-source options, stored in `source.options`. None means the value in `CollectSettings`."""

    allow_hosts: Sequence[str] = ()
    per_host: int | None = None
    person: str | None = None
    """The name for items that have none."""
    queries: Sequence[str] | None = None
    per_person: int | None = None
    per_owner: int | None = None
    images: str | None = None
    """The directory or archive that a label file's paths are relative to. The default is the file's directory."""
    columns: Sequence[str] = ()
    """Values of `--column`, as `ROLE=HEADING`."""
    person_level: str | None = None
    """The directory level of the people, from 1, or `parent`, `filename` or `none`. The default is to detect it."""
    names: str | None = None
    """The path of a table of ids and names."""
    join: Sequence[str] = ()
    """The paths of tables that give photos their splits, groups, boxes or checksums."""
    aligned: bool | None = None
    encoding: str | None = None
    """Of text tables, and of file names that are not UTF-8."""
    split: str | None = None
    """The split of items that have none. It is detected from the source's own name."""
    layout_version: int = 1

    @property
    def is_legacy(self) -> bool:
        """Whether release 0.1 added the source. If so, its directories and columns give no splits, groups or boxes."""
        return self.layout_version < LAYOUT_VERSION


@dataclass
class ScanContext:
    """The inputs of one listing of a source, and the notes that the listing produces."""

    location: str
    role: SourceRole
    options: SourceOptions
    settings: CollectSettings
    roster: Roster
    catalog: Catalog
    is_first_scan: bool
    """True if the source has not been listed since it was added or the roster changed."""
    notes: list[str] = field(default_factory=list)
    """Messages for the user."""
    summary: list[str] = field(default_factory=list)
    """How the source was understood. Only `add` prints it."""
    problem_count: int = 0

    @property
    def path(self) -> Path:
        return Path(self.location)

    @cached_property
    def caption_matcher(self) -> CaptionMatcher:
        return CaptionMatcher(self.roster)

    def report_problem(self, message: str) -> None:
        """Add a note about a skipped part of the source. Beyond `_MAX_REPORTED_PROBLEMS`, only count it."""
        self.problem_count += 1
        if self.problem_count <= _MAX_REPORTED_PROBLEMS:
            self.notes.append(message)

    def get_notes(self) -> list[str]:
        """Return `notes`, followed by the number of problems that were omitted from them."""
        omitted_count = self.problem_count - _MAX_REPORTED_PROBLEMS
        return [*self.notes, f"{omitted_count:,} more are left out likewise."] if omitted_count > 0 else self.notes


def resolve_item_url(item: SourceItem, is_tagged: bool = True) -> SourceItem:
    """Validate the URL in `item.origin`, and return `item`, modified in place.

    `host` is set if the URL is to be downloaded. Otherwise `rejection` is set: the URL is invalid, or not `is_tagged`.
    """
    try:
        site, _ = urls.split_url(item.origin)
    except Unusable as error:
        item.origin = urls.redact_credentials(item.origin)
        item.rejection = Unusable(error.reason, error.detail)
        return item
    if not is_tagged:
        item.rejection = Unusable(Reason.UNTAGGED, "only photos of named people are downloaded")
    item.host = None if item.rejection else site.host
    return item


def create_class_namer(dataset_path: Path) -> Callable[[str], str]:
    """Return a function from a class number to a person name, such as `glint-3fa2 #17`.

    The name includes a hash of `dataset_path`, because class numbers are unique only within a dataset.
    """
    return lambda class_number: names.format_scoped_label(dataset_path, class_number.lstrip("0") or "0")


def get_source_options(source: SourceRow) -> SourceOptions:
    return SourceOptions(**source.options)
