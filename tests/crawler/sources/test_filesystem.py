import io
import os
import shutil
import tarfile
import zipfile

import pytest

from app import settings
from crawler.collect import collect_sources
from crawler.registry import manage
from crawler.registry.add import add_source
from crawler.sources import filesystem
from curation.errors import FacemillError
from curation.project import Project
from tests.support.http_server import (
    get_outcomes_by_file,
    list_file_labels,
    list_tag_rows,
    make_photo_bytes,
    write_file_tree,
)
from tests.support.sample_sources import TWO_PEOPLE_FILES, TWO_PEOPLE_LABELS


def write_unflagged_zip(path, raw_names):
    """Write a zip whose member names are the bytes `raw_names`, without the UTF-8 flag."""
    placeholders = {f"{index}".ljust(len(name), "#"): name for index, name in enumerate(raw_names)}
    with zipfile.ZipFile(path, "w") as archive:
        for placeholder in placeholders:
            archive.writestr(placeholder, make_photo_bytes(placeholder))
    data = path.read_bytes()
    for placeholder, name in placeholders.items():
        data = data.replace(placeholder.encode(), name)
    path.write_bytes(data)


def test_read_files_reports_reason_for_each_bad_file(project, add_directory, run_collect, tmp_path):
    huge = b"P5 20000 20000 255 "
    write_file_tree(
        tmp_path / "in", {"A/ok": None, "A/gone": None, "A/empty": b"", "A/text": b"hi", "A/huge": huge, "A/film": b""}
    )
    write_file_tree(tmp_path / "in", {"A/cut": make_photo_bytes(1)[:100]})
    os.truncate(tmp_path / "in/A/film", 10**9)
    os.mkfifo(tmp_path / "in/A/pipe")
    (tmp_path / "in/A/link").symlink_to("nowhere")
    add_directory({})
    (tmp_path / "in/A/gone").unlink()
    run_collect()
    assert get_outcomes_by_file(project) == {
        "ok": "stored",
        "gone": "missing",
        "link": "missing",
        "empty": "empty",
        "text": "not_an_image",
        "cut": "truncated",
        "huge": "too_many_pixels",
        "film": "too_many_bytes",
        "pipe": "unreadable",
    }
    write_file_tree(tmp_path / "in", {"A/gone": None, "A/empty": None})
    assert run_collect().stored_count == 2


def test_walk_files_handles_undecodable_names_symlink_loops_and_nested_project(tmp_path, collect_settings):
    root = write_file_tree(
        tmp_path / "in", {os.fsdecode(b"Jos\xe9/\xff.jpg"): make_photo_bytes(1), "Bo/a\n'%b": make_photo_bytes(2)}
    )
    write_file_tree(tmp_path, {"neighbour/x.jpg": None})
    for name, target in {"self": ".", "root": "..", "above": "../.."}.items():
        (root / "Bo" / name).symlink_to(target)
    for project_root in (root / "inner", root):
        settings.create_settings_file(project_root)
        project = Project(project_root)
        add_source(project, str(root))
        assert [collect_sources(project, collect_settings).stored_count for _ in range(2)] == [2, 0]
        assert list_file_labels(project) == [("\\xff.jpg", "Jos\\xe9"), ("a\n'%b", "Bo")]


def test_walk_files_skips_project_files_when_project_is_source(project):
    write_file_tree(project.index_directory, {"part.faiss": b"x"})
    add_source(project, str(write_file_tree(project.root, TWO_PEOPLE_FILES)))
    assert list_file_labels(project) == TWO_PEOPLE_LABELS


def test_walk_archive_rejects_oversized_and_damaged_archives(project, tmp_path, monkeypatch):
    monkeypatch.setattr(filesystem, "MIN_EXPANSION_LIMIT_BYTES", 1_000_000)
    bomb = write_file_tree(tmp_path / "bomb", {"Ann/zeros": bytes(5_000_000)})
    for archive_format in ("zip", "gztar"):
        with pytest.raises(FacemillError, match="times its size"):
            add_source(project, shutil.make_archive(tmp_path / "b", archive_format, bomb))
        archive_path = shutil.make_archive(
            tmp_path / "c", archive_format, write_file_tree(tmp_path / "in", TWO_PEOPLE_FILES)
        )
        os.truncate(archive_path, 1500)
        with pytest.raises(FacemillError, match="damaged"):
            add_source(project, archive_path)
    assert manage.list_sources(project) == []


def test_walk_archive_reads_nothing_outside_archive(project, run_collect, tmp_path):
    outside = write_file_tree(tmp_path, {"outside.jpg": None}) / "outside.jpg"
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link, member = tarfile.TarInfo("Ann/link.jpg"), tarfile.TarInfo("../Bo/up.jpg")
        link.type, link.linkname, member.size = tarfile.SYMTYPE, str(outside), len(make_photo_bytes(1))
        archive.addfile(link)
        archive.addfile(member, io.BytesIO(make_photo_bytes(1)))
    add_source(project, str(tmp_path / "a.tar"))
    run_collect()
    assert get_outcomes_by_file(project) == {"link.jpg": "missing", "up.jpg": "stored"}


def test_walk_zip_reads_unflagged_utf8_names(project, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("JosXX/a.jpg", make_photo_bytes(1))
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"JosXX", "José".encode()))
    add_source(project, str(tmp_path / "a.zip"))
    assert list_file_labels(project) == [("a.jpg", "José")]


def test_walk_zip_reads_other_names_as_cp437_and_reports_them(project, run_collect, tmp_path):
    path = tmp_path / "a.zip"
    write_unflagged_zip(path, ["Müller/a.jpg".encode("cp437"), "José/b.jpg".encode()])
    [note] = add_source(project, str(path)).notes
    assert "not UTF-8 (1). They were read as code page 437, as in 'Müller/a.jpg'" in note
    assert run_collect().stored_count == 2
    assert [row.origin for row in list_tag_rows(project)] == [f"{path}/José/b.jpg", f"{path}/Müller/a.jpg"]


def test_walk_zip_respects_utf8_flag(project, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("Ann/ßüä.jpg", make_photo_bytes(1))  # its cp437 bytes are also valid UTF-8
    assert add_source(project, str(tmp_path / "a.zip")).notes == []
    assert list_file_labels(project) == [("ßüä.jpg", "Ann")]


@pytest.mark.parametrize(("name", "encoding"), [("张伟", "gbk"), ("山田表", "cp932"), ("Иван", "cp866")])
def test_walk_zip_refuses_other_code_page_until_encoding_is_given(project, run_collect, tmp_path, name, encoding):
    path = tmp_path / "a.zip"
    write_unflagged_zip(path, [f"{name}/a.jpg".encode(encoding), b"Bo/b.jpg"])
    with pytest.raises(FacemillError, match=r"not UTF-8.*--encoding"):
        add_source(project, str(path))
    add_source(project, str(path), encoding=encoding)
    assert run_collect().stored_count == 2
    assert list_file_labels(project) == [("a.jpg", name), ("b.jpg", "Bo")]
