"""Verification pairs of the held-out people: ten folds, each of same-person and then different-person pairs."""

from pathlib import Path

import numpy as np

from curation.arrays import Ints
from curation.datasets.exports.contents import ExportContents

FOLD_COUNT = 10
MAX_PAIRS_PER_FOLD = 300
LAYOUT = "`pairs.txt`, if enough people are held out, lists verification pairs of `holdout/` in LFW's format."


def sample_pairs(contents: ExportContents) -> Ints:
    """Return distinct pairs of rows of `contents`, with the shape (FOLD_COUNT, 2, pair_count, 2).

    The second axis is same-person, then different-person. `pair_count` may be 0.
    """
    rows = contents.rows_by_split.get("holdout", np.zeros(0, np.int64))
    rows = rows[contents.is_original[rows]]
    labels = contents.labels[rows]
    positions = np.arange(len(rows))
    person_ends = np.searchsorted(labels, labels, "right")
    # Each face's partners, as (start, count): its person's later faces, and then all faces of later people.
    partner_ranges = [(positions + 1, person_ends - positions - 1), (person_ends, len(rows) - person_ends)]
    available_count = min(int(partner_counts.sum()) for _, partner_counts in partner_ranges)
    pair_count = min(MAX_PAIRS_PER_FOLD, available_count // FOLD_COUNT)
    rng = np.random.default_rng(0)
    sampled_pairs = []
    for starts, partner_counts in partner_ranges:
        pair_indices = rng.choice(int(partner_counts.sum()), FOLD_COUNT * pair_count, replace=False)
        cumulative_counts = np.cumsum(partner_counts)
        first = np.searchsorted(cumulative_counts, pair_indices, "right")
        second = starts[first] + pair_indices - (cumulative_counts - partner_counts)[first]
        sampled_pairs.append(np.stack([rows[first], rows[second]], axis=1).reshape(FOLD_COUNT, pair_count, 2))
    return np.stack(sampled_pairs, axis=1)


def write_pairs_file(directory: Path, contents: ExportContents, pairs: Ints) -> None:
    """Write the result of `sample_pairs` as LFW's `pairs.txt`, unless it is empty."""
    if not pairs.size:
        return
    lines = [f"{FOLD_COUNT}\t{pairs.shape[2]}"]
    labels = contents.labels[pairs.reshape(-1, 2)]
    numbers = pairs.reshape(-1, 2) - np.searchsorted(contents.labels, labels) + 1
    for first_label, second_label, first_number, second_number in np.hstack([labels, numbers]).tolist():
        second_name = "" if first_label == second_label else f"{contents.people[second_label].directory_name}\t"
        lines.append(f"{contents.people[first_label].directory_name}\t{first_number}\t{second_name}{second_number}")
    (directory / "pairs.txt").write_text("\n".join(lines) + "\n", "utf-8")
