from datetime import timedelta

from sqlalchemy import update

from crawler.collect import collect_sources
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.provenance import DroppedPhoto
from curation.enums import ReviewAction
from curation.erasure import retention
from curation.provenance.integrity import verify_project
from tests.support import projects
from tests.support.erasure_project import (
    DEFAULT_SETTINGS,
    erase_subject,
    find_photo_traces,
    read_all_project_bytes,
    record_decision,
)


def test_expire_dropped_photos_deletes_only_photos_dropped_for_whole_period(template, populated_project):
    old_rows = projects.get_rows_by_path(populated_project)
    expired_row, recent_row, restored_row, shared_row = (
        old_rows[f"{template.other_name}/{name}.jpg"] for name in (0, 1, 2, "both")
    )
    traces = find_photo_traces(populated_project, {f"{template.other_name}/0.jpg"})
    for row in (expired_row, restored_row, shared_row):
        record_decision(populated_project, row["id"], ReviewAction.DROP)
    assert retention.expire_dropped_photos(populated_project, 30) == 0
    with populated_project.catalog.write() as connection:
        connection.execute(update(DroppedPhoto).values(since=get_utc_now() - timedelta(days=31)))
    record_decision(populated_project, recent_row["id"], ReviewAction.DROP)
    record_decision(populated_project, restored_row["id"], ReviewAction.UNDO)
    retention.expire_dropped_photos(populated_project, 30)
    collect_sources(populated_project, DEFAULT_SETTINGS.collect)
    assert projects.run_curation(populated_project)[f"{template.other_name}/0.jpg"]["reason"] == "expired"
    stored_hashes = set(populated_project.store.iter_digests())
    assert expired_row["sha256"] not in stored_hashes
    assert {row["sha256"] for row in (recent_row, restored_row, shared_row)} <= stored_hashes
    assert not verify_project(populated_project).problems
    erase_subject(populated_project, expired_row["origin"])
    assert not [trace for trace in traces if trace in read_all_project_bytes(populated_project)]
