import shutil

import pytest

from tests.support import projects
from tests.support.http_server import (
    list_file_labels,
    list_tag_rows,
    make_photo_bytes,
    write_file_tree,
)
from tests.support.sample_sources import WRAPPED_FILES


def list_gone_files(project):
    return [row.origin.rpartition("/")[2] for row in list_tag_rows(project) if row.gone]


@pytest.mark.parametrize("remaining_files", [None, {}, {"README.txt": b"not mounted"}])
def test_listing_removes_nothing_when_root_is_missing_or_empty(project, run_collect, tmp_path, remaining_files):
    projects.add_and_collect(project, write_file_tree(tmp_path / "ph", WRAPPED_FILES))
    shutil.rmtree(tmp_path / "ph")
    if remaining_files is not None:
        (tmp_path / "ph").mkdir()
        write_file_tree(tmp_path / "ph", remaining_files)
    assert not run_collect(refresh=True).removed_counts
    assert list_gone_files(project) == []


def test_listing_keeps_files_of_unreachable_directory(project, run_collect, tmp_path):
    write_file_tree(tmp_path / "ph", {"Ann/a.jpg": None, "Ann/x.jpg": None})
    (tmp_path / "ph/Bo").symlink_to(write_file_tree(tmp_path / "disk", {"b.jpg": None}))
    projects.add_and_collect(project, tmp_path / "ph")
    shutil.rmtree(tmp_path / "disk")
    (tmp_path / "ph/Ann/x.jpg").unlink()
    run_collect()
    assert list_gone_files(project) == ["x.jpg"]


def test_listing_keeps_photo_of_broken_symlink(project, add_directory, run_collect, tmp_path):
    disk = write_file_tree(tmp_path / "disk", {"a.jpg": make_photo_bytes(1)})
    (tmp_path / "in/Ann").mkdir(parents=True)
    (tmp_path / "in/Ann/a.jpg").symlink_to(disk / "a.jpg")
    add_directory({"Bo/b.jpg": None})
    run_collect()
    shutil.rmtree(disk)
    assert not run_collect().failure_counts
    assert project.store.get(list_tag_rows(project)[0].sha256) == make_photo_bytes(1)


def test_listing_updates_tags_of_edited_list_without_refetching(
    project, server, add_urls, run_collect, tmp_path, monkeypatch
):
    monkeypatch.setattr("crawler.ingest.sighting_writer._BATCH_SIZE", 1)
    add_urls("/a.jpg", "/typo")
    run_collect()
    (tmp_path / "urls.csv").write_text(
        f"url,person\n{server.url}/a.jpg,Bo\n{server.url}/b.jpg,Bo\n{server.url}/a.jpg,Cy"
    )
    assert run_collect().stored_count == 1
    assert list_file_labels(project) == [("a.jpg", "Bo"), ("a.jpg", "Cy"), ("b.jpg", "Bo")]
    assert len(server.list_requests("/a.jpg")) == 1
