"""Reads a plan's inputs from a project, and records the choices that later plans repeat."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial

from sqlalchemy import Connection, delete, insert, select

from curation.catalog import curriculum
from curation.catalog.faces import load_embedding_matrix
from curation.catalog.groups import load_known_groups
from curation.catalog.person_decisions import read_person_decisions
from curation.catalog.tables.collection import Person
from curation.catalog.tables.people import Lookalike, LookalikeKind
from curation.catalog.tables.splits import PersonSplit, PooledPhoto, SampleCutoff
from curation.catalog.tables.verdicts import Verdict
from curation.config.settings import FreezeSettings, GroupSettings
from curation.datasets.candidates import NO_PERSON_ID, FaceEntries, has_clean_source, read_face_entries
from curation.datasets.inherited_splits import match_splits_by_face, match_splits_by_name, open_datasets_with_same_split
from curation.datasets.plan import DatasetPlan, PlanInputs, build_plan
from curation.datasets.quality_filters import get_quality_limits
from curation.datasets.sampling import SamplingCutoff
from curation.datasets.source_splits import SourceSplits, read_source_splits
from curation.datasets.splits import SplitAssignment, SplitHistory, compute_person_rank
from curation.enums import PhotoState
from curation.project import Project


def plan_dataset(
    project: Project, connection: Connection, model: str, settings: FreezeSettings, group_settings: GroupSettings
) -> DatasetPlan:
    """Return the plan that `freeze` would write now. This changes nothing, so previews call it too."""
    entries, person_names = read_face_entries(connection, not settings.check_labels, get_quality_limits(settings))
    source_splits = read_source_splits(connection) if settings.source_splits else SourceSplits()
    split_history = _read_split_history(project, connection, entries, person_names, settings)
    inputs = PlanInputs(
        entries=entries,
        names=person_names,
        group_by_person=load_known_groups(connection, group_settings),
        split_history=_apply_source_splits(split_history, source_splits, person_names, settings.seed),
        previous_cutoffs=_read_cutoffs(connection, settings),
        has_clean_source=has_clean_source(connection),
        pins=curriculum.read_pins(connection),
        stage_order=curriculum.read_stage_order(connection, settings.stages),
        load_embeddings=partial(load_embedding_matrix, connection, _select_curated_model(connection, model)),
        evaluation_tag_ids=source_splits.excluded_tag_ids,
    )
    return build_plan(inputs, settings, group_settings)


def record_plan(project: Project, plan: DatasetPlan, settings: FreezeSettings) -> None:
    """Store the splits, cutoffs and pooled photos of `plan`. The caller holds the project's `freeze` lock."""
    with project.catalog.write() as connection:
        person_ids = set(connection.scalars(select(Person.id)))  # a person may have been deleted since planning

        def replace_rows(
            table: type[PersonSplit | SampleCutoff],
            settings_key: str,
            records: Mapping[int, SplitAssignment | SamplingCutoff],
        ) -> None:
            connection.execute(delete(table).where(table.settings_key == settings_key))
            rows = [
                {"person_id": person_id, "settings_key": settings_key, **asdict(record)}
                for person_id, record in records.items()
                if person_id in person_ids
            ]
            if rows:
                connection.execute(insert(table), rows)

        replace_rows(PersonSplit, _format_split_key(settings), plan.splits)
        if settings.balance == "sample":
            replace_rows(SampleCutoff, _compute_sampling_key(settings), plan.cutoffs)
        _record_pooled_photos(connection, plan.entries, person_ids)


def _select_curated_model(connection: Connection, model: str) -> str:
    """Return `model`, or else the model of the stored verdicts: a new embedder has no embeddings until `curate`."""
    query = select(Verdict.model).where(Verdict.state == PhotoState.KEPT).limit(1)
    return connection.scalar(query.where(Verdict.model == model)) or connection.scalar(query) or model


