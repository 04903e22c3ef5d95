"""Resolves the text that a user enters to a person, a photo, an author or a site."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, select

from curation.catalog import tombstones
from curation.catalog.person_decisions import read_person_decisions
from curation.catalog.tables.collection import Person, Photo, Sighting, Source, Tag
from curation.catalog.tables.provenance import SubjectKind
from curation.catalog.tombstones import AUTHOR, ORIGIN, PHOTO, SITE, NameStatus, Tombstones, parse_host
from curation.errors import FacemillError
from curation.files import images
from curation.files.hashing import compute_file_sha256
from curation.matching import union_find
from curation.roster import Roster
from curation.text import names
from curation.text.names import escape_undecodable

_SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")
_SITE_PATTERN = re.compile(r"(?:https?://)?(?:www\.)?([\w-]+(?:\.[\w-]+)+|localhost)\.?(?::\d+)?/?")


@dataclass(frozen=True)
class ErasureSubject:
    kind: SubjectKind
    label: str
    is_known: bool
    """Whether the catalog has the subject, or a tombstone for it."""
    person_ids: frozenset[int] = frozenset()
    spellings: tuple[str, ...] = ()
    """A person's names that nobody else has, an author's name, or a site's host."""
    sighting_ids: frozenset[int] = frozenset()
    hashes: frozenset[str] = frozenset()
    url: str | None = None

    def create_tombstones(self, connection: Connection, key: bytes) -> Tombstones:
        """Return unsaved tombstones for the subject's names, URL or host, hashed with `key`."""
        remaining_spellings = tombstones.read_spellings(connection, excluded_ids=self.person_ids)
        subject_tombstones = Tombstones(key, lambda: remaining_spellings)
        if self.kind is SubjectKind.PERSON:
            subject_tombstones.add_names(self.spellings)
        elif self.kind is SubjectKind.PHOTO:
            subject_tombstones.add(ORIGIN, [self.url] if self.url else [])
        else:
            subject_tombstones.add(AUTHOR if self.kind is SubjectKind.AUTHOR else SITE, self.spellings)
        return subject_tombstones


def resolve_subject(connection: Connection, text: str, kind: SubjectKind | None = None) -> ErasureSubject:
    """Return the subject that `text` names. Raises FacemillError if it is unknown or ambiguous.

    If `kind` is given, the subject need not be known, so that it can be blocked before it is collected.
    """
    text = text.strip()
    if not names.to_name_key(text):
        raise FacemillError(f"The subject must be a person, a photo's URL or path, an author or a site, got {text!r}.")
    if kind:
        if subject := parse_subject(connection, text, kind):
            return subject
        raise FacemillError(f"{text!r} is not {_EXPECTED_FORMATS[kind]}.")
    subjects = [parse(connection, text) for parse in _PARSERS.values()]
    known_subjects = [subject for subject in subjects if subject and subject.is_known]
    if not known_subjects:
        raise FacemillError(
            f"No person, photo, author or site in this project is {text!r}. Check the spelling with `facemill list`, "
            "or give its kind with --as (a photo's id needs --as photo)."
        )
    kinds = [subject.kind for subject in known_subjects]
    if len(kinds) > 1 and kinds != [SubjectKind.PERSON, SubjectKind.AUTHOR]:  # the person takes precedence
        raise FacemillError(f"{text!r} could be {' or '.join(kinds)}. Choose with --as.")
    return known_subjects[0]


def parse_subject(connection: Connection, text: str, kind: SubjectKind) -> ErasureSubject | None:
    """Return `text` as a subject of `kind`, or None if its form does not fit. A photo can also be given by tag id."""
    if kind is SubjectKind.PHOTO and text.isdecimal():
        return _find_photo_by_id(connection, text)
    return _PARSERS[kind](connection, text)


def _find_photo_by_id(connection: Connection, text: str) -> ErasureSubject | None:
    query = select(Sighting.id, Sighting.origin).join(Tag)
    row = connection.execute(query.where(Tag.id == int(text))).first() if len(text) < 10 else None
    return ErasureSubject(SubjectKind.PHOTO, row.origin, True, sighting_ids=frozenset([row.id])) if row else None


