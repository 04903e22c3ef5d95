import shutil

import pytest
from sqlalchemy import delete, update

from crawler.registry.add import add_source
from curation.catalog.tables.collection import Source
from curation.catalog.tables.storage import SourceLayout
from tests.support import projects
from tests.support.http_server import (
    import_roster_text,
    list_annotations,
    list_file_labels,
    write_file_tree,
)
from tests.support.sample_sources import WRAPPED_FILES


def test_layout_treats_single_roster_directory_as_person(project, add_directory):
    import_roster_text(project, "name\nAnn\n")
    add_directory({"Ann/2019/a.jpg": None, "Ann/2020/b.jpg": None})
    assert list_file_labels(project) == [("a.jpg", "Ann"), ("b.jpg", "Ann")]


@pytest.mark.parametrize("has_stored_layout", [True, False])
def test_layout_is_stable_when_directories_are_added_beside_wrapper(project, run_collect, tmp_path, has_stored_layout):
    projects.add_and_collect(project, write_file_tree(tmp_path / "ph", WRAPPED_FILES))
    if not has_stored_layout:
        with project.catalog.write() as connection:
            connection.execute(delete(SourceLayout))
            connection.execute(update(Source).values(options={}))
    write_file_tree(tmp_path / "ph", {"Bob/b.jpg": None, "more/Dee/d.jpg": None})
    run_collect()
    expected_labels = [("a.jpg", "Ann"), ("b.jpg", "Bob"), ("c.jpg", "Cy"), ("d.jpg", "Dee")]
    assert list_file_labels(project) == expected_labels

    write_file_tree(tmp_path / "ph", {"Bob/2019/e.jpg": None, "Bob/2020/f.jpg": None})
    add_source(project, str(tmp_path / "ph"), license="CC0")
    assert list_file_labels(project) == [*expected_labels, ("e.jpg", "Bob"), ("f.jpg", "Bob")]


def test_layout_is_stable_when_one_person_remains(project, run_collect, tmp_path):
    projects.add_and_collect(
        project, write_file_tree(tmp_path / "ph", {"Ann/2019/a.jpg": None, "Ann/2020/b.jpg": None, "Cy/c.jpg": None})
    )
    shutil.rmtree(tmp_path / "ph/Cy")
    run_collect()
    assert list_file_labels(project)[:2] == [("a.jpg", "Ann"), ("b.jpg", "Ann")]


def test_layout_of_released_source_keeps_its_people_until_person_level_is_given(project, add_directory, run_collect):
    add_directory(dict.fromkeys(["train/Ann/a.jpg", "val/Bo/b.jpg"]), person_level=1)
    with project.catalog.write() as connection:
        connection.execute(update(Source).values(options={}))
    run_collect()
    add_directory({})
    assert [(entry.label, entry.split) for entry in list_annotations(project)] == [("train", None), ("val", None)]
    add_directory({}, person_level="auto")
    assert [(entry.label, entry.split) for entry in list_annotations(project)] == [("Ann", "train"), ("Bo", "val")]
