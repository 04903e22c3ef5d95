"""Keyed hashes of erased names, photos, origins, authors and sites. They match a value without revealing it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Protocol

from sqlalchemy import Connection, insert, select

from curation.catalog import keyed_hash
from curation.catalog.tables.collection import Person
from curation.catalog.tables.provenance import ProjectSecret, Tombstone
from curation.text import names, tokenizer
from curation.text.tokenizer import Words

REDACTED = "[erased]"

# The values of `Tombstone.kind`, which are also the purposes of the hashes
NAME = "name"
PHOTO = "photo"
ORIGIN = "origin"
AUTHOR = "author"
SITE = "site"
_PHRASE = "phrase"
"""The tokenized form of a distinctive name, which is matched anywhere in a text."""
_WORD = "word"
"""The tokenized form of any other searchable name."""
_FIRST_WORD = "lead"
"""The first word of a `_PHRASE` or `_WORD`, as a two-byte digest that prefilters text."""
_VARIANT = "variant"
"""The transliterated words of a name of any length."""
NAME_KINDS = (NAME, _PHRASE, _WORD, _FIRST_WORD, _VARIANT)

_FIELD_SEPARATOR = re.compile(r"([/\\|;\n])")
"""A name never spans two path segments, list items or lines."""
_QUALIFIER = re.compile(r"\(.*?\)|\[.*?\]")
_COPY_WORDS = "copy of new old backup extra more final v train test val"
_CONTENT_WORDS = "photo photos pic pics picture pictures image images img face faces mask masked"
_TITLE_WORDS = "jr sr ii iii iv mr mrs ms miss dr prof sir president senator"
_AFFIXES = frozenset(f"{_COPY_WORDS} {_CONTENT_WORDS} {_TITLE_WORDS}".split())
"""Words that, like numbers, can precede or follow a name without making it another person's."""

_HOST_PATTERN = re.compile(r"https?://(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]+)", re.IGNORECASE)


class NameStatus(Enum):
    """The result of comparing a name with the erased names."""

    ALLOWED = auto()
    ERASED = auto()
    """An erased name, apart from case, accents, punctuation and separators."""
    NEAR = auto()
    """Possibly an erased name, and possibly another person's. The operator decides."""


class SightingFields(Protocol):
    """The fields that tombstones are matched against, of a `Sighting` row or of a source's item."""

    origin: str
    version: str | None
    page: str | None
    author: str | None
    owner: str | None
    item: str | None
    """For a crop from an export or a dataset, the URL or path of its original."""
    original_sha256: str | None


