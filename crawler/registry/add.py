"""Adds a source to a project."""

import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Row, delete, func, insert, select, update

from crawler.ingest.listing import list_source
from crawler.ingest.sighting_writer import ScanStats
from crawler.registry import alignment, cron
from crawler.registry.options import resolve_path_option, validate_options
from crawler.settings import CollectSettings
from crawler.sources import SOURCE_CATEGORIES, SourceCategory, directory_names, is_local_kind, layout, side_tables
from crawler.sources.base import LAYOUT_VERSION, SourceOptions, SourceRow, get_source_options
from crawler.sources.detection import detect_source_kind, find_label_file
from curation.catalog.database import iter_chunks
from curation.catalog.tables.collection import CompletedSearch, Person, Sighting, Source, Tag
from curation.enums import SourceRole, SplitKind
from curation.errors import FacemillError
from curation.files.decoding import validate_encoding
from curation.project import Project
from curation.roster import class_names, delete_people
from curation.text import plurals
from curation.text.splits import classify_split

_MAX_LISTED_COUNTS = 8
_USER_LAYOUT_KINDS = ("folder", "labels", "urls")
_CLEAN_KINDS = ("export", "dataset")
"""Facemill's own formats, whose labels have been checked."""


@dataclass
class AddSourceResult:
    source_id: int
    kind: str
    role: SourceRole
    location: str
    stats: ScanStats | None = None
    """None for a site or a search service, which is first listed by `collect`."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        header = f"Source {self.source_id} ({self.kind}, {self.role}): {self.location}"
        if not self.stats:
            return header
        photos = plurals.format_photo_count(self.stats.photo_count)
        people = plurals.format_person_count(len(self.stats.person_ids))
        new_names = plurals.format_count(self.stats.new_person_count, "name")
        lines = [header, f"{photos} ({self.stats.new_photo_count:,} new) of {people}; {new_names} added to the roster."]
        if self.stats.example_names:
            lines.append(f"People such as: {', '.join(self.stats.example_names)}")
        for title, counts in (("Splits", self.stats.split_counts), ("Groups", self.stats.group_counts)):
            if counts:
                lines.append(f"{title}: {_format_counts(counts)}")
        return "\n".join([*lines, *self.stats.summary])


def add_source(
    project: Project,
    location: str,
    role: SourceRole | None = None,
    *,
    kind: str | None = None,
    every: str | None = None,
    license: str | None = None,
    allow_hosts: Sequence[str] | None = None,
    per_host: int | None = None,
    person: str | None = None,
    queries: Sequence[str] | None = None,
    per_person: int | None = None,
    per_owner: int | None = None,
    images: str | None = None,
    columns: Sequence[str] | None = None,
    person_level: str | int | None = None,
    names: str | None = None,
    join: Sequence[str] | None = None,
    aligned: bool | None = None,
    encoding: str | None = None,
) -> AddSourceResult:
    """Register a source, and list it if that needs no network access. Raises FacemillError.

    `location` is a path, a URL or a search service's name. `kind` is detected by default, and `role` defaults to `web`.
    `every` is a cron schedule, `license` is the default for photos without one, and the remaining arguments are the
    fields of `SourceOptions`. For an existing source, None keeps the current value and an empty string clears it.
    """
    option_overrides = _drop_none_values(
        per_host=per_host, person=person, queries=queries, per_person=per_person, per_owner=per_owner
    )
    option_overrides |= _drop_none_values(allow_hosts=allow_hosts and [host for host in allow_hosts if host])
    option_overrides |= _resolve_layout_options(images, columns, person_level, names, join, aligned, encoding)
    if kind is None and (images or columns):
        kind = "labels"
    explicit_kind = kind
    kind, location = detect_source_kind(location, kind, encoding)
    with project.lock("collect"):
        with project.catalog.read() as connection:
            existing_source = connection.execute(select(Source.__table__).where(Source.location == location)).first()
        if existing_source and not explicit_kind:
            kind = existing_source.kind
        default_role = SourceRole.CLEAN if kind in _CLEAN_KINDS else SourceRole.WEB
        role = role or (existing_source.role if existing_source else default_role)
        options = (existing_source.options if existing_source else _detect_options(kind, location)) | option_overrides
        validate_options(project, kind, role, SourceOptions(**options))
        values = {"kind": kind, "role": role, "options": options, "listed": None, "error": None}
        values |= {name: text or None for name, text in _drop_none_values(license=license, every=every).items()}
        if every is not None:
            values["next_run"] = cron.compute_next_run(every) if every else None
        source = _upsert_source(project, location, values)
        result = AddSourceResult(source.id, kind, role, location)
        if SOURCE_CATEGORIES[kind] in (SourceCategory.LOCAL, SourceCategory.LIST):
            with project.catalog.read() as connection:
                max_person_id = connection.scalar(select(func.max(Person.id))) or 0
            try:
                _scan_added_source(project, source, option_overrides, result, is_new=existing_source is None)
            except Exception:
                _revert_source(project, source.id, existing_source, max_person_id)
                raise
    return result


def _resolve_layout_options(
    images: str | None,
    columns: Sequence[str] | None,
    person_level: str | int | None,
    names: str | None,
    join: Sequence[str] | None,
    aligned: bool | None,
    encoding: str | None,
) -> dict[str, Any]:
    """Return the stored form of the arguments that are not None. Raises FacemillError for a bad path or encoding."""
    if encoding:
        validate_encoding(encoding)
    options = _drop_none_values(
        images=images and resolve_path_option("--images", str(images)),
        columns=columns and [text for text in columns if text],
        names=names and resolve_path_option("--names", str(names)),
        join=join and [resolve_path_option("--join", str(path)) for path in join if path],
        aligned=aligned,
        encoding=encoding,
    )
    if person_level is not None:
        level = "" if person_level == "auto" else str(person_level)
        options |= {"person_level": level, "layout_version": LAYOUT_VERSION}
    return options


def _scan_added_source(
    project: Project, source: SourceRow, option_overrides: dict[str, Any], result: AddSourceResult, is_new: bool
) -> None:
    """List `source` into `result`, and settle the options of a new source that depend on its contents."""
    if not is_new:
        _prepare_relisting(project, source, option_overrides)
    result.stats, result.notes = list_source(project, source, CollectSettings())
    _check_listing(source, result.stats, result.notes)
    if is_new and "names" not in option_overrides:
        source = _drop_unused_name_table(project, source, result.stats.summary)
    if option_overrides.get("aligned", is_new) and is_local_kind(source.kind) and source.kind not in _CLEAN_KINDS:
        alignment.detect_aligned_source(project, source, result.stats.summary)


def _drop_none_values(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _format_counts(counts: Counter[str]) -> str:
    text = ", ".join(f"{name} {count:,}" for name, count in counts.most_common(_MAX_LISTED_COUNTS))
    return f"{text}, and {len(counts) - _MAX_LISTED_COUNTS:,} more" if len(counts) > _MAX_LISTED_COUNTS else text


def _detect_options(kind: str, location: str) -> dict[str, Any]:
    """Return the initial options of a new source."""
    options: dict[str, Any] = {"layout_version": LAYOUT_VERSION} if kind in _USER_LAYOUT_KINDS else {}
    if kind == "folder" and (name_table := side_tables.find_name_table(Path(location))):
        options["names"] = str(name_table)
    path = Path(location)
    if kind in _USER_LAYOUT_KINDS and _is_held_out(path) and _has_training_sibling(path):
        options["split"] = _find_split_in_name(path)
    return options


def _find_split_in_name(path: Path) -> str | None:
    return directory_names.find_split(path.name.partition(".")[0])


def _is_held_out(path: Path) -> bool:
    """Whether the name of `path` is that of a validation or test split, as in `val/` or `test_list.txt`."""
    return classify_split(_find_split_in_name(path) or "") in (SplitKind.VALIDATION, SplitKind.TEST)


def _has_training_sibling(path: Path) -> bool:
    with suppress(OSError):
        return any(
            classify_split(_find_split_in_name(entry) or "") is SplitKind.TRAIN for entry in path.parent.iterdir()
        )
    return False


def _drop_unused_name_table(project: Project, source: SourceRow, summary: list[str]) -> SourceRow:
    """Remove a detected table of names from the options and from `summary` if it names none of the source's labels."""
    name_table = get_source_options(source).names
    if not name_table:
        return source
    named_tags = select(Tag.id).join(Sighting).where(Sighting.source_id == source.id, Tag.listed_label.is_not(None))
    with project.catalog.read() as connection:
        if connection.scalar(named_tags.limit(1)):
            return source
    summary[:] = [line for line in summary if not line.startswith(name_table)]
    return _upsert_source(project, source.location, {"options": source.options | {"names": None}})


