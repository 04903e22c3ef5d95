"""Gathers the findings of a curated project, and adds those that concern its splits."""

from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import Connection, bindparam, exists, select, update

from curation.audit import leaks
from curation.audit.records import (
    DOUBTFUL_LABEL_REASONS,
    WRONG_LABEL_REASONS,
    AuditFindings,
    PersonMatch,
)
from curation.catalog.annotations import iter_annotations
from curation.catalog.groups import load_known_groups
from curation.catalog.person_decisions import PersonDecisions
from curation.catalog.tables.collection import Sighting, Tag
from curation.catalog.tables.people import Lookalike, LookalikeKind
from curation.catalog.tables.verdicts import Verdict
from curation.config.settings import CurateSettings, GroupSettings
from curation.enums import PhotoState, Reason, SplitKind
from curation.faces.embedding import embedders
from curation.project import Project
from curation.steps.duplicates import load_duplicate_pairs
from curation.steps.executor import Executor
from curation.steps.load_embeddings import load_full_face_embeddings
from curation.steps.load_photos import load_tagged_photos
from curation.verdicts.duplicates import group_duplicates
from curation.verdicts.holdout_leakage import find_cross_set_matches
from curation.verdicts.records import FaceEmbeddings, TaggedPhoto, get_masked_flags, get_person_ids


def include_unlabeled_test_photos(connection: Connection) -> None:
    """Have `curate` check the evaluation splits' photos that name nobody as unlabeled ones, and not drop them."""
    has_label = exists().where(Tag.sighting_id == Sighting.id, Tag.person_id.is_not(None))
    is_evaluation_photo = Sighting.split_kind.in_((SplitKind.VALIDATION, SplitKind.TEST))
    connection.execute(update(Sighting).where(is_evaluation_photo, ~has_label).values(split_kind=SplitKind.UNLABELED))


def compute_findings(
    project: Project,
    settings: CurateSettings,
    group_settings: GroupSettings,
    executor: Executor,
    earlier_splits: Mapping[str, str],
) -> AuditFindings:
    """Return the findings of `project`, which `settings` have just curated. Its leaks are saved as verdicts.

    `earlier_splits` has, by origin, the split that the catalog lacks for a photo that was listed in several.
    """
    model_name = embedders.get_model_name(settings.embedder)
    with project.catalog.read() as connection:
        annotations = {annotation.tag_id: annotation for annotation in iter_annotations(connection)}
        photos = _load_curated_photos(connection, settings, model_name)
        copy_sets = group_duplicates(photos, load_duplicate_pairs(connection))
        aliases = _load_aliases(connection, photos)
        groups = load_known_groups(connection, group_settings)
        origins = connection.execute(select(Tag.id, Sighting.origin).join(Sighting))
        earlier_splits_by_tag = {
            tag_id: earlier_splits[origin] for tag_id, origin in origins if origin in earlier_splits
        }
    embeddings = load_full_face_embeddings(project, settings, model_name, photos, executor)
    suggested_photos = _suggest_labels(photos, embeddings)
    split_leaks = leaks.remove_leaks(photos, annotations, copy_sets, embeddings, earlier_splits_by_tag)
    changed_photos = [photo for members in split_leaks.copy_sets for photo in members]
    changed_photos += [photo for photo in photos if photo.reason is Reason.TEST_OVERLAP]
    if changed_photos:
        with project.catalog.write() as connection:
            _update_verdicts(connection, changed_photos)
    return AuditFindings(annotations, photos, copy_sets, aliases, split_leaks, suggested_photos, groups)


def _load_curated_photos(connection: Connection, settings: CurateSettings, model_name: str) -> list[TaggedPhoto]:
    """Return the records of the tags that have a verdict, each with its selected face as the only candidate."""
    all_photos = load_tagged_photos(connection, settings.min_face, model_name, PersonDecisions())
    photos_by_tag = {photo.tag_id: photo for photo in all_photos}
    photos = []
    for verdict in connection.execute(select(Verdict.__table__).order_by(Verdict.tag_id)):
        if photo := photos_by_tag.get(verdict.tag_id):
            photo.candidates = [face for face in photo.candidates if face.id == verdict.face_id]
            photo.face = next(iter(photo.candidates), None)
            photo.set_verdict(verdict.state, verdict.reason)
            photo.other_tag_id = verdict.other_tag_id
            photo.score = verdict.score
            photo.match = verdict.match
            photos.append(photo)
    return photos


def _load_aliases(connection: Connection, photos: Sequence[TaggedPhoto]) -> list[PersonMatch]:
    photos_by_person = leaks.group_by_person(photos)
    query = select(Lookalike.person_id, Lookalike.other_id, Lookalike.score, Lookalike.certain)
    query = query.where(Lookalike.kind == LookalikeKind.MERGE).order_by(Lookalike.score.desc().nulls_last())
    return [
        PersonMatch(photos_by_person[other_id], photos_by_person[person_id], score, is_certain)
        for person_id, other_id, score, is_certain in connection.execute(query)
        if person_id in photos_by_person and other_id in photos_by_person
    ]


def _suggest_labels(photos: Sequence[TaggedPhoto], embeddings: FaceEmbeddings) -> dict[int, TaggedPhoto]:
    """Match each face with a wrong or doubtful label, on its own, against the people who have kept photos."""
    suspect_reasons = (*WRONG_LABEL_REASONS, *DOUBTFUL_LABEL_REASONS)
    suspects = [photo for photo in photos if photo.candidates and photo.reason in suspect_reasons]
    gallery = [photo for photo in photos if photo.candidates and photo.state is PhotoState.KEPT and photo.person_id]
    items = suspects + gallery
    unique_ids = np.array([-photo.tag_id for photo in suspects], np.int64)
    matches = find_cross_set_matches(
        embeddings.get_vectors(items),
        np.concatenate([unique_ids, get_person_ids(gallery)]),
        get_masked_flags(items),
        query_rows=range(len(suspects)),
        gallery_rows=range(len(suspects), len(items)),
        cohort_prior=embeddings.cohort_prior,
    )
    nearest_photos: dict[int, TaggedPhoto] = {}
    for match in matches:
        if match.is_certain:
            nearest_photos.setdefault(match.row, items[match.other_row])
    return {
        items[row].tag_id: photo for row, photo in nearest_photos.items() if photo.person_id != items[row].person_id
    }


def _update_verdicts(connection: Connection, photos: Sequence[TaggedPhoto]) -> None:
    rows = [
        {"tag": photo.tag_id, "state": photo.state, "reason": photo.reason, "other_tag_id": photo.other_tag_id}
        for photo in photos
    ]
    connection.execute(update(Verdict).where(Verdict.tag_id == bindparam("tag")), rows)