class Tombstones:
    """An in-memory set of tombstones, with queries for whole values and for names within text."""

    def __init__(self, key: bytes, load_spellings: Callable[[], Iterable[str]] = tuple) -> None:
        """`key` is the project's secret. `load_spellings` returns the names that remain on the roster.

        A remaining name such as `Ann Lee Smith` is not treated as a mention of the erased `Ann Lee`.
        """
        self._key = key
        self._load_spellings = load_spellings
        self._digests: dict[str, set[bytes]] = defaultdict(set)
        self._get_spans = lru_cache(maxsize=4096)(self._find_spans)  # authors and licences repeat
        self._hash_first_word = lru_cache(maxsize=1 << 16)(
            lambda word: keyed_hash.compute_keyed_hash(key, _FIRST_WORD, word)[:2]
        )

    @classmethod
    def load(cls, connection: Connection, kinds: Collection[str] | None = None) -> "Tombstones":
        """Load the stored tombstones of `kinds`, by default all."""
        query = select(Tombstone.kind, Tombstone.digest)
        rows = connection.execute(query if kinds is None else query.where(Tombstone.kind.in_(kinds))).all()
        remaining_spellings = read_spellings(connection) if any(kind == _FIRST_WORD for kind, _ in rows) else []
        tombstones = cls(connection.scalar(select(ProjectSecret.key)) or b"", lambda: remaining_spellings)
        for kind, digest in rows:
            tombstones._digests[kind].add(digest)
        return tombstones

    def save(self, connection: Connection) -> None:
        """Insert the tombstones that the catalog does not have yet."""
        for kind, digests in self._digests.items():
            stored_digests = connection.scalars(select(Tombstone.digest).where(Tombstone.kind == kind))
            rows = [{"kind": kind, "digest": digest} for digest in sorted(digests.difference(stored_digests))]
            if rows:
                connection.execute(insert(Tombstone), rows)

    def __bool__(self) -> bool:
        return any(self._digests.values())

    def add(self, kind: str, values: Iterable[str]) -> None:
        self._digests[kind].update(self._hash_value(kind, value) for value in values)

    def contains(self, kind: str, value: str | None) -> bool:
        """Return whether `value` has a tombstone of `kind`. Names and authors are compared in normalized form."""
        digests = self._digests[kind]
        if not value or not digests:
            return False
        if kind in (NAME, AUTHOR) and keyed_hash.compute_keyed_hash(self._key, kind, names.fold_name(value)) in digests:
            return True
        return self._hash_value(kind, value) in digests

    def add_names(self, spellings: Collection[str]) -> None:
        """Add tombstones for `spellings` as whole names, as transliterations, and as phrases to find in text."""
        self.add(NAME, spellings)
        self._get_spans.cache_clear()
        written_forms = {tokenizer.tokenize_text(names.remove_invisible(spelling)) for spelling in spellings}
        ascii_forms = set(map(tokenizer.transliterate_words, written_forms))
        self.add(_VARIANT, (" ".join(name) for name in ascii_forms if not "".join(name).isdecimal()))
        all_forms = {*written_forms, *ascii_forms, *map(tokenizer.tokenize_text, spellings)}
        for name in filter(tokenizer.is_searchable, all_forms):
            forms = [name, ("".join(name),)]
            self.add(_PHRASE if tokenizer.is_distinctive(name) else _WORD, map(" ".join, forms))
            self._digests[_FIRST_WORD].update(self._hash_first_word(form[0]) for form in forms)

    def classify_name(self, name: str) -> NameStatus:
        """Compare a whole name with the erased names. `Roster.get_status` also exempts the names on the roster."""
        if self.contains(NAME, name):
            return NameStatus.ERASED
        if names.is_numeric_label(name) or names.SCOPED_LABEL.search(name):
            return NameStatus.ALLOWED
        text = names.remove_invisible(name)
        if any(map(self._is_erased_name, _tokenize_name(text))):
            return NameStatus.ERASED
        for candidate in _iter_near_forms(text):
            joined = "".join(candidate)
            if self._is_erased_name(candidate) or self.contains(_PHRASE, joined) or self.contains(_WORD, joined):
                return NameStatus.NEAR
        return NameStatus.ALLOWED

    def _is_erased_name(self, name: Words) -> bool:
        if "".join(name).isdecimal():
            return False
        # A single word among the phrases is a joined name, which may be someone else's: `Lina` for `Li Na`.
        kinds = (NAME, _VARIANT, _WORD, _PHRASE) if len(name) > 1 else (NAME, _VARIANT, _WORD)
        return any(self.contains(kind, " ".join(name)) for kind in kinds)

    def blocks_sighting(self, sighting: SightingFields) -> bool:
        """Whether the origin, author or site of `sighting` is erased."""
        if self.contains(ORIGIN, format_origin_key(sighting.origin, sighting.version)):
            return True
        if sighting.item and parse_host(sighting.item) and self.blocks_credit(sighting.item, None):
            return True
        return self.blocks_credit(sighting.origin, sighting.page, sighting.author, sighting.owner)

    def blocks_original(self, sighting: SightingFields) -> bool:
        """Whether `sighting` is a crop of an erased photo, or of the original of an erased crop."""
        if not (sha256 := sighting.original_sha256):
            return False
        origin_keys = (format_original_key(sha256), sighting.item)
        return self.contains(PHOTO, sha256) or any(self.contains(ORIGIN, key) for key in origin_keys)

    def blocks_credit(self, origin: str | None, page: str | None, *authors: str | None) -> bool:
        """Whether a photo is from an erased author or site. A site includes its subdomains."""
        if any(self.contains(AUTHOR, author) for author in authors):
            return True
        hosts = [parse_host(url).split(".") for url in (origin, page) if url and self._digests[SITE]]
        return any(self.contains(SITE, ".".join(labels[start:])) for labels in hosts for start in range(len(labels)))

    def contains_erased_name(self, text: str | None) -> bool:
        """Whether `text` contains an erased person's distinctive name."""
        return bool(text and self._get_spans(text, False))

    def find_mentions(self, text: str) -> list[str]:
        """Return the distinctive erased names in `text`, as they are written there."""
        return [tokenizer.decode_text(text)[start:end] for start, end in self._get_spans(text, False)]

    def redact(self, text: str, include_single_words: bool = True) -> str:
        """Return `text` with each erased name replaced by `REDACTED`.

        Unless `include_single_words`, a name that is not distinctive is replaced only if it is the whole text.
        """
        if not (spans := self._get_spans(text, include_single_words)):
            return text
        text = tokenizer.decode_text(text)
        for start, end in reversed(spans):
            text = text[:start] + REDACTED + text[end:]
        return text

    def _find_spans(self, text: str, include_single_words: bool) -> list[tuple[int, int]]:
        """Return the character ranges of erased names in `tokenizer.decode_text(text)`."""
        if not self._digests[_FIRST_WORD]:
            return []
        all_words = tokenizer.tokenize_text(text)
        if not any(self._hash_first_word(word) in self._digests[_FIRST_WORD] for word in all_words):
            return []
        spans = []
        offset = 0
        for segment in _FIELD_SEPARATOR.split(tokenizer.decode_text(text)):
            matches = list(tokenizer.WORD_PATTERN.finditer(segment))
            words = tuple(tokenizer.fold_word(match[0]) for match in matches)
            for start, end in self._iter_word_spans(words, all_words, include_single_words):
                spans.append((offset + matches[start].start(), offset + matches[end - 1].end()))
            offset += len(segment)
        return spans

    def _iter_word_spans(self, words: Words, all_words: Words, include_single_words: bool) -> Iterator[tuple[int, int]]:
        """Yield the disjoint index ranges of erased names in `words`, which is one field of the text `all_words`."""
        previous_end = 0
        for start, word in enumerate(words):
            if start < previous_end or self._hash_first_word(word) not in self._digests[_FIRST_WORD]:
                continue
            for ngram in tokenizer.iter_ngrams(words, start):
                phrase = " ".join(ngram)
                end = start + len(ngram)
                if self.contains(_PHRASE, phrase):
                    is_erased = len(ngram) > 1 or word not in self._remaining_words
                else:
                    is_erased = (include_single_words or ngram == all_words) and self.contains(_WORD, phrase)
                if is_erased and not self._is_covered_by_remaining_names(words, start, end):
                    yield start, end
                    previous_end = end
                    break

    def _is_covered_by_remaining_names(self, words: Words, start: int, end: int) -> bool:
        """Whether `words[start:end]` lies within names on the roster, as `Wei Li` does in `Li Wei Li Wei`."""
        uncovered = set(range(start, end))
        for first in range(max(0, start - tokenizer.MAX_NAME_WORDS + 1), end):
            for ngram in tokenizer.iter_ngrams(words, first):
                if ngram in self._remaining_names and (len(ngram) > 1 or end - start == 1):
                    uncovered.difference_update(range(first, first + len(ngram)))
        return not uncovered

    @cached_property
    def _remaining_names(self) -> set[Words]:
        return set(map(tokenizer.tokenize_text, self._load_spellings()))

    @cached_property
    def _remaining_words(self) -> set[str]:
        return {word for name in self._remaining_names for word in name}

    def _hash_value(self, kind: str, value: str) -> bytes:
        text = names.to_name_key(value) if kind in (NAME, AUTHOR) else value
        return keyed_hash.compute_keyed_hash(self._key, kind, text)