def _prepare_relisting(project: Project, source: SourceRow, option_overrides: dict[str, Any]) -> None:
    """Discard the stored layout for a new `--person-level`, and rename the source's people for new `--names`."""
    options = get_source_options(source)
    if "person_level" in option_overrides:
        with project.catalog.write() as connection:
            layout.delete_stored_layout(connection, source.id)
    if name_table := option_overrides.get("names"):
        names_by_key = side_tables.read_name_table(Path(name_table), options.encoding, lambda *_: None)
        with project.catalog.write() as connection:
            query = select(Tag.person_id).join(Sighting).where(Sighting.source_id == source.id).distinct()
            person_ids = {person_id for person_id in connection.scalars(query) if person_id}
            class_names.rename_labeled_people(connection, names_by_key, person_ids)


def _upsert_source(project: Project, location: str, values: dict[str, Any]) -> SourceRow:
    """Insert or update the source at `location`, and return its row. An update discards its completed searches."""
    source_filter = Source.location == location
    with project.catalog.write() as connection:
        if existing_id := connection.scalar(select(Source.id).where(source_filter)):
            connection.execute(update(Source).where(source_filter).values(values))
            connection.execute(delete(CompletedSearch).where(CompletedSearch.source_id == existing_id))
        else:
            connection.execute(insert(Source).values(location=location, **values))
        return connection.execute(select(Source.__table__).where(source_filter)).one()


