"""The format-independent contents of an export: people with safe directory names, and samples in any order."""

import pickle
import re
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np

from curation.arrays import Bools, Floats, Ints
from curation.catalog import keyed_hash
from curation.datasets.exports.escaping import create_directory_names, escape_field
from curation.datasets.exports.repeats import REPEAT_COLUMNS, read_balance_weights, repeat_weighted_rows
from curation.datasets.format import (
    CREDIT_COLUMNS,
    LOCATION_COLUMNS,
    UNLABELED_LABEL,
    FrozenDataset,
    ManifestRow,
    MaskKind,
    Subset,
)
from curation.faces import align
from curation.files import images
from curation.runtime import worker_process
from curation.runtime.process_pool import map_in_processes
from curation.text import licenses, names

NUMERIC_COLUMNS: dict[str, type] = {"label": int, "stage": int, "confidence": float, "weight": float}
"""The columns that are not text."""

_GROUP_COLUMNS = ("group", "weight")
"""Exported only on request. Weights are set per group, so a weight reveals the group."""
_COPIED_COLUMNS = ("subset", "mask", "confidence", "stage", *_GROUP_COLUMNS)
_MANIFEST_COLUMNS = ("label", "name", "split", "photo", "points", *_COPIED_COLUMNS, *CREDIT_COLUMNS, *LOCATION_COLUMNS)
_ATTRIBUTION_COLUMNS = ("source", "author", "license", "license_url", "url", "page", "photo_sha256")
_EXPORTED_COLUMNS = ("key", "split", "label", "name", *_COPIED_COLUMNS, "original", *_ATTRIBUTION_COLUMNS)
_BATCH_SIZE = 256
_MIN_SAMPLES_PER_WORKER = 3000
_PSEUDONYM_DIGITS = 14


@dataclass(frozen=True)
class ExportOptions:
    pseudonyms: bool
    groups: bool
    size: int | None
    repeats: bool
    """Whether faces are repeated in proportion to their weights."""


@dataclass(slots=True)
class ExportedPerson:
    name: str
    group: str | None
    split: str
    label: int = UNLABELED_LABEL
    directory_name: str = ""
    sample_count: int = 0


@dataclass(slots=True)
class ExportedSample:
    key: str
    number: int
    """The position among its person's samples, from 1."""
    person: ExportedPerson | None
    jpeg: bytes
    points: Floats
    fields: dict[str, Any]
    """A JSON value for each of `ExportContents.columns`, which depend on the options."""

    @property
    def label(self) -> int:
        return self.person.label if self.person else UNLABELED_LABEL

    def to_json(self) -> dict[str, Any]:
        return self.fields | {"points": self.points.astype(np.float64).round(2).tolist()}


type ValueCounts = dict[str, Counter[str | None]]
"""Exported samples, by a column and then by its value."""

type WrittenSamples = Iterator[tuple[ExportedSample, str]]
"""Each sample after it is written, with its path relative to the export's directory."""


@dataclass(frozen=True)
class FormatSpec:
    """An export format. `write` writes the images into a directory; the tables and metadata are common to all."""

    write: Callable[[Path, "ExportContents"], WrittenSamples]
    layout: str
    """A Markdown description of the files, for the datasheet."""
    file_pattern: str
    media_type: str
    size: int | None = None
    """The default side of aligned faces in pixels, or None for loose crops."""
    format_header: Callable[["ExportContents"], str] = lambda _: ""
    """Returns the README's front matter."""


