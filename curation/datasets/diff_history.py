"""Reads the catalog's history between two freezes, from which `diff` derives the cause of each change."""

from sqlalchemy import Connection, Select, func, or_, select

from curation.catalog.tables.collection import Photo, Sighting
from curation.catalog.tables.people import CurriculumPin
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.datasets.diff import ChangeHistory, DatasetDiff, diff_datasets
from curation.datasets.format import PHOTO_PREFIX_LENGTH, FrozenDataset
from curation.project import Project


def diff_project_datasets(project: Project, first_name: str, second_name: str) -> DatasetDiff:
    """Compare two datasets of `project`, with the cause of each change."""
    first_dataset = FrozenDataset(project.get_dataset_directory(first_name))
    second_dataset = FrozenDataset(project.get_dataset_directory(second_name))
    with project.catalog.read() as connection:
        history = _read_history(connection, first_dataset, second_dataset)
    return diff_datasets(first_dataset, second_dataset, history)


def _read_history(connection: Connection, first_dataset: FrozenDataset, second_dataset: FrozenDataset) -> ChangeHistory:
    start, end = sorted((first_dataset.frozen_at, second_dataset.frozen_at))

    def read_prefixes(query: Select[str]) -> set[str]:
        return {sha256[:PHOTO_PREFIX_LENGTH] for sha256 in connection.scalars(query)}

    listed_photos = select(Photo.sha256).join(Sighting).where(~Sighting.gone).group_by(Photo.sha256)
    pin_applies = (CurriculumPin.person_id == Verdict.person_id) & or_(
        CurriculumPin.sha256 == "", CurriculumPin.sha256 == Photo.sha256
    )
    return ChangeHistory(
        decided_photos=read_prefixes(select(Decision.sha256).where(Decision.at.between(start, end))),
        continuous_photos=read_prefixes(listed_photos.having(func.min(Sighting.fetched_at) <= start)),
        pinned_photos=read_prefixes(select(Photo.sha256).join(Verdict).join(CurriculumPin, pin_applies)),
    )