def _revert_source(
    project: Project, source_id: int, previous_row: Row[*tuple[Any, ...]] | None, max_person_id: int
) -> None:
    """Undo a failed `add`: restore `previous_row` and have it listed again, or else delete the new source.

    The people above `max_person_id` whom the new source added are deleted with it.
    """
    source_filter = Source.id == source_id
    with project.catalog.write() as connection:
        if previous_row is None:
            new_tags = select(Tag.person_id).join(Sighting).where(Sighting.source_id == source_id)
            new_ids = connection.scalars(
                select(Person.id).where(Person.id > max_person_id, Person.id.in_(new_tags))
            ).all()
            connection.execute(delete(Source).where(source_filter))
            for ids in iter_chunks(new_ids):
                delete_people(connection, ids)
        else:
            connection.execute(update(Source).where(source_filter).values(previous_row._asdict() | {"listed": None}))


def _check_listing(source: SourceRow, stats: ScanStats, notes: list[str]) -> None:
    """Add hints to `notes`. Raises FacemillError if `source` has no photos, or is a list without names."""
    if not stats.photo_count and not source.every:
        hint = " ".join(notes[:3]) or "Check the path, or give --every if photos will arrive later."
        raise FacemillError(f"{source.location} holds no photos. {hint}")
    if source.kind == "urls" and stats.photo_count == stats.untagged_count > 0:
        raise FacemillError(
            f"{source.location} names nobody, and only photos of named people are downloaded. Give it a `person` "
            "column, or captions that name people of the roster, or use --person NAME."
        )
    if source.role in (SourceRole.UNLABELED, SourceRole.TEST):
        return
    if stats.photo_count == stats.untagged_count > 0 and not stats.ambiguous_names:
        _check_untagged_source(source)
    if stats.untagged_count:
        hint = (
            "Put each person's photos in a subdirectory, or use --person-level, --person NAME or --role unlabeled."
            if source.kind == "folder"
            else "Use --person NAME if they all show one person."
        )
        notes.append(f"{stats.untagged_count:,} of them name nobody and will not be used. {hint}")
    path = Path(source.location)
    if _is_held_out(path) and not stats.split_counts:
        notes.append(f"{path.name} is added for training. If it is a test set, add it again with --role test.")


def _check_untagged_source(source: SourceRow) -> None:
    """Raise FacemillError if a source that names nobody is, or contains, a label file."""
    if source.kind == "labels":
        raise FacemillError(
            f"{source.location} names nobody. Give --column label=HEADING, --person-level, --person NAME or "
            "--role unlabeled. A table of splits or boxes goes with --join."
        )
    if source.kind == "folder" and not source.collected_at and (label_file := find_label_file(Path(source.location))):
        raise FacemillError(
            f"The directories of {source.location} name nobody, but it has a label file. Run `facemill add "
            f"{shlex.quote(str(label_file))} --images {shlex.quote(source.location)}`, or give --role unlabeled."
        )
