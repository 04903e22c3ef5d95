"""Replaces each frozen dataset that contains erased data with a successor under the same name."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, Final, NamedTuple

from curation.catalog.tombstones import NAME, ORIGIN, PHOTO, Tombstones
from curation.datasets.format import (
    UNLABELED_LABEL,
    FrozenDataset,
    ManifestRow,
    MaskKind,
    Sample,
    Split,
    Subset,
    write_dataset,
)
from curation.datasets.info import DatasetInfo
from curation.files import atomic
from curation.runtime.progress import track_progress
from curation.text import names

_SUCCESSOR_PREFIX = ".next-"
_RETIRED_PREFIX = ".old-"
_TEXT_COLUMNS: Final = ("origin", "page", "author", "license")
_DISCARDED_INFO_KEYS = ("fingerprint", "hash", "samples")


@dataclass(frozen=True)
class DatasetImpact:
    removed_count: int
    redacted_count: int
    """Samples that remain, with the erased name redacted from their attribution."""
    affects_exports: bool
    """Whether any removed or redacted sample is in a subset that exports include."""


class _SampleImpact(NamedTuple):
    is_removed: bool
    """False for a sample that is only redacted."""
    is_exported: bool


def find_subject_photos(
    dataset: FrozenDataset, tombstones: Tombstones, hashes: Collection[str], name_keys: Collection[str]
) -> set[str]:
    """Return the hashes of the subject's photos according to `dataset`, including those no longer in the catalog.

    If another person shares one of `name_keys`, a label is the subject's if most of its photos are in `hashes`.
    An unnamed sample is matched by its directory's name, because release 0.1 recorded no `PooledPhoto` rows.
    """

    @lru_cache(maxsize=1)  # a person's rows are consecutive
    def match_name(name: str | None) -> tuple[bool, bool]:
        return tombstones.contains(NAME, name), names.to_name_key(name or "") in name_keys

    photo_hashes = set[str | None]()
    hashes_by_label = defaultdict[int, set[str | None]](set)
    for row in dataset.iter_rows(("label", "name", "photo", *_TEXT_COLUMNS)):
        has_erased_name, is_namesake = match_name(row["name"])
        if has_erased_name or _has_erased_origin(row, tombstones):
            photo_hashes.add(row["photo"])
        elif is_namesake:
            hashes_by_label[row["label"]].add(row["photo"])
    for label_hashes in hashes_by_label.values():
        if 2 * len(label_hashes.intersection(hashes)) > len(label_hashes):
            photo_hashes |= label_hashes
    return set(filter(None, photo_hashes))


def _has_erased_origin(row: ManifestRow, tombstones: Tombstones) -> bool:
    return (
        (row["name"] is None and tombstones.contains(NAME, PurePath(row["origin"] or "").parent.name))
        or tombstones.contains(ORIGIN, row["origin"])
        or tombstones.blocks_credit(row["origin"], row["page"], row["author"])
    )


def compute_dataset_impact(
    dataset: FrozenDataset, tombstones: Tombstones, withheld_hashes: Collection[str] = ()
) -> DatasetImpact | None:
    """Count the samples that `rewrite_dataset` would remove or redact. Return None if there are none."""
    counts = Counter(_iter_sample_impacts(dataset, tombstones, withheld_hashes))
    if not counts:
        return None
    removed_count = sum(count for impact, count in counts.items() if impact.is_removed)
    return DatasetImpact(removed_count, counts.total() - removed_count, any(impact.is_exported for impact in counts))


def _iter_sample_impacts(
    dataset: FrozenDataset, tombstones: Tombstones, withheld_hashes: Collection[str]
) -> Iterator[_SampleImpact]:
    for row in dataset.iter_rows(("name", "photo", "subset", *_TEXT_COLUMNS)):
        is_removed = _is_removed(row["photo"], row["name"], tombstones, withheld_hashes)
        if is_removed or any(_redact_text(row[column], tombstones) != row[column] for column in _TEXT_COLUMNS):
            yield _SampleImpact(is_removed, row["subset"] != Subset.DOUBTFUL)


def _redact_text(text: str | None, tombstones: Tombstones) -> str | None:
    return text and tombstones.redact(text, include_single_words=False)


def rewrite_dataset(directory: Path, tombstones: Tombstones, withheld_hashes: Collection[str]) -> None:
    """Replace the dataset with one that has neither erased data nor the photos in `withheld_hashes`, if it has any.

    The caller must hold the project's `freeze` lock, and call `install_successors` after an interruption.
    """
    dataset = FrozenDataset(directory)
    if next(_iter_sample_impacts(dataset, tombstones, withheld_hashes), None) is None:
        return
    summary = {key: value for key, value in dataset.info.items() if key not in _DISCARDED_INFO_KEYS}
    summary["retired"] = dataset.hashes
    samples = _update_summary(_iter_remaining_samples(dataset, tombstones, withheld_hashes), dataset.info, summary)
    successor_directory = directory.with_name(_SUCCESSOR_PREFIX + directory.name)
    write_dataset(successor_directory, samples, summary, dataset.read_texture(), dataset.embedder_path)
    install_successors(directory.parent)


def install_successors(datasets_directory: Path) -> None:
    """Rename each complete successor to its dataset's name, and delete replaced datasets and partial files."""
    atomic.remove_partial_files(datasets_directory)
    for successor in list(datasets_directory.glob(f"{_SUCCESSOR_PREFIX}*")):
        name = successor.name.removeprefix(_SUCCESSOR_PREFIX)
        if (datasets_directory / name).exists():
            (datasets_directory / name).rename(datasets_directory / (_RETIRED_PREFIX + name))
        successor.rename(datasets_directory / name)
    for retired_directory in list(datasets_directory.glob(f"{_RETIRED_PREFIX}*")):
        shutil.rmtree(retired_directory)