def _tokenize_name(text: str) -> set[Words]:
    """Return the words of `text` as written and as split at capitals, each also transliterated."""
    forms = {tokenizer.tokenize_text(text), tokenizer.tokenize_text(tokenizer.split_camel_case(text))}
    return forms | set(map(tokenizer.transliterate_words, forms))


def _iter_near_forms(text: str) -> Iterator[Words]:
    """Yield the name `text` without its qualifiers, affixes and middle initials, and `Last, First` in order."""
    unqualified = _QUALIFIER.sub(" ", text)
    last_name, _, first_name = unqualified.partition(",")
    for variant in {text, unqualified, f"{first_name} {last_name}"}:
        for words in _tokenize_name(variant):
            core = [index for index, word in enumerate(words) if not word.isdecimal() and word not in _AFFIXES]
            if not core:
                continue
            for start in range(max(0, core[0] - tokenizer.MAX_NAME_WORDS), core[0] + 1):
                for ngram in tokenizer.iter_ngrams(words, start):
                    if start + len(ngram) > core[-1]:
                        yield ngram
                        yield _remove_middle_initials(ngram)


def _remove_middle_initials(name: Words) -> Words:
    middle = [word for word in name[1:-1] if len(word) > 1 or not (word.isascii() and word.isalpha())]
    return (name[0], *middle, name[-1]) if len(name) > 2 else name


def read_spellings(connection: Connection, excluded_ids: Collection[int] = ()) -> list[str]:
    """Return every name, former name and alias on the roster, except those of the people in `excluded_ids`."""
    people = connection.execute(select(Person.id, Person.name, Person.former_names, Person.aliases))
    return [
        spelling
        for person in people
        if person.id not in excluded_ids
        for spelling in (person.name, *person.former_names, *person.aliases)
    ]


def format_origin_key(origin: str, version: str | None) -> str:
    """Return the value of an `ORIGIN` tombstone. A path includes `version`, so a new file there is not blocked."""
    return origin if _HOST_PATTERN.match(origin) else f"{origin}\n{version}"


def format_original_key(original_sha256: str) -> str:
    """Return the value of the `ORIGIN` tombstone that blocks every crop of a photo."""
    return f"sha256:{original_sha256}"


def parse_host(url: str) -> str:
    """Return the lowercase host of an HTTP or HTTPS `url`, and an empty string for any other text."""
    match = _HOST_PATTERN.match(url)
    return match[1].lower().rstrip(".") if match else ""
