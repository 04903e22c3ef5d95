"""Digests of the names, photos and faces that a model and its ancestors trained on, to exclude them from evaluation.

Each run stores the digests of its whole lineage, so a descendant needs only its parent's directory.
"""

import hashlib
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from curation.arrays import Bools, Ints
from curation.datasets.format import UNLABELED_LABEL, FrozenDataset, Split, Subset
from curation.errors import FacemillError
from curation.files import atomic, run_records
from curation.files.run_records import LineageEntry, RunRecord
from curation.layout import DATASETS_DIRECTORY, list_datasets
from curation.text import names
from trainer.registry import METHODS

_NO_DIGEST = 0
_SAMPLE_DIGESTS = np.dtype([("name", "i8"), ("photo", "i8"), ("face", "i8")])


def normalize_name(name: str) -> str:
    """Return a comparison key that is equal for `JoeBiden`, `joe_biden` and `Joe Biden`."""
    return "".join(filter(str.isalnum, names.to_name_key(name)))


def hash_name(name: str | None) -> int:
    """Return the 64-bit digest of the normalized `name`, ignoring accents.

    An empty or numeric name identifies nobody outside its dataset, and gives `_NO_DIGEST`.
    """
    key = normalize_name(name or "")
    if not key or key.isdigit():
        return _NO_DIGEST
    unaccented = "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFD", key)))
    return _hash_bytes(b"name", unaccented.encode())


def hash_photo(sha256: str | None) -> int:
    """Return the 64-bit digest of a photo's content hash, or `_NO_DIGEST` if `sha256` is missing."""
    return _hash_bytes(b"photo", sha256.encode()) if sha256 else _NO_DIGEST


def _hash_bytes(domain: bytes, data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8, person=domain).digest(), signed=True)


def _hash_samples(dataset: FrozenDataset) -> np.ndarray:
    """Return one `_SAMPLE_DIGESTS` record for each row of `dataset`."""
    digests = (
        (
            hash_name(row["name"]),
            hash_photo(row["photo"]),
            _hash_bytes(b"face", (row["photo"] or "").encode() + row["points"].tobytes()),
        )
        for row in dataset.iter_rows(("name", "photo", "points"))
    )
    return np.fromiter(digests, _SAMPLE_DIGESTS)


def select_training_rows(dataset: FrozenDataset, method: str | None) -> Bools:
    """Return a mask of the rows that `method` may train on. An unknown method may read every subset."""
    is_training = dataset.read_column("split") == Split.TRAIN
    if method in METHODS and not METHODS[method].reads_unlabeled:
        is_training &= dataset.read_column("subset") != Subset.UNLABELED
    return np.asarray(is_training)


@dataclass(frozen=True)
class TrainingDigests:
    """The set of digests of some training data. `|` gives the union of two."""

    digests: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """The sorted, distinct digests of names, photos and faces."""
    dataset_hashes: frozenset[str] = frozenset()
    """The datasets that `digests` covers."""

    @classmethod
    def from_dataset(cls, dataset: FrozenDataset, method: str | None) -> "TrainingDigests":
        """Hash the rows of `dataset` that `method` may train on."""
        digests = _hash_samples(dataset)[select_training_rows(dataset, method)].view(np.int64)
        return cls(np.unique(digests[digests != _NO_DIGEST]), frozenset(dataset.hashes))

    @classmethod
    def load(cls, run_directory: Path) -> "TrainingDigests":
        """Read a run's digests. They are empty, and cover no dataset, if the file is missing or damaged."""
        try:
            with (run_directory / run_records.TRAINING_DIGESTS_FILE).open("rb") as file, np.load(file) as arrays:
                return cls(arrays["digests"], frozenset(arrays["dataset_hashes"].tolist()))
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            return cls()

    def save(self, run_directory: Path) -> None:
        with (
            atomic.open_staging_path(run_directory / run_records.TRAINING_DIGESTS_FILE) as staged_path,
            staged_path.open("wb") as file,
        ):
            np.savez(file, digests=self.digests, dataset_hashes=np.array(sorted(self.dataset_hashes), np.str_))

    def __or__(self, other: "TrainingDigests") -> "TrainingDigests":
        return TrainingDigests(np.union1d(self.digests, other.digests), self.dataset_hashes | other.dataset_hashes)

    def count_matches(self, digests: Iterable[int]) -> int:
        """Count the distinct values of `digests` that are in this set."""
        return int(np.isin(np.fromiter(set(digests), np.int64), self.digests).sum())

    def count_uncovered(self, lineage: Sequence[LineageEntry]) -> int:
        """Count the entries of `lineage` whose dataset is not in `dataset_hashes`."""
        return sum(entry.dataset_hash not in self.dataset_hashes for entry in lineage)

    def find_trained_labels(self, dataset: FrozenDataset) -> frozenset[int]:
        """Return the labels of the held-out people in `dataset` whose name, photo or face is in this set.

        Face digests survive renames and merges of people. Photo digests also match when another detector finds
        different landmarks, but are ignored for photos in which `dataset` has several people.
        """
        samples = _hash_samples(dataset)
        labels = dataset.read_column("label")
        photo_label_pairs = np.unique(np.stack([samples["photo"], labels]), axis=1)
        photos, person_counts = np.unique(photo_label_pairs[0], return_counts=True)
        samples["photo"][np.isin(samples["photo"], photos[person_counts > 1])] = _NO_DIGEST
        is_holdout = (dataset.read_column("split") == Split.HOLDOUT) & (labels != UNLABELED_LABEL)
        matches = np.isin(structured_to_unstructured(samples[is_holdout]), self.digests)
        return frozenset(labels[is_holdout][matches.any(axis=1)].tolist())