class ExportContents:
    """Random access to the samples of an export, by row. Rows are sorted by label, and exclude doubtful samples.

    Manifest rows are spooled to a temporary file, so memory grows by a few dozen bytes a sample.
    """

    def __init__(
        self, dataset: FrozenDataset, options: ExportOptions, key: bytes, staging_directory: Path, workers: int | None
    ) -> None:
        """`key` is the project's secret key, from which pseudonyms are derived."""
        self.dataset = dataset
        self.options = options
        self.name = dataset.directory.name
        self.doubtful_count = 0
        self.columns = [name for name in _EXPORTED_COLUMNS if options.groups or name not in _GROUP_COLUMNS]
        if options.repeats:
            self.columns.append("repeat_of")
        self._worker_count = workers or worker_process.count_cpus()
        self._spool = tempfile.TemporaryFile(dir=staging_directory)  # noqa: SIM115
        self._people_by_frozen_label: dict[int, ExportedPerson] = {}
        offsets, frozen_labels, is_original = self._write_spool()

        self.people = list(self._people_by_frozen_label.values())
        self._real_name_keys = set[str]()
        if options.pseudonyms:
            self._real_name_keys = {names.to_name_key(person.name) for person in self.people}
            _assign_pseudonyms(self.people, key)
        _assign_labels(self.people)

        # The extra last element maps UNLABELED_LABEL, which is -1, to itself.
        label_map = np.full(max(self._people_by_frozen_label, default=0) + 2, UNLABELED_LABEL)
        for frozen_label, person in self._people_by_frozen_label.items():
            label_map[frozen_label] = person.label
        order = np.argsort(label_map[frozen_labels], kind="stable")
        self._offsets = offsets[order]
        self.labels = label_map[frozen_labels][order]
        self.is_original = is_original[order]
        """For each row, whether it has no synthetic mask."""
        self.rows_by_split = _group_rows_by_split(self.labels, self.people)
        """An empty split is absent."""
        self.counts = {split: len(rows) for split, rows in self.rows_by_split.items()}

    def close(self) -> None:
        self._spool.close()

    def iter_records(self, rows: Ints) -> Iterator[ExportedSample]:
        """Yield the samples of `rows`, aligned to `options.size` if that is set."""
        records = map(self._load_record, rows)
        if (size := self.options.size) is None:
            return records
        batches = map(list, batched(records, _BATCH_SIZE))
        worker_count = min(self._worker_count, len(rows) // _MIN_SAMPLES_PER_WORKER)
        return chain.from_iterable(map_in_processes(partial(_align_records, size), batches, worker_count))

    def _iter_rows(self) -> Iterator[tuple[ManifestRow, int]]:
        """Yield each row with its distance from the row that it repeats, or 0."""
        if not self.options.repeats:
            return ((row, 0) for row in self.dataset.iter_rows(_MANIFEST_COLUMNS))
        rows = self.dataset.iter_rows(list(dict.fromkeys(_MANIFEST_COLUMNS + REPEAT_COLUMNS)))
        return repeat_weighted_rows(rows, min(read_balance_weights(self.dataset)))

    def _write_spool(self) -> tuple[Ints, Ints, Bools]:
        """Spool the rows and collect the people. Return each row's file offset, frozen label and `is_original`."""
        offsets = array("q")
        labels = array("q")
        is_original = array("b")
        sample_counts = Counter[int]()
        for row, repeat_distance in self._iter_rows():
            if row["subset"] == Subset.DOUBTFUL:
                self.doubtful_count += 1
                continue
            if row["subset"] == Subset.UNLABELED:  # the pool of a dataset from `compare` keeps its labels
                row["label"] = UNLABELED_LABEL
            label = row["label"]
            if label != UNLABELED_LABEL and label not in self._people_by_frozen_label:
                name = escape_field(row["name"]) or str(label)
                self._people_by_frozen_label[label] = ExportedPerson(name, escape_field(row["group"]), row["split"])
            sample_counts[label] += 1
            offsets.append(self._spool.tell())
            labels.append(label)
            is_original.append(row["mask"] != MaskKind.SYNTHETIC)
            # Bytes are much faster to pickle than an array.
            values = ({**row, "points": None}, row["points"].tobytes(), sample_counts[label], repeat_distance)
            pickle.dump(values, self._spool)
        for label, person in self._people_by_frozen_label.items():
            person.sample_count = sample_counts[label]
        return np.array(offsets, np.int64), np.array(labels, np.int64), np.array(is_original, np.bool_)

    def _load_record(self, position: int) -> ExportedSample:
        self._spool.seek(self._offsets[position])
        row, point_bytes, number, repeat_distance = pickle.load(self._spool)
        person = self._people_by_frozen_label.get(row["label"])
        stem = f"{person.label:06}" if person else "unlabeled"
        fields = {
            "key": f"{stem}-{number:04}",
            "split": person.split if person else "unlabeled",
            "label": person.label if person else UNLABELED_LABEL,
            "name": person.name if person else None,
            **{name: round(row[name], 4) if isinstance(row[name], float) else row[name] for name in _COPIED_COLUMNS},
            # A masked copy comes right after its original.
            "original": f"{stem}-{number - 1:04}" if row["mask"] == MaskKind.SYNTHETIC else None,
            "repeat_of": f"{stem}-{number - repeat_distance:04}" if repeat_distance else None,
            **self._build_credits(row),
        }
        fields = {name: escape_field(fields[name]) for name in self.columns}
        points = np.frombuffer(point_bytes, np.float32).reshape(5, 2)
        jpeg = self.dataset.read_shard_range(row["shard"], row["offset"], row["length"])
        return ExportedSample(fields["key"], number, person, jpeg, points, fields)

    def _build_credits(self, row: ManifestRow) -> dict[str, str | None]:
        """Return the attribution columns, without local paths. With pseudonyms, omit whatever can reveal a name."""
        is_pseudonymous = self.options.pseudonyms
        author = row["author"]
        return {
            "source": row["source"],
            "author": None if is_pseudonymous and author and _contains_name(author, self._real_name_keys) else author,
            "license": row["license"],
            "license_url": licenses.get_license_url(row["license"]),
            "url": None if is_pseudonymous else _strip_credentials(row["origin"]),
            "page": None if is_pseudonymous else _strip_credentials(row["page"]),
            "photo_sha256": None if is_pseudonymous else row["photo"],
        }


def _assign_pseudonyms(people: list[ExportedPerson], key: bytes) -> None:
    """Replace each name by a keyed hash, and sort `people` by it, so that their order does not reveal the names."""
    name_counts = Counter[str]()
    for person in people:
        name_counts[person.name] += 1
        digest = keyed_hash.compute_keyed_hash(key, "pseudonym", f"{name_counts[person.name]} {person.name}")
        person.name = f"person-{digest.hex()[:_PSEUDONYM_DIGITS]}"
    people.sort(key=lambda person: person.name)


def _assign_labels(people: list[ExportedPerson]) -> None:
    """Sort `people` with the training split first, and set their labels and directory names."""
    people.sort(key=lambda person: person.split != "train")
    directory_names = create_directory_names(person.name for person in people)
    for label, person in enumerate(people):
        person.label = label
        person.directory_name = directory_names[label]


def _group_rows_by_split(sorted_labels: Ints, people: list[ExportedPerson]) -> dict[str, Ints]:
    training_count = sum(person.split == "train" for person in people)
    boundaries = np.searchsorted(sorted_labels, [0, training_count])
    unlabeled_rows, training_rows, holdout_rows = np.split(np.arange(len(sorted_labels)), boundaries)
    rows_by_split = {"train": training_rows, "holdout": holdout_rows, "unlabeled": unlabeled_rows}
    return {split: rows for split, rows in rows_by_split.items() if len(rows)}


def _contains_name(text: str, name_keys: set[str]) -> bool:
    """Whether `text`, or a sequence of its first 30 words, has one of `name_keys` as its name key."""
    text_key = names.to_name_key(text)
    words = re.findall(r"[\w'.-]+", text_key)[:30]
    ngrams = (
        " ".join(words[start:end]).rstrip(".")
        for start in range(len(words))
        for end in range(start + 1, len(words) + 1)
    )
    return text_key in name_keys or not name_keys.isdisjoint(ngrams)


def _strip_credentials(url: str | None) -> str | None:
    """Return an HTTP(S) `url` without its user name and password, or None for anything else."""
    match = re.fullmatch(r"(?is)(https?://)(?:[^/?#]*@)?(.+)", url or "")
    return match[1] + match[2] if match else None


def _align_records(size: int, records: list[ExportedSample]) -> list[ExportedSample]:
    template = np.asarray(align.ARCFACE.resize_to(size).template, np.float32)
    for record in records:
        matrix = align.estimate_similarity_transform(record.points, template)
        record.jpeg = images.encode_jpeg(align.warp_image(images.decode_image(record.jpeg).pixels, matrix, size))
        record.points = align.transform_points(matrix, record.points)
    return records