def _is_removed(photo: str | None, name: str | None, tombstones: Tombstones, withheld_hashes: Collection[str]) -> bool:
    return photo in withheld_hashes or tombstones.contains(PHOTO, photo) or tombstones.contains(NAME, name)


def _iter_remaining_samples(
    dataset: FrozenDataset, tombstones: Tombstones, withheld_hashes: Collection[str]
) -> Iterator[Sample]:
    """Yield the remaining samples, redacted. Labels are renumbered in order, so the training split stays first."""
    new_labels: dict[int, int] = {}
    with track_progress(f"Rewriting {dataset.directory.name}", len(dataset), "samples") as advance:
        for sample in dataset:
            advance(1)
            if _is_removed(sample.photo, sample.name, tombstones, withheld_hashes):
                continue
            label = sample.label
            if label != UNLABELED_LABEL:
                label = new_labels.setdefault(label, len(new_labels))
            texts: dict[str, Any] = {name: _redact_text(getattr(sample, name), tombstones) for name in _TEXT_COLUMNS}
            yield replace(sample, label=label, **texts)


def _update_summary(samples: Iterable[Sample], old_info: DatasetInfo, summary: dict[str, object]) -> Iterator[Sample]:
    """Yield `samples`, and after the last one store their counts in `summary`."""
    mask_counts = Counter[str]()
    face_counts = Counter[tuple[Split, Subset, int, str | None]]()
    for sample in samples:
        mask_counts[sample.mask] += 1
        if sample.original is None:
            face_counts[sample.split, sample.subset, sample.label, sample.group] += 1
        yield sample

    subset_counts = Counter[str]()
    photo_counts = Counter[str | None]()
    holdout_counts = Counter[int]()
    group_by_label: dict[int, str | None] = {}
    for (split, subset, label, group), count in face_counts.items():
        if split is Split.HOLDOUT:
            holdout_counts[label] += count
            continue
        subset_counts[subset] += count
        if subset in (Subset.CLEAN, Subset.WEB):
            photo_counts[group] += count
        group_by_label[label] = group
    group_by_label.pop(UNLABELED_LABEL, None)
    person_counts = Counter(group_by_label.values())
    summary.update(
        people=len(group_by_label),
        subsets=subset_counts,
        holdout={"people": len(holdout_counts), "photos": holdout_counts.total()},
        unknown_group=person_counts[None],
        groups={
            group: old_report | {"people": person_counts[group], "photos": photo_counts[group]}
            for group, old_report in old_info.get("groups", {}).items()
        },
        masks=dict(
            old_info.get("masks", {}), real=mask_counts[MaskKind.REAL], synthetic=mask_counts[MaskKind.SYNTHETIC]
        ),
    )