def list_run_datasets(record: RunRecord | None) -> list[Path]:
    """Return the dataset directories in the projects of `record` and of its ancestors."""
    runs = run_records.iter_reachable_runs(record) if record else ()
    project_directories = dict.fromkeys(run.folder.parent.parent for run in runs)
    return [dataset for directory in project_directories for dataset in list_datasets(directory / DATASETS_DIRECTORY)]


def find_datasets(
    lineage: Sequence[LineageEntry], dataset_directories: Iterable[Path]
) -> Iterator[tuple[LineageEntry, FrozenDataset]]:
    """Pair each entry of `lineage` with its dataset, omitting entries whose dataset is not in `dataset_directories`.

    A dataset that an erasure rewrote also matches its earlier hashes.
    """
    datasets_by_hash = dict[str | None, FrozenDataset]()
    for directory in dataset_directories if lineage else ():
        with suppress(FacemillError):  # a damaged dataset counts as missing
            dataset = FrozenDataset(directory)
            datasets_by_hash |= dict.fromkeys(dataset.hashes, dataset)
    return (
        (entry, datasets_by_hash[entry.dataset_hash]) for entry in lineage if entry.dataset_hash in datasets_by_hash
    )


def collect_digests(
    lineage: Sequence[LineageEntry], record: RunRecord | None, dataset_directories: Sequence[Path]
) -> TrainingDigests:
    """Return the digests of `lineage`'s training data: those stored by `record` and its ancestors, else recomputed.

    Datasets to recompute from are searched for in `dataset_directories` and in the projects of those runs.
    """
    digests = TrainingDigests()
    lineage_hashes = {entry.dataset_hash for entry in lineage}
    for run in run_records.iter_reachable_runs(record) if record else ():
        if run.dataset_hash in lineage_hashes - digests.dataset_hashes:
            digests |= TrainingDigests.load(run.folder)
    uncovered = [entry for entry in lineage if entry.dataset_hash not in digests.dataset_hashes]
    for entry, dataset in find_datasets(uncovered, [*dataset_directories, *list_run_datasets(record)]):
        with suppress(FacemillError):
            digests |= TrainingDigests.from_dataset(dataset, entry.method)
    return digests


def collect_source_digests(source: Path, dataset_directories: Sequence[Path]) -> TrainingDigests:
    """Return the digests of the training data behind `source`, a value of the `init` setting."""
    lineage = run_records.get_source_lineage(source)
    return collect_digests(lineage, run_records.find_source_run(source), dataset_directories)


def collect_run_digests(record: RunRecord, dataset: FrozenDataset) -> TrainingDigests:
    """Return the digests of `record`'s and its ancestors' training data, searching `dataset` and its siblings."""
    directories = [*list_datasets(dataset.directory.parent), dataset.directory]
    return collect_digests(run_records.get_lineage(record), record, directories)
