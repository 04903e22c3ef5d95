"""Accuracy on a dataset's held-out people, from pairs made of their faces."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from curation.arrays import Bools, Floats, Ints, split_batches
from curation.datasets.format import UNLABELED_LABEL, FrozenDataset, MaskKind, Split, Subset
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from curation.layout import list_datasets
from curation.masks.settings import MaskSettings
from curation.runtime.progress import print_notice, track_progress
from curation.runtime.worker_process import count_cpus
from trainer import lineage
from trainer.data import crops
from trainer.evaluation import accuracy, models
from trainer.evaluation.accuracy import AccuracyResult
from trainer.evaluation.resampling import Participants

MAX_FACES = 1200
_MAX_FACES_PER_PERSON = 12
_MAX_PAIRS = 3000
"""The limit for same-person pairs, and for different-person pairs, before masking."""
_MIN_PAIRS = 3
_BATCH_SIZE = 32


class TooFewPeopleError(FacemillError):
    """A split has too few people or photos to make pairs of."""


@dataclass(frozen=True)
class HoldoutResult(AccuracyResult):
    """Accuracy over unmasked and masked pairs together. `bare` and `masked` use the same per-fold thresholds."""

    false_matches: float
    false_rejections: float
    """The false match and false rejection rates at `threshold`."""
    people: int
    bare: AccuracyResult
    masked: AccuracyResult | None
    """None if too few of the faces can be masked."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "HoldoutResult":
        """The reverse of `dataclasses.asdict`."""
        nested_results: dict[str, Any] = {
            name: AccuracyResult(**fields[name]) for name in ("bare", "masked") if fields[name]
        }
        return cls(**fields | nested_results)

    def __str__(self) -> str:
        halves = f"{self.bare.accuracy:.2%} on the {self.bare.pairs:,} bare pairs"
        if self.masked:
            halves += f", {self.masked.accuracy:.2%} on the {self.masked.pairs:,} with one side masked"
        return f"Accuracy on {self.people} held-out people: {super().__str__()}; {halves}."


@dataclass(frozen=True)
class ScoredPairs:
    """Every pair as frozen, then those whose second face takes a mask again with that mask."""

    scores: Floats
    masked: Bools
    first_rows: Ints
    second_rows: Ints
    """Rows of the dataset."""
    participants: Participants
    folds: Ints

    @property
    def same(self) -> Bools:
        return np.asarray(self.participants.first == self.participants.second)

    def compute_correctness(self) -> Bools:
        """Whether each pair is correct, at the threshold of the other folds' bare and masked pairs together."""
        return accuracy.compute_correctness(self.scores, self.same, self.folds)

    def select_halves(self) -> dict[str, Bools]:
        """The `bare` pairs, and the `masked` ones if there are enough of each kind."""
        has_enough_pairs = min((self.same & self.masked).sum(), (~self.same & self.masked).sum()) >= _MIN_PAIRS
        return {"bare": ~self.masked} | ({"masked": self.masked} if has_enough_pairs else {})


def evaluate_holdout(model: str, dataset: Path) -> HoldoutResult:
    """Evaluate `model` ("dlib" or an ONNX path) on the holdout split of the dataset directory `dataset`.

    People that the model or its ancestors were trained on are excluded.
    Raises TooFewPeopleError, a FacemillError, if too few people remain.
    """
    frozen_dataset = FrozenDataset(dataset)
    origin = models.read_origin(model)
    digests = lineage.collect_digests(origin.lineage, origin.record, [*list_datasets(dataset.parent), dataset])
    if digests.count_uncovered(origin.lineage):
        print_notice(f"The training data of {model} is not all on record, and may include held-out people.")
    evaluator = HoldoutEvaluator(frozen_dataset, excluded_labels=digests.find_trained_labels(frozen_dataset))
    return evaluator.evaluate_embedder(embedders.load_embedder(model, count_cpus()))


def compute_fallback_threshold(embedder: embedders.Embedder, dataset: FrozenDataset) -> float | None:
    """Return the best threshold on the training split, or None if that split has too few pairs."""
    try:
        return HoldoutEvaluator(dataset, Split.TRAIN).evaluate_embedder(embedder).threshold
    except TooFewPeopleError:
        return None


