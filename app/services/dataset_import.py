"""Brings a frozen dataset from another directory into the project, where workers and erasures reach it."""

import os
import re
import shutil
from pathlib import Path

from curation.catalog.tombstones import Tombstones
from curation.datasets.format import FrozenDataset
from curation.erasure.datasets import compute_dataset_impact
from curation.errors import FacemillError
from curation.files import atomic
from curation.layout import DATASET_INFO_FILE
from curation.project import Project
from curation.runtime.progress import print_notice

_MAX_STEM_LENGTH = 60
_HASH_SUFFIX_LENGTH = 8


def resolve_dataset_name(project: Project, reference: str) -> str:
    """Return the name of the project's dataset for `reference`, which is a name or the path of a dataset.

    A dataset at a path is copied into the project, unless the project has it or a successor that an erasure wrote.
    """
    path = Path(os.path.expanduser(reference))  # noqa: PTH111  (pathlib's raises for an unknown user)
    is_bare_name = path.name == reference
    if is_bare_name and not (path / DATASET_INFO_FILE).is_file():
        return reference
    with project.lock("freeze"):
        directories = project.list_dataset_directories()
        if is_bare_name and any(directory.name == reference for directory in directories):
            return reference
        dataset = FrozenDataset(path.resolve())
        # The same name comes first, since several datasets may have one hash.
        for directory in sorted(directories, key=lambda directory: directory.name != dataset.directory.name):
            if _has_hash(directory, dataset.hash):
                return directory.name
        _check_no_erased_samples(project, dataset)
        return _copy_dataset(project, dataset)


def _has_hash(directory: Path, dataset_hash: str) -> bool:
    try:
        return dataset_hash in FrozenDataset(directory).hashes
    except FacemillError:  # another dataset's damage does not matter here
        return False


def _check_no_erased_samples(project: Project, dataset: FrozenDataset) -> None:
    with project.catalog.read() as connection:
        tombstones = Tombstones.load(connection)
    if tombstones and compute_dataset_impact(dataset, tombstones):
        raise FacemillError(
            f"{dataset.directory} has data that was erased from this project. Add it with `facemill add`, which "
            "leaves that out, and freeze a new dataset."
        )


def _copy_dataset(project: Project, dataset: FrozenDataset) -> str:
    """Copy `dataset` under its directory's name, with part of its hash if that is taken, and return the name."""
    name = re.sub(r"[^\w.-]+", "-", dataset.directory.name).lstrip(".-")[:_MAX_STEM_LENGTH] or "dataset"
    if project.get_dataset_directory(name).exists():
        name = f"{name}-{dataset.hash[:_HASH_SUFFIX_LENGTH]}"
    directory = project.get_dataset_directory(name)
    print_notice(f"Copying {dataset.directory} into the project as the dataset {name}.")
    try:
        with atomic.open_staging_path(directory) as staging_directory:
            staging_directory.mkdir()
            for file_path in filter(Path.is_file, dataset.directory.iterdir()):
                shutil.copyfile(file_path, staging_directory / file_path.name)
            _check_complete(FrozenDataset(staging_directory), dataset.directory)
    except OSError as error:
        raise FacemillError(f"{dataset.directory} cannot be copied to {directory}: {error.strerror}.") from error
    if project.cluster:
        project.cluster.catalog.check_locks()
        project.cluster.datasets.push(name)
    return name


def _check_complete(copy: FrozenDataset, source_directory: Path) -> None:
    """Read each shard's last sample, so that an interrupted transfer does not become the project's dataset."""
    try:
        last_rows = {row["shard"]: row for row in copy.iter_rows(("shard", "offset", "length"))}
        for row in last_rows.values():
            copy.read_shard_range(row["shard"], row["offset"], row["length"])
    except FacemillError as error:
        raise FacemillError(str(error).replace(str(copy.directory), str(source_directory))) from None
