"""Deletes photos that have been dropped for longer than `curate.retention_days`."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import (
    ColumnElement,
    Connection,
    DateTime,
    SQLColumnExpression,
    bindparam,
    delete,
    exists,
    insert,
    literal,
    select,
    update,
)

from curation.catalog.database import iter_chunks
from curation.catalog.funnel import select_tags
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import FetchStatus, Photo, Sighting, Tag
from curation.catalog.tables.provenance import DroppedPhoto
from curation.catalog.tables.verdicts import Verdict
from curation.enums import PhotoState, Reason
from curation.maintenance.deletion import StaleCatalogError, guard_photo_deletion
from curation.maintenance.orphan_recovery import select_recovered_photo_ids
from curation.project import Project
from curation.runtime.progress import print_notice


def expire_dropped_photos(project: Project, retention_days: int | None) -> int:
    """Delete the file, faces and embeddings of each photo whose tags have all been dropped for `retention_days`.

    Its sightings remain, so that it is not fetched again. The period starts at the first call that finds the photo
    dropped; `retention_days=None` resets all periods. Returns the number of deleted photos.
    """
    with project.lock("curate"), project.catalog.write() as connection:
        if retention_days is None:
            connection.execute(delete(DroppedPhoto))
            return 0
        _update_drop_times(connection)
        is_overdue = DroppedPhoto.since <= get_utc_now() - timedelta(days=retention_days)
        photo_ids = connection.scalars(select(DroppedPhoto.photo_id).where(is_overdue)).all()
    if not photo_ids:
        return 0
    try:
        with guard_photo_deletion(project):
            return sum(_delete_overdue_photos(project, batch, is_overdue) for batch in iter_chunks(photo_ids, 200))
    except StaleCatalogError as error:
        print_notice(f"curate.retention_days is not applied. {error}")
        return 0


def _delete_overdue_photos(project: Project, photo_ids: Sequence[int], is_overdue: ColumnElement[bool]) -> int:
    with project.catalog.write() as connection:
        # A reviewer may have kept one meanwhile. Files are deleted first, so that a crash leaves no orphan.
        query = select(Photo.id, Photo.sha256).join(DroppedPhoto).where(Photo.id.in_(photo_ids))
        digests = dict(connection.execute(query.where(is_overdue, _is_dropped(Photo.id))).all())
        for digest in digests.values():
            project.store.delete(digest)
        _delete_photo_rows(connection, list(digests))
    return len(digests)


def _is_dropped(photo_id: SQLColumnExpression[int]) -> ColumnElement[bool]:
    tags = select_tags(Tag.id).where(Sighting.photo_id == photo_id)
    is_dropped = tags.exists() & ~tags.where(Verdict.state.is_distinct_from(PhotoState.DROPPED)).exists()
    # A recovered photo is dropped only because its tags are lost, and it may be the only copy.
    return is_dropped & ~select_recovered_photo_ids().where(Sighting.photo_id == photo_id).exists()


def _update_drop_times(connection: Connection) -> None:
    connection.execute(delete(DroppedPhoto).where(~_is_dropped(DroppedPhoto.photo_id)))
    newly_dropped = select(Photo.id, literal(get_utc_now(), DateTime)).where(
        _is_dropped(Photo.id), ~exists().where(DroppedPhoto.photo_id == Photo.id)
    )
    connection.execute(insert(DroppedPhoto).from_select(["photo_id", "since"], newly_dropped))


def _delete_photo_rows(connection: Connection, photo_ids: list[int]) -> None:
    reasons = connection.execute(select_tags(Sighting.id, Verdict.reason).where(Sighting.photo_id.in_(photo_ids)))
    rows = [{"sighting": sighting_id, "new_detail": f"it was dropped as {reason}"} for sighting_id, reason in reasons]
    if rows:
        statement = (
            update(Sighting)
            .where(Sighting.id == bindparam("sighting"))
            .values(status=FetchStatus.FAILED, reason=Reason.EXPIRED, detail=bindparam("new_detail"), photo_id=None)
        )
        connection.execute(statement, rows)
    connection.execute(delete(Photo).where(Photo.id.in_(photo_ids)))
