import shutil

import pytest

from crawler.registry.add import add_source
from curation.enums import SourceRole
from curation.errors import FacemillError
from tests.support.http_server import (
    import_roster_text,
    list_annotations,
    list_file_labels,
    list_person_rows,
    list_tag_rows,
    make_photo_bytes,
    write_file_tree,
)
from tests.support.sample_sources import TWO_PEOPLE_FILES, TWO_PEOPLE_LABELS


@pytest.mark.parametrize("wrapper", ["", "export/", "a/b/"])
@pytest.mark.parametrize("archive_format", [None, "zip", "tar", "gztar"])
def test_folder_tags_by_subdirectory_in_every_archive_format(project, run_collect, tmp_path, archive_format, wrapper):
    ignored_files = {
        "__MACOSX/Bo/._c.JPG": b"x",
        ".git/x": b"x",
        f"{wrapper}Bo/.DS_Store": b"x",
        f"{wrapper}Bo/Thumbs.db": b"x",
    }
    path = write_file_tree(
        tmp_path / "in", {wrapper + name: make_photo_bytes(name) for name in TWO_PEOPLE_FILES} | ignored_files
    )
    result = add_source(
        project, shutil.make_archive(tmp_path / "packed", archive_format, path) if archive_format else str(path)
    )
    assert (result.stats.photo_count, result.stats.new_person_count) == (3, 2)
    assert run_collect().stored_count == 3
    assert list_file_labels(project) == TWO_PEOPLE_LABELS
    assert {row.text for row in list_tag_rows(project)} == {"Ann_Lee", "Bo"}
    assert {project.store.get(row.sha256) for row in list_tag_rows(project)} == set(
        map(make_photo_bytes, TWO_PEOPLE_FILES)
    )


def test_folder_leaves_root_files_untagged_without_person_option(project, add_directory):
    result = add_directory({"loose.jpg": None, "Ann/a.jpg": None})
    assert list_file_labels(project) == [("a.jpg", "Ann"), ("loose.jpg", "")]
    assert "1 of them name nobody" in result.notes[0]
    add_directory({}, person="Bo")
    assert list_file_labels(project) == [("a.jpg", "Ann"), ("loose.jpg", "Bo")]
    add_directory({}, role=SourceRole.UNLABELED)
    assert list_file_labels(project) == [("a.jpg", ""), ("loose.jpg", "")]


def test_folder_with_unlabeled_role_adds_no_people(project, add_directory):
    add_directory(TWO_PEOPLE_FILES, role=SourceRole.UNLABELED)
    assert list_person_rows(project) == []


def test_folder_resolves_names_and_aliases_but_not_ambiguous_names(project, add_directory):
    import_roster_text(project, "name,aliases,wikidata\nAnn Lee,Annie,\nBo,,Q1\nBo,,Q2\n")
    result = add_directory({"ANN_LEE/a.jpg": None, "annie/b.jpg": None, "Bo/c.jpg": None, "Bo (Q2)/d.jpg": None})
    assert list_file_labels(project) == [("a.jpg", "Ann Lee"), ("b.jpg", "Ann Lee"), ("c.jpg", ""), ("d.jpg", "Bo")]
    assert result.stats.new_person_count == 0
    assert "Several people are called Bo" in result.notes[0]


def test_folder_gives_splits_and_groups_and_prints_them(project, add_directory):
    paths = ["train/Asian/Ann/a.jpg", "train/Asian/Bo/b.jpg", "train/Indian/Bo/c.jpg", "val/Indian/Cy/d.jpg"]
    result = add_directory(dict.fromkeys(paths))
    assert [(entry.path, entry.split, entry.group, entry.label) for entry in list_annotations(project)] == [
        (path, *path.split("/")[:3]) for path in paths
    ]
    assert [(row.name, row.declared_group) for row in list_person_rows(project)] == [
        ("Ann", "Asian"),
        ("Bo", None),
        ("Cy", "Indian"),
    ]
    assert "People such as: Ann, Bo, Cy\nSplits: train 3, val 1" in str(result)
    assert "level 3, inside train/Asian/" in str(result)
    assert result.notes == ["Listed under several groups, and so given none: 1 person."]


def test_folder_gives_splits_below_people(project, add_directory):
    add_directory(dict.fromkeys(["Ann/test/a.jpg", "Ann/train/b.jpg", "Bo/test/c.jpg"]))
    assert [entry.split for entry in list_annotations(project)] == ["test", "train", "test"]


def test_folder_skips_housekeeping_and_directories_without_photos(project, add_directory):
    skipped_photos = ["@eaDir/a.jpg/t.jpg", "#recycle/Cy/a.jpg", "Bo/.ipynb_checkpoints/c.jpg", "Bo/thumbnails/c.jpg"]
    other_files = ["README", "Protocol/Split/01/same.txt", "__pycache__/a.pyc", "Fiducial/Bo/c.txt"]
    result = add_directory(TWO_PEOPLE_FILES | dict.fromkeys(skipped_photos) | dict.fromkeys(other_files, b"x"))
    assert list_file_labels(project) == TWO_PEOPLE_LABELS
    assert "Skipped as housekeeping: #recycle/, Bo/thumbnails/." in str(result)


def test_folder_tags_flat_files_by_roster_names_or_option(project, add_directory):
    import_roster_text(project, "name\nAnn Lee\nAnn\n")
    add_directory(dict.fromkeys(["Ann_Lee_1.jpg", "ann lee (2).jpg", "Ann3.jpg", "Ann.jpg", "Annie_1.jpg"]))
    assert [name for _, name in list_file_labels(project)] == ["Ann", "Ann", "Ann Lee", "", "Ann Lee"]
    add_directory({}, person_level="filename")
    assert ("Annie_1.jpg", "Annie") in list_file_labels(project)


def test_folder_refuses_ambiguous_tree_and_stores_person_level(project, add_directory, run_collect, tmp_path):
    with pytest.raises(FacemillError, match="--person-level 2"):
        add_directory(dict.fromkeys(["red/ann/a.jpg", "blue/bob/b.jpg"]))
    with pytest.raises(FacemillError, match="has 2 levels"):
        add_directory({}, person_level=3)
    assert list_person_rows(project) == []
    add_directory({}, person_level=2)
    write_file_tree(tmp_path / "in", {"green/cy/c.jpg": None})
    run_collect()
    assert list_file_labels(project) == [("a.jpg", "ann"), ("b.jpg", "bob"), ("c.jpg", "cy")]
