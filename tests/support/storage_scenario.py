"""Operations and marks that the tests in `tests/curation/maintenance` share."""

import hashlib
import shutil
from datetime import timedelta

import pytest
from sqlalchemy import delete, insert, select, update

from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import Photo, Sighting, Source, Tag
from curation.catalog.tables.provenance import DroppedPhoto
from curation.catalog.tables.storage import StoreState
from curation.catalog.tables.verdicts import Verdict
from curation.enums import PhotoState, Reason
from curation.erasure import service
from tests.support import http_server, projects

embedded_only = pytest.mark.parametrize("project", ["embedded"], indirect=True)
cluster_only = pytest.mark.parametrize("project", ["cluster"], indirect=True)


def hash_photo(name):
    return hashlib.sha256(http_server.make_photo_bytes(name)).hexdigest()


def forget_person(project, name):
    return service.execute_erasure(project, service.preview_erasure(project, name, service.SubjectKind.PERSON, None))


def make_catalog_stale(project, tmp_path):
    """Collect a photo of Cy, delete its original, and roll the catalog back. Return the photo's hash."""
    with project.catalog.read() as connection:
        generation = connection.scalar(select(StoreState.generation))
    projects.add_and_collect(project, http_server.write_file_tree(tmp_path / "later", {"Cy/1.jpg": None}))
    shutil.rmtree(tmp_path / "later")
    with project.catalog.write() as connection:
        connection.execute(delete(Source).where(Source.location.endswith("later")))
        connection.execute(delete(Photo).where(Photo.sha256 == hash_photo("Cy/1.jpg")))
        connection.execute(update(StoreState).values(generation=generation))
    return hash_photo("Cy/1.jpg")


def insert_expired_drops(project):
    with project.catalog.write() as connection:
        for tag_id, photo_id in connection.execute(select(Tag.id, Sighting.photo_id).join(Sighting)).all():
            verdict = {"state": PhotoState.DROPPED, "reason": Reason.NO_FACE}
            automatic_verdict = {"auto_state": PhotoState.DROPPED, "auto_reason": Reason.NO_FACE}
            values = {"tag_id": tag_id, "photo_id": photo_id, "model": "dlib", "settled": False}
            connection.execute(insert(Verdict).values(**values, **verdict, **automatic_verdict))
            connection.execute(insert(DroppedPhoto).values(photo_id=photo_id, since=get_utc_now() - timedelta(days=99)))
