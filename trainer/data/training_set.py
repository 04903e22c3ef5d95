"""Selects the faces that a run trains on. A stored masked copy counts as a variant of its original face."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.arrays import Ints
from curation.datasets.format import UNLABELED_LABEL, FrozenDataset, MaskKind, Split, Subset
from trainer.settings import DataSettings

NO_COPY = -1

_SUBSAMPLE_CHUNK_SIZE = 8


def find_original_rows(dataset: FrozenDataset) -> Ints:
    """Return, for each row of `dataset`, the row of its original if it is a masked copy, and otherwise itself."""
    keys, original_keys = (pa.array(dataset.read_column(name), pa.string()) for name in ("key", "original"))
    original_rows = pc.index_in(original_keys, value_set=keys).fill_null(-1).to_numpy()
    return np.where(original_rows < 0, np.arange(len(dataset)), original_rows).astype(np.int64)


class TrainingSet:
    """The original faces in `subsets` of the training split, subsampled to `settings.most_faces`.

    A face index is an index into the array attributes, all but `person_labels` having one entry per face.
    """

    def __init__(self, dataset: FrozenDataset, subsets: tuple[Subset, ...], settings: DataSettings, seed: int) -> None:
        all_rows = np.arange(len(dataset))
        original_rows = find_original_rows(dataset)
        is_copy = original_rows != all_rows
        row_weights = dataset.read_column("weight").astype(np.float64)
        face_weights = np.bincount(original_rows, row_weights, len(dataset))
        is_selected = (dataset.read_column("split") == Split.TRAIN) & np.isin(dataset.read_column("subset"), subsets)
        rows = np.flatnonzero(is_selected & ~is_copy & (face_weights > 0))
        self.rows: Ints = _subsample_rows(rows, dataset.read_column("label")[rows], settings.most_faces, seed)
        """The face's row in the dataset."""
        self.weights = face_weights[self.rows]
        """The sampling weight of the face and its masked copy together."""
        self.subsets = dataset.read_column("subset")[self.rows]
        self.stages: Ints = dataset.read_column("stage")[self.rows].astype(np.int64)
        """The curriculum stage. `ranks` orders the faces within it."""
        self.ranks: Ints = dataset.read_column("rank")[self.rows]

        dataset_labels = dataset.read_column("label")[self.rows]
        is_labeled = (self.subsets != Subset.UNLABELED) & (dataset_labels != UNLABELED_LABEL)
        self.person_labels: Ints = np.unique(dataset_labels[is_labeled]).astype(np.int64)
        """The dataset's label for each class index."""
        self.labels: Ints = np.where(is_labeled, np.searchsorted(self.person_labels, dataset_labels), UNLABELED_LABEL)
        """The face's class index, or UNLABELED_LABEL."""

        masked_copy_rows = np.full(len(dataset), NO_COPY)
        masked_copy_rows[original_rows[is_copy]] = all_rows[is_copy]
        self.masked_copy_rows: Ints = masked_copy_rows[self.rows]
        """The row of the face's stored masked copy, or NO_COPY."""
        mask_fraction = 1 - row_weights[self.rows] / self.weights if settings.masks is None else settings.masks
        is_unmasked = dataset.read_column("mask")[self.rows] == MaskKind.NONE
        self.mask_probabilities = np.where(is_unmasked, mask_fraction, 0)
        """The probability that the face is sampled with a synthetic mask."""

    def __len__(self) -> int:
        return len(self.rows)

    def select_subsets(self, *subsets: Subset) -> Ints:
        """Return the indices of the faces in `subsets`, in ascending order."""
        return np.flatnonzero(np.isin(self.subsets, subsets))


def _subsample_rows(rows: Ints, labels: Ints, max_count: int | None, seed: int) -> Ints:
    """Return at most `max_count` random `rows`, selected in chunks by label so that people keep several faces."""
    if max_count is None or len(rows) <= max_count:
        return rows
    rng = np.random.default_rng(seed)
    person_order = np.lexsort((rng.random(len(rows)), labels))
    chunk_indices = np.arange(len(rows)) // _SUBSAMPLE_CHUNK_SIZE
    chunk_keys = rng.random(len(rows) // _SUBSAMPLE_CHUNK_SIZE + 1)[chunk_indices]
    return np.sort(rows[person_order[np.argsort(chunk_keys, kind="stable")[:max_count]]])
