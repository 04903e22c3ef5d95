"""Whether a model was trained on the people or the photos that it is tested on."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from curation.arrays import Floats, Ints, split_batches
from curation.config.settings import DetectorName
from curation.datasets.format import FrozenDataset, MaskKind, Subset
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from curation.files.hashing import compute_file_sha256
from curation.matching.cohort_prior import load_cohort_prior
from curation.matching.score_normalization import group_by_person
from curation.runtime.progress import track_progress
from curation.runtime.worker_process import count_cpus
from curation.text import plurals
from curation.verdicts.holdout_leakage import find_cross_set_matches
from trainer import lineage
from trainer.data import crops
from trainer.evaluation.embedding_provider import AlignedCropCache, EmbeddingProvider
from trainer.evaluation.models import Origin
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols.base import Benchmark

_MAX_HASHED_PHOTOS = 50_000
_MAX_TEST_FACES = 3000
_MAX_TRAINING_PEOPLE = 3000
_FACES_PER_PERSON = 5
_BATCH_SIZE = 64
_CHANCE_MATCH_RATE = 0.05
_ADVICE = "so the figures may be too good. Add the test with --role test, then freeze and train again."


class LeakageChecker:
    """Compares one benchmark with the training data of models."""

    def __init__(self, benchmark: Benchmark, detector: DetectorName, crop_cache: AlignedCropCache | None) -> None:
        self._benchmark = benchmark
        self._detector = detector
        self._crop_cache = crop_cache
        self._face_warnings: dict[tuple[str, str | None], list[str]] = {}

    def find_warnings(self, origin: Origin, dataset_directories: Sequence[Path]) -> list[str]:
        """Checks by name and by photo; if neither matches, by face in the datasets of `dataset_directories`."""
        if not origin.lineage:
            return []
        directories = [*dataset_directories, *lineage.list_run_datasets(origin.record)]
        digests = lineage.collect_digests(origin.lineage, origin.record, directories)
        name_count = digests.count_matches(map(lineage.hash_name, set(self._benchmark.people)))
        photo_count = digests.count_matches(self._photo_digests)
        warnings = []
        if name_count or photo_count:
            warnings.append(
                f"The model's training data has {name_count:,} of the test's people by name, and {photo_count:,} of "
                f"its photos, {_ADVICE}"
            )
        else:
            datasets = dict(lineage.find_datasets(origin.lineage, directories))
            for training in origin.lineage:
                if training in datasets:
                    warnings += self._get_face_warnings(datasets[training], training.method)
                elif training.dataset_hash in digests.dataset_hashes:
                    warnings.append(
                        f"A dataset that the model was trained on ({training.dataset_hash:.16}) is not here, so it "
                        "was checked by name and photo, but not by face. Name its project with -C."
                    )
        if digests.count_uncovered(origin.lineage):
            warnings.append(
                "Some of the model's training data is not here or not on record, so it was not checked for the "
                "test's people. Give the model as a run, and name its project with -C."
            )
        return list(dict.fromkeys(warnings))

    @cached_property
    def _photo_digests(self) -> list[int]:
        views = _sample_evenly(self._benchmark.views, _MAX_HASHED_PHOTOS)
        return [lineage.hash_photo(_hash_view(view)) for view in views]

    @cached_property
    def _test_embeddings(self) -> Floats:
        """By dlib's descriptor: the model under test may be too weak to recognize anyone."""
        views = _sample_evenly(self._benchmark.views, _MAX_TEST_FACES)
        embeddings = np.concatenate(
            list(EmbeddingProvider(embedders.DLIB_MODEL_NAME, self._detector, self._crop_cache)(views))
        )
        return np.asarray(embeddings[~np.isnan(embeddings[:, 0])])

    def _get_face_warnings(self, dataset: FrozenDataset, method: str | None) -> list[str]:
        key = dataset.hash, method
        if key not in self._face_warnings:
            try:
                self._face_warnings[key] = self._compare_faces(dataset, method)
            except FacemillError as error:  # a damaged dataset must not abort the evaluation
                self._face_warnings[key] = [f"The dataset {dataset.directory.name} was not checked by face: {error}"]
        return self._face_warnings[key]

    def _compare_faces(self, dataset: FrozenDataset, method: str | None) -> list[str]:
        people = _sample_evenly(_group_training_rows(dataset, method), _MAX_TRAINING_PEOPLE)
        if not people or not len(self._test_embeddings):
            return []
        rows = np.concatenate(people)
        test_count = len(self._test_embeddings)
        person_ids = np.repeat(np.arange(len(people)), list(map(len, people)))
        matches = find_cross_set_matches(
            np.concatenate([_embed_rows(dataset, rows), self._test_embeddings]),
            np.concatenate([person_ids, -1 - np.arange(test_count)]),
            np.concatenate([dataset.read_column("mask")[rows] != MaskKind.NONE, np.zeros(test_count, bool)]),
            range(len(rows)),
            range(len(rows), len(rows) + test_count),
            load_cohort_prior(embedders.DLIB_MODEL_NAME),
        )
        match_count = len({match.row for match in matches if match.is_certain})
        # Where the test has names and none matches, a few look-alikes are no evidence of overlap.
        if match_count <= (_CHANCE_MATCH_RATE * len(people) if self._benchmark.people else 0):
            return []
        return [
            f"The training set {dataset.directory.name} has {plurals.format_person_count(match_count)} "
            f"whose face matches one in the test, of {len(people):,} checked "
            f"(up to {_CHANCE_MATCH_RATE:.0%} do by chance), {_ADVICE}"
        ]


def _sample_evenly[Item](items: Sequence[Item], max_count: int) -> Sequence[Item]:
    return items[:: max(1, math.ceil(len(items) / max_count))]


def _group_training_rows(dataset: FrozenDataset, method: str | None) -> list[Ints]:
    """A few rows of each training person. An unlabeled face is a person of its own."""
    subsets = dataset.read_column("subset")
    usable = (dataset.read_column("mask") != MaskKind.SYNTHETIC) & (subsets != Subset.DOUBTFUL)
    rows = np.flatnonzero(lineage.select_training_rows(dataset, method) & usable)
    people = np.where(subsets == Subset.UNLABELED, -1 - np.arange(len(dataset)), dataset.read_column("label"))
    return [person_rows[:_FACES_PER_PERSON] for person_rows in group_by_person(people, rows)]


def _embed_rows(dataset: FrozenDataset, rows: Ints) -> Floats:
    embedder = embedders.load_embedder(embedders.DLIB_MODEL_NAME, count_cpus())
    batches = []
    with track_progress("Checking for overlap", len(rows), "faces") as advance:
        for batch_rows in split_batches(rows, _BATCH_SIZE):
            batch = batch_rows.tolist()
            batches.append(embedder(np.stack([crops.crop_sample(dataset, row, embedder.alignment) for row in batch])))
            advance(len(batch))
    return np.concatenate(batches)


def _hash_view(view: PhotoInput) -> str | None:
    if view.data is not None:
        return hashlib.sha256(view.data).hexdigest()
    try:
        return compute_file_sha256(view.path)
    except OSError:
        return None  # the benchmark reports unreadable files