def _record_pooled_photos(connection: Connection, entries: FaceEntries, person_ids: set[int]) -> None:
    """Record the owners of named people's photos in the unlabeled pool, for erasure. Rows of earlier freezes stay."""
    pooled_entries = entries[(entries.person == NO_PERSON_ID) & (entries.verdict_person != NO_PERSON_ID)]
    keys = {(person_id, digest.hex()) for person_id, digest in pooled_entries[["verdict_person", "photo"]].tolist()}
    keys.difference_update(connection.execute(select(PooledPhoto.person_id, PooledPhoto.sha256)))
    rows = [{"person_id": person_id, "sha256": sha256} for person_id, sha256 in sorted(keys) if person_id in person_ids]
    if rows:
        connection.execute(insert(PooledPhoto), rows)


def _read_split_history(
    project: Project,
    connection: Connection,
    entries: FaceEntries,
    person_names: Mapping[int, str],
    settings: FreezeSettings,
) -> SplitHistory:
    rows = connection.execute(select(PersonSplit.__table__).filter_by(settings_key=_format_split_key(settings)))
    assignments = {row.person_id: SplitAssignment(row.is_holdout, row.rank) for row in rows}
    new_ids = set(entries.verdict_person.tolist()) - assignments.keys() - {NO_PERSON_ID}
    datasets = open_datasets_with_same_split(project.list_dataset_directories(), settings) if new_ids else []
    inherited_splits: dict[int, bool] = {}
    # Once splits are recorded, a name adds nothing: only faces can have moved to a new person.
    for dataset in datasets[:1] if assignments else datasets:
        if not assignments:
            inherited_splits = match_splits_by_name(dataset, person_names) | inherited_splits
        inherited_splits |= match_splits_by_face(dataset, entries, new_ids - inherited_splits.keys())
    for person_id, is_holdout in inherited_splits.items():
        rank = compute_person_rank(settings.seed, person_names[person_id])
        assignments[person_id] = SplitAssignment(is_holdout, rank)

    person_decisions = read_person_decisions(connection)
    suggestions = connection.execute(
        select(Lookalike.person_id, Lookalike.other_id).filter_by(kind=LookalikeKind.MERGE)
    )
    return SplitHistory(
        assignments,
        merge_targets={
            person_id: person_decisions.resolve_id(person_id) for person_id in person_decisions.merge_targets
        },
        suggested_merges=[(person_id, other_id) for person_id, other_id in suggestions if other_id is not None],
    )


def _apply_source_splits(
    history: SplitHistory, source_splits: SourceSplits, person_names: Mapping[int, str], seed: int
) -> SplitHistory:
    """Return `history` with the sources' assignments. A source can move a person into the holdout, never out."""
    merged_ids = {
        person_id for person_id, target_id in history.merge_targets.items() if target_id in source_splits.holdout_ids
    }
    holdout_ids = source_splits.holdout_ids | merged_ids
    assignments = dict(history.assignments)
    for person_id in holdout_ids | source_splits.training_ids:
        assignment = assignments.get(person_id)
        assignment = assignment or SplitAssignment(False, compute_person_rank(seed, person_names[person_id]))
        assignments[person_id] = replace(assignment, is_holdout=True) if person_id in holdout_ids else assignment
    return replace(history, assignments=assignments)


def _read_cutoffs(connection: Connection, settings: FreezeSettings) -> dict[int, SamplingCutoff]:
    rows = connection.execute(select(SampleCutoff.__table__).filter_by(settings_key=_compute_sampling_key(settings)))
    return {
        row.person_id: SamplingCutoff(row.group, row.face_count, row.total_face_count, row.max_rank) for row in rows
    }


def _format_split_key(settings: FreezeSettings) -> str:
    suffix = "" if settings.source_splits else " source_splits=false"
    return f"seed={settings.seed} holdout={float(settings.holdout)}{suffix}"


def _compute_sampling_key(settings: FreezeSettings) -> str:
    shares = sorted((group, float(share)) for group, share in settings.shares.items())
    values: list[object] = [_format_split_key(settings), shares, sorted(settings.licenses)]
    values += get_quality_limits(settings).items()
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
