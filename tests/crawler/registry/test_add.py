import pytest

from crawler.registry import manage
from crawler.registry.add import add_source
from curation.enums import SourceRole
from curation.errors import FacemillError
from tests.support.http_server import (
    list_annotations,
    list_person_rows,
    list_tag_rows,
    write_file_tree,
)
from tests.support.sample_sources import TWO_PEOPLE_FILES


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "names nobody"),
        ({"role": SourceRole.UNLABELED}, "must be local"),
        ({"allow_hosts": ["a b"]}, "--allow-host"),
        ({"person": " "}, "--person takes"),
    ],
)
def test_add_source_rejects_invalid_url_list_options(project, server, tmp_path, options, message):
    (tmp_path / "list.txt").write_text(f"{server.url}/a.jpg\n")
    with pytest.raises(FacemillError, match=message):
        add_source(project, str(tmp_path / "list.txt"), **options)
    assert manage.list_sources(project) == []


def test_add_source_again_changes_only_passed_options(project, add_directory):
    add_directory(TWO_PEOPLE_FILES, role=SourceRole.TEST, license="CC0", every="@daily")
    add_directory({}, every="")
    [source] = manage.list_sources(project)
    assert (source.role, source.every, source.next_run, list_tag_rows(project)[0].license) == (
        SourceRole.TEST,
        None,
        None,
        "CC0",
    )


def test_add_source_restores_source_after_error(project, add_directory, run_collect, tmp_path):
    add_directory(TWO_PEOPLE_FILES, license="CC0")
    sources_before = manage.list_sources(project)
    for kind in ("urls", "recordio"):
        with pytest.raises(FacemillError):
            add_source(project, sources_before[0].location, SourceRole.TEST, kind=kind)
        assert manage.list_sources(project) == sources_before


def test_add_source_takes_split_from_own_name_beside_training_split(project, tmp_path):
    files = {"a.jpg": None, "train.txt": b"", "val.txt": b"a.jpg Ann", "test/Bo/b.jpg": None, "x/test/Cy/c.jpg": None}
    root = write_file_tree(tmp_path / "in", files)
    results = [add_source(project, str(root / name)) for name in ("val.txt", "test", "x/test")]
    assert [entry.split for entry in list_annotations(project)] == ["val", "test", None]
    assert "--role test" in results[2].notes[0]


def test_add_source_removes_its_people_after_error(project, add_directory, tmp_path):
    (tmp_path / "splits.csv").write_text("path,split\nx.jpg,val\n")
    with pytest.raises(FacemillError, match="matches no photo"):
        add_directory(TWO_PEOPLE_FILES, join=[str(tmp_path / "splits.csv")])
    assert list_person_rows(project) == []
