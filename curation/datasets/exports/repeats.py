"""Turns balance weights into repeated samples, since the loaders of the export formats read no weights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from curation.datasets.format import FrozenDataset, ManifestRow, Split, Subset

REPEAT_COLUMNS = ("key", "original", "split", "subset", "weight")
"""The manifest columns that `repeat_weighted_rows` reads."""


def read_balance_weights(dataset: FrozenDataset) -> set[float]:
    """Return the distinct positive weights of the labeled training samples."""
    return {row["weight"] for row in dataset.iter_rows(("split", "subset", "weight")) if _is_balanced(row)} - {0}


def repeat_weighted_rows(rows: Iterable[ManifestRow], min_weight: float) -> Iterator[tuple[ManifestRow, int]]:
    """Yield each labeled training face `weight / min_weight` times, with a weight of 1, and every other row once.

    Each comes with the number of rows since its first occurrence, which is 0 unless it is a repeat.
    A masked copy follows each repeat of its original. The fraction of a repeat carries over to the next face of the
    same weight, so each group's total is exact to within one face.
    """
    remainders = defaultdict[float, float](float)
    for _, row_group in groupby(rows, lambda row: row["original"] or row["key"]):
        face_rows = list(row_group)
        if not _is_balanced(face_rows[0]):
            yield from ((row, 0) for row in face_rows)
            continue
        weight = face_rows[0]["weight"]
        exact_count = remainders[weight] + weight / min_weight
        repeat_count = max(1, round(exact_count))
        remainders[weight] = exact_count - repeat_count
        for row in face_rows:
            row["weight"] = 1.0
        for repeat_index in range(repeat_count):
            yield from ((row, repeat_index * len(face_rows)) for row in face_rows)


def _is_balanced(row: ManifestRow) -> bool:
    return row["split"] == Split.TRAIN and row["subset"] in (Subset.CLEAN, Subset.WEB)
