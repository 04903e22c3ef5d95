"""Deleting photos requires a current catalog and the locks, and prunes the index."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from sqlalchemy import select

from crawler.registry.manage import find_source_id, remove_source
from curation.catalog.tables.analysis import FaceRow
from curation.duplicates.index import FaceIndex
from curation.erasure import retention
from curation.maintenance.deletion import StaleCatalogError
from curation.provenance.integrity import verify_project
from tests.support import projects, servers
from tests.support.storage_scenario import (
    embedded_only,
    insert_expired_drops,
    make_catalog_stale,
)


@embedded_only
def test_stale_catalog_blocks_source_removal_and_retention(project, tmp_path):
    insert_expired_drops(project)
    make_catalog_stale(project, tmp_path)
    with pytest.raises(StaleCatalogError, match="verify --mend"):
        remove_source(project, 1)
    assert retention.expire_dropped_photos(project, 30) == 0
    verify_project(project, repair=True)
    assert retention.expire_dropped_photos(project, 30) == 0  # the retention period starts again
    assert len(set(project.store.iter_digests())) == 3


def test_remove_source_removes_its_faces_from_the_index(project, yunet, tmp_path):
    remove_source(project, 1)
    for index in range(2):
        projects.copy_lfw_people(tmp_path / f"source{index}", 1, photo_count=2, start=index)
        projects.add_and_collect(project, tmp_path / f"source{index}")
    projects.run_curation(project)
    (index_path,) = project.index_directory.iterdir()
    assert len(FaceIndex(index_path, 128).ids) == 4
    remove_source(project, find_source_id(project, str(tmp_path / "source0")))
    with project.catalog.read() as connection:
        face_ids = connection.scalars(select(FaceRow.id)).all()
    assert np.isin(FaceIndex(index_path, 128).ids, face_ids).tolist() == [True, True]
    remove_source(project, find_source_id(project, str(tmp_path / "source1")))
    assert list(project.index_directory.iterdir()) == []


def test_remove_source_waits_for_freeze(project, monkeypatch):
    is_waiting = threading.Event()
    monkeypatch.setattr("curation.project.print_notice", lambda _: is_waiting.set())
    with ThreadPoolExecutor(1) as threads:
        with project.lock("freeze"):
            removal = threads.submit(remove_source, project, 1)
            servers.wait_until(lambda: is_waiting.is_set() or removal.done(), "the removal waits or ends")
            assert wait([removal], timeout=0).not_done
            assert len(set(project.store.iter_digests())) == 2
        removal.result()
    assert set(project.store.iter_digests()) == set()