class HoldoutEvaluator:
    """Evaluates models on pairs and masks that depend only on `dataset`, `split` and `excluded_labels`."""

    def __init__(
        self, dataset: FrozenDataset, split: Split = Split.HOLDOUT, excluded_labels: Collection[int] = ()
    ) -> None:
        self._dataset = dataset
        rng = np.random.default_rng(0)
        self._rows = _sample_rows(dataset, split, excluded_labels, rng)
        self._labels = dataset.read_column("label")[self._rows].astype(np.int64)
        self._first_indices, self._second_indices = _sample_pairs(self._labels, rng)
        if len(self._first_indices) < 2 * _MIN_PAIRS:
            excluded = f", apart from the {len(excluded_labels):,} already trained on" if excluded_labels else ""
            raise TooFewPeopleError(
                f"The dataset {dataset.directory.name} holds out too few people to measure on{excluded}: "
                f"that takes 2 people and {_MIN_PAIRS} same-person pairs. "
                "Add people or raise freeze.holdout, and freeze again."
            )

    def evaluate_embedder(self, embedder: embedders.Embedder) -> HoldoutResult:
        return self.evaluate_embeddings(*self.embed_faces(embedder))

    def embed_faces(self, embedder: embedders.Embedder) -> tuple[Floats, Bools]:
        """Return (2n, d) embeddings, original and masked interleaved, and whether each of n faces can be masked."""
        batches = list[Floats]()
        can_mask = list[bool]()
        with track_progress("Measuring", len(self._rows), "faces") as advance:
            for batch_rows in split_batches(self._rows, _BATCH_SIZE):
                views = []
                for row in batch_rows.tolist():
                    original_crop = crops.crop_sample(self._dataset, row, embedder.alignment)
                    masked_crop = crops.crop_masked_sample(self._dataset, row, embedder.alignment, row, MaskSettings())
                    can_mask.append(masked_crop is not None or self._dataset.read_face(row).masked)
                    views += [original_crop, original_crop if masked_crop is None else masked_crop]
                batches.append(embedder(np.stack(views)))
                advance(len(views) // 2)
        return np.concatenate(batches), np.array(can_mask)

    def score_pairs(
        self, embeddings: Floats, can_mask: Bools, similarity: Callable[[Floats, Floats], Floats] = np.vecdot
    ) -> ScoredPairs:
        """Score all pairs with `similarity`. `embeddings` and `can_mask` come from `embed_faces`."""
        pair_count = len(self._first_indices)
        pair_indices = np.concatenate([np.arange(pair_count), np.flatnonzero(can_mask[self._second_indices])])
        first = self._first_indices[pair_indices]
        second = self._second_indices[pair_indices]
        masked = np.arange(len(pair_indices)) >= pair_count
        folds = accuracy.assign_stratified_folds(
            self._labels[self._first_indices] == self._labels[self._second_indices]
        )
        return ScoredPairs(
            scores=similarity(embeddings[2 * first], embeddings[2 * second + masked]),
            masked=masked,
            first_rows=self._rows[first],
            second_rows=self._rows[second],
            participants=Participants(self._labels[first], self._labels[second]),
            folds=folds[pair_indices],
        )

    def evaluate_embeddings(
        self, embeddings: Floats, can_mask: Bools, similarity: Callable[[Floats, Floats], Floats] = np.vecdot
    ) -> HoldoutResult:
        """Summarize the accuracy of `score_pairs` for the same arguments."""
        pairs = self.score_pairs(embeddings, can_mask, similarity)
        correct = pairs.compute_correctness()
        total = accuracy.summarize_accuracy(correct, pairs.scores, pairs.same, pairs.participants)
        halves = {
            name: accuracy.summarize_accuracy(
                correct[half], pairs.scores[half], pairs.same[half], pairs.participants[half]
            )
            for name, half in pairs.select_halves().items()
        }
        return HoldoutResult(
            **vars(total),
            false_matches=float((pairs.scores[~pairs.same] >= total.threshold).mean()),
            false_rejections=float((pairs.scores[pairs.same] < total.threshold).mean()),
            people=pairs.participants.person_count,
            bare=halves["bare"],
            masked=halves.get("masked"),
        )


def _sample_rows(
    dataset: FrozenDataset, split: Split, excluded_labels: Collection[int], rng: np.random.Generator
) -> Ints:
    """Return up to MAX_FACES rows, grouped by person. People with several faces come first."""
    labels = dataset.read_column("label")
    is_trusted = np.isin(dataset.read_column("subset"), (Subset.CLEAN, Subset.WEB))
    is_excluded = np.isin(labels, [UNLABELED_LABEL, *excluded_labels])
    is_in_split = dataset.read_column("split") == split
    is_original = dataset.read_column("mask") != MaskKind.SYNTHETIC
    rows = rng.permutation(np.flatnonzero(is_trusted & ~is_excluded & is_in_split & is_original))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, starts, counts = np.unique(labels[rows], return_index=True, return_counts=True)
    order = np.lexsort((rng.random(len(counts)), counts < 2))[:MAX_FACES]
    rows_by_person = [rows[starts[person] :][: min(counts[person], _MAX_FACES_PER_PERSON)] for person in order]
    return np.concatenate([rows[:0], *rows_by_person])[:MAX_FACES]


def _sample_pairs(labels: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Positions of as many same-person pairs as different-person ones, none twice, in order of their first face."""
    first, second = np.triu_indices(len(labels), 1)
    is_same = labels[first] == labels[second]
    pair_count = min(int(is_same.sum()), int((~is_same).sum()), _MAX_PAIRS)
    pair_indices = np.concatenate(
        [np.sort(rng.permutation(np.flatnonzero(pair_mask))[:pair_count]) for pair_mask in (is_same, ~is_same)]
    )
    should_swap = rng.random(len(pair_indices)) < 0.5
    first = first[pair_indices]
    second = second[pair_indices]
    return np.where(should_swap, second, first), np.where(should_swap, first, second)
