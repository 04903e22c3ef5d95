"""Derives people's splits, and the faces that must not train, from the splits that sources give their photos."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import cast

from sqlalchemy import Connection, select

from curation.catalog.tables.collection import Sighting, Source, Tag
from curation.catalog.tables.verdicts import Verdict
from curation.enums import Reason, SourceRole, SplitKind

_EVALUATION_KINDS = (SplitKind.VALIDATION, SplitKind.TEST)
_FROZEN_SOURCE_KINDS = ("export", "dataset")
"""The sources whose splits an earlier freeze assigned."""
_SEPARATE_PARTS = 0
"""Stands for all sources that have only one side of a split, as when `train/` and `val/` are added separately."""


@dataclass(frozen=True)
class SourceSplits:
    holdout_ids: set[int] = field(default_factory=set)
    """People whom a dataset has only in its validation or test splits."""
    training_ids: set[int] = field(default_factory=set)
    """The training people of datasets that have their own held-out people. None of them fills the holdout."""
    excluded_tag_ids: set[int] = field(default_factory=set)
    """The validation and test faces of everyone else, and the copies that were kept in their place."""


@dataclass
class _DatasetPeople:
    training_ids: set[int] = field(default_factory=set)
    evaluation_ids: set[int] = field(default_factory=set)


def read_source_splits(connection: Connection) -> SourceSplits:
    """Return what the curated photos' splits imply. People are counted after reassignments and merges."""
    frozen_source_ids = set(connection.scalars(select(Source.id).where(Source.kind.in_(_FROZEN_SOURCE_KINDS))))
    splits = SourceSplits()
    for source_id, people in _read_people_by_dataset(connection, frozen_source_ids).items():
        has_frozen_splits = source_id in frozen_source_ids
        holdout_ids = people.evaluation_ids if has_frozen_splits else people.evaluation_ids - people.training_ids
        splits.holdout_ids.update(holdout_ids)
        if holdout_ids or has_frozen_splits:
            splits.training_ids.update(people.training_ids)
    splits.training_ids.difference_update(splits.holdout_ids)

    columns = Verdict.tag_id, Verdict.person_id, Verdict.reason, Verdict.other_tag_id
    query = select(*columns).join(Tag, Tag.id == Verdict.tag_id).join(Sighting).join(Source)
    query = query.where(Sighting.split_kind.in_(_EVALUATION_KINDS), ~Sighting.gone, Source.role != SourceRole.TEST)
    for tag_id, person_id, reason, best_copy_id in connection.execute(query):
        if person_id not in splits.holdout_ids:
            splits.excluded_tag_ids.add(best_copy_id if best_copy_id and reason is Reason.DUPLICATE else tag_id)
    return splits


def _read_people_by_dataset(connection: Connection, frozen_source_ids: set[int]) -> dict[int, _DatasetPeople]:
    """Return the people on each side of the split, by source id or `_SEPARATE_PARTS`."""
    query = (
        select(Sighting.source_id, Sighting.split_kind, Verdict.person_id)
        .select_from(Verdict)
        .join(Tag, Tag.id == Verdict.tag_id)
        .join(Sighting)
        .join(Source)
        .where(Sighting.split_kind.in_((SplitKind.TRAIN, *_EVALUATION_KINDS)), Verdict.person_id.is_not(None))
        .where(~Sighting.gone, Source.role != SourceRole.TEST)
        .distinct()
    )
    people_by_source: dict[int, _DatasetPeople] = defaultdict(_DatasetPeople)
    for source_id, split_kind, person_id in connection.execute(query):
        people = people_by_source[source_id]
        person_ids = people.training_ids if split_kind is SplitKind.TRAIN else people.evaluation_ids
        person_ids.add(cast(int, person_id))
    people_by_dataset: dict[int, _DatasetPeople] = defaultdict(_DatasetPeople)
    for source_id, people in people_by_source.items():
        is_complete_dataset = source_id in frozen_source_ids or (people.training_ids and people.evaluation_ids)
        dataset_people = people_by_dataset[source_id if is_complete_dataset else _SEPARATE_PARTS]
        dataset_people.training_ids |= people.training_ids
        dataset_people.evaluation_ids |= people.evaluation_ids
    return people_by_dataset
