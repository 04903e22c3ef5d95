"""Finds the splits of people without a recorded one in the project's frozen datasets.

That covers a project whose datasets predate recorded splits, and faces that have moved to a new person since the
latest freeze, by a reassignment or a renamed directory.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from curation.config.settings import FreezeSettings
from curation.datasets.candidates import FaceEntries
from curation.datasets.format import FrozenDataset, Split, format_sample_key, get_face_key
from curation.errors import FacemillError
from curation.layout import DATASET_INFO_FILE
from curation.runtime.progress import print_notice
from curation.text import names


def open_datasets_with_same_split(directories: Iterable[Path], settings: FreezeSettings) -> list[FrozenDataset]:
    """Return the datasets that were frozen with the split settings of `settings`, the newest first."""
    datasets = []
    for directory in directories:
        try:
            dataset = FrozenDataset(directory)
        except FacemillError as error:
            print_notice(f"Ignoring the splits of the dataset {directory.name}: {error}")
            continue
        frozen_settings = dataset.info.get("settings", {}).get("freeze", {})
        split_values = [frozen_settings.get("seed"), frozen_settings.get("holdout")]
        split_values.append(frozen_settings.get("source_splits", True))
        if split_values == [settings.seed, settings.holdout, settings.source_splits]:
            datasets.append(dataset)
    # `created` has whole seconds in format 1, so the modification time breaks ties.
    datasets.sort(key=lambda dataset: (dataset.frozen_at, (dataset.directory / DATASET_INFO_FILE).stat().st_mtime_ns))
    return datasets[::-1]


def match_splits_by_name(dataset: FrozenDataset, person_names: Mapping[int, str]) -> dict[int, bool]:
    """Return `is_holdout` by person id, for each name that one person has and that is in one split of `dataset`."""
    splits_by_key = defaultdict(set)
    for name, split in {(row["name"], row["split"]) for row in dataset.iter_rows(("name", "split"))}:
        if name:
            splits_by_key[names.to_name_key(name)].add(split)
    person_ids_by_key = defaultdict(list)
    for person_id, name in person_names.items():
        person_ids_by_key[names.to_name_key(name)].append(person_id)
    return {
        person_ids[0]: Split.HOLDOUT in splits_by_key[key]
        for key, person_ids in person_ids_by_key.items()
        if len(person_ids) == 1 and len(splits_by_key[key]) == 1
    }


def match_splits_by_face(dataset: FrozenDataset, entries: FaceEntries, person_ids: Collection[int]) -> dict[int, bool]:
    """Return `is_holdout` for those of `person_ids` with a face in `dataset`: true if none of them was in training."""
    faces = entries[np.isin(entries.verdict_person, list(person_ids))][["photo", "center_x", "verdict_person"]]
    person_ids_by_face = defaultdict(list)
    for photo, center_x, person_id in faces.tolist():
        person_ids_by_face[get_face_key(format_sample_key(photo.hex(), 0, center_x))].append(person_id)
    is_holdout: dict[int, bool] = {}
    if person_ids_by_face:
        for row in dataset.iter_rows(("key", "split")):
            for person_id in person_ids_by_face.get(get_face_key(row["key"]), ()):
                is_holdout[person_id] = is_holdout.get(person_id, True) and row["split"] == Split.HOLDOUT
    return is_holdout
