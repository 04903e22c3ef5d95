"""No operation loses the only copy of a photo."""

import shutil

import pytest

from app.services import backup
from app.services.projects import open_project
from crawler.collect import collect_sources
from crawler.registry.manage import find_source_id, list_sources, remove_source
from crawler.settings import CollectSettings
from curation.erasure import retention
from curation.provenance.integrity import verify_project
from tests.support import http_server, projects
from tests.support.storage_scenario import (
    embedded_only,
    forget_person,
    hash_photo,
    insert_expired_drops,
    make_catalog_stale,
)


@embedded_only
def test_repair_recovers_every_photo_of_a_catalog_that_lost_its_wal(project, tmp_path):
    """The project is still open, so its rows are in the WAL alone."""
    root = shutil.copytree(project.root, tmp_path / "copy", ignore=shutil.ignore_patterns("*-wal", "*-shm"))
    with open_project(root) as copy:
        assert http_server.list_tag_rows(copy) == []
        assert "older than the photo store" in " ".join(verify_project(copy).problems)
        result = verify_project(copy, repair=True)
        assert set(copy.store.iter_digests()) == {hash_photo("Ann/1.jpg"), hash_photo("Bo/1.jpg")}
        assert "`recovered` holds 2 photos" in " ".join(result.notes)
        assert verify_project(copy).problems == []
        projects.add_and_collect(copy, tmp_path / "photos")
        assert http_server.list_file_labels(copy) == [("1.jpg", "Ann"), ("1.jpg", "Bo")]
        assert len(list_sources(copy)) == 1


@embedded_only
def test_repair_deletes_only_erased_orphans_and_files_that_are_not_photos(project):
    forget_person(project, "Ann")
    for data in (http_server.make_photo_bytes("Ann/1.jpg"), b"not a photo", http_server.make_photo_bytes("unknown")):
        project.store.put(data)
    project.store.get_path(hash_photo("Bo/1.jpg")).write_bytes(http_server.make_photo_bytes("Bo/1.jpg")[:-1])
    verify_project(project, repair=True)
    assert set(project.store.iter_digests()) == {hash_photo("unknown"), hash_photo("Bo/1.jpg")}


@pytest.mark.parametrize("operation", ["repair", "forget", "collect", "backup"])
def test_operations_keep_photo_that_stale_catalog_lacks(project, tmp_path, operation):
    digest = make_catalog_stale(project, tmp_path)
    operations = {
        "repair": lambda: verify_project(project, repair=True),
        "forget": lambda: forget_person(project, "Ann"),
        "collect": lambda: collect_sources(project, CollectSettings()),
        "backup": lambda: backup.create_backup(project, tmp_path / "backup"),
    }
    operations[operation]()
    remove_source(project, 1)
    insert_expired_drops(project)
    assert retention.expire_dropped_photos(project, 30) == 0
    assert set(project.store.iter_digests()) == {digest}
    remove_source(project, find_source_id(project, "recovered"))
    assert set(project.store.iter_digests()) == set()


@embedded_only
def test_move_copies_photos_that_a_stale_catalog_lacks(project, tmp_path, request):
    digest = make_catalog_stale(project, tmp_path)
    project.close()
    request.getfixturevalue("cluster_environment")
    assert backup.move_to_cluster(project.root) == 3
    with open_project(project.root) as moved_project:
        assert moved_project.store.get(digest) == http_server.make_photo_bytes("Cy/1.jpg")
        assert verify_project(moved_project).problems == []