def _parse_person(connection: Connection, text: str) -> ErasureSubject | None:
    roster = Roster(connection)
    person_id = roster.find_person_id(text)
    if person_id is None:
        is_erased = roster.get_status(text) is NameStatus.ERASED
        return ErasureSubject(SubjectKind.PERSON, text, is_erased, spellings=(names.normalize_name(text),))
    roots = union_find.find_component_roots(read_person_decisions(connection).merge_targets.items())
    root = roots.get(person_id, person_id)
    person_ids = frozenset([root, *(source_id for source_id, target_id in roots.items() if target_id == root)])
    rows = connection.execute(select(Person.__table__).where(Person.id.in_(person_ids)).order_by(Person.id)).all()
    all_spellings = []
    for row in rows:
        row_spellings = [row.name, *row.former_names, *row.aliases]
        # A label that is bound to a source is blocked in that source only.
        is_bound = any(map(names.SCOPED_LABEL.search, row_spellings))
        all_spellings += [spelling for spelling in row_spellings if not (is_bound and names.is_numeric_label(spelling))]
        if row.wikidata:
            all_spellings += [row.wikidata, *(f"{spelling} ({row.wikidata})" for spelling in row_spellings)]
    other_keys = set(map(names.to_name_key, tombstones.read_spellings(connection, excluded_ids=person_ids)))
    spellings = tuple(spelling for spelling in all_spellings if names.to_name_key(spelling) not in other_keys)
    return ErasureSubject(SubjectKind.PERSON, ", ".join(row.name for row in rows), True, person_ids, spellings)


def _parse_photo(connection: Connection, text: str) -> ErasureSubject | None:
    url = text if parse_host(text) else None
    if url and _SITE_PATTERN.fullmatch(text.lower()):
        return None
    origin = escape_undecodable(text)
    condition = Sighting.origin == origin
    hashes = set[str]()
    if url:
        source_ids = select(Source.id).where(Source.location == origin)
        condition |= (Sighting.page == origin) | (Sighting.item == origin) | Sighting.source_id.in_(source_ids)
    elif _SHA256_PATTERN.fullmatch(text.lower()):
        hashes.add(text.lower())
    elif image_path := _find_image_file(text):
        paths = (image_path.absolute(), image_path.resolve())
        condition |= Sighting.origin.in_([escape_undecodable(str(path)) for path in paths])
        hashes.add(compute_file_sha256(image_path))
    condition |= Sighting.original_sha256.in_(hashes)
    sighting_ids = frozenset(connection.scalars(select(Sighting.id).where(condition)))
    if not (url or hashes or sighting_ids):
        return None
    existing_tombstones = Tombstones.load(connection)
    is_known = (
        bool(sighting_ids)
        or connection.scalar(select(Photo.id).where(Photo.sha256.in_(hashes))) is not None
        or existing_tombstones.contains(ORIGIN, url)
        or any(existing_tombstones.contains(PHOTO, digest) for digest in hashes)
    )
    return ErasureSubject(
        SubjectKind.PHOTO, origin, is_known, sighting_ids=sighting_ids, hashes=frozenset(hashes), url=url
    )


def _parse_author(connection: Connection, text: str) -> ErasureSubject | None:
    author_names = connection.scalars(select(Sighting.author).union(select(Sighting.owner)))
    is_known = any(name and names.to_name_key(name) == names.to_name_key(text) for name in author_names)
    is_erased = Tombstones.load(connection, [AUTHOR]).contains(AUTHOR, text)
    return ErasureSubject(SubjectKind.AUTHOR, text, is_known or is_erased, spellings=(text,))


def _parse_site(connection: Connection, text: str) -> ErasureSubject | None:
    if not (match := _SITE_PATTERN.fullmatch(text.lower())):
        return None
    site = match[1]
    url_lists = (
        connection.scalars(select(column).where(column.icontains(site, autoescape=True))).all()
        for column in (Source.location, Sighting.origin, Sighting.page, Sighting.item)
    )
    is_known = any(f".{parse_host(url or '')}".endswith(f".{site}") for urls in url_lists for url in urls)
    is_erased = Tombstones.load(connection, [SITE]).contains(SITE, site)
    return ErasureSubject(SubjectKind.SITE, site, is_known or is_erased, spellings=(site,))


def _find_image_file(text: str) -> Path | None:
    try:
        path = Path(text).expanduser()
        return path if path.is_file() and path.stat().st_size <= images.MAX_BYTES else None
    except (OSError, RuntimeError):
        return None


_PARSERS: dict[SubjectKind, Callable[[Connection, str], ErasureSubject | None]] = {
    SubjectKind.PERSON: _parse_person,
    SubjectKind.PHOTO: _parse_photo,
    SubjectKind.AUTHOR: _parse_author,
    SubjectKind.SITE: _parse_site,
}
_EXPECTED_FORMATS = {
    SubjectKind.PHOTO: "a photo's URL, path or SHA-256, nor an id from `facemill list`",
    SubjectKind.SITE: "a site. Give a host such as example.org, without a path",
}
