"""Every spelling of a name resolves to one person, and decisions survive changes of name."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation import roster
from curation.catalog.tables.people import PersonAction
from curation.enums import ReviewAction, SourceRole
from curation.errors import FacemillError
from curation.reports import people
from curation.review import decisions
from curation.roster import PersonRecord
from curation.text import names
from tests.support import http_server, projects
from tests.support.erasure_project import curate_and_freeze
from tests.support.roster_scenario import (
    add_photos,
    collect_sources,
    decide_photos,
    get_owners,
    get_person_id,
    list_names,
)

INVISIBLE_CHARACTERS = "\u00ad\u034f\u061c\u200b\u200c\u200d\u200e\u202a\u2060\u2066\u3164\ufe0f\ufeff\x1b\U000e0041"


def list_merge_offers(project):
    with project.catalog.read() as connection:
        return [{row["person"], row["other"]} for row in people.list_lookalikes(connection) if row["kind"] == "merge"]


@pytest.fixture
def rejected_project(yunet, project, tmp_path):
    """A curated project in which a reviewer has dropped `Bob_Hope/0.jpg`."""
    first_name, *_ = projects.copy_lfw_people(tmp_path / "photos", 3, photo_count=4)
    (tmp_path / "photos" / first_name).rename(tmp_path / "photos/Bob_Hope")
    projects.add_and_collect(project, tmp_path / "photos")
    projects.run_curation(project)
    decide_photos(project, ["Bob_Hope/0.jpg"], ReviewAction.DROP)
    return project


def test_import_resolves_former_name_and_keeps_decisions(rejected_project):
    project = rejected_project
    person_id = get_person_id(project, "Bob Hope")
    roster.edit_people(project, {person_id: {"name": "Robert Hope"}})
    http_server.import_roster_text(project, "name,aliases\nRobert Hope,Bobby\n")
    report = http_server.import_roster_text(project, "name,group\nBob Hope,Caucasian\n")
    collect_sources(project)
    row = projects.run_curation(project)["Bob_Hope/0.jpg"]
    assert (report.added, report.updated) == (0, 1)
    assert (row["name"], row["reason"]) == ("Robert Hope", "rejected")
    assert get_person_id(project, "Bob Hope") == get_person_id(project, "Bobby") == person_id


def test_curate_queues_rejected_photo_after_directory_rename(rejected_project, tmp_path):
    project = rejected_project
    (tmp_path / "photos/Bob_Hope").rename(tmp_path / "photos/Robert_Hope")
    collect_sources(project)
    rows = projects.run_curation(project)
    assert (rows["Robert_Hope/0.jpg"]["state"], rows["Robert_Hope/0.jpg"]["reason"]) == ("review", "relabeled")
    assert rows["Robert_Hope/1.jpg"]["reason"] != "relabeled"
    assert rows["Robert_Hope/0.jpg"]["sha256"] not in curate_and_freeze(project, "v1").read_column("photo")

    decisions.commit_person_decision(
        project, get_person_id(project, "Bob Hope"), PersonAction.MERGE, "rita", get_person_id(project, "Robert Hope")
    )
    assert projects.run_curation(project)["Robert_Hope/0.jpg"]["reason"] == "rejected"
    decide_photos(project, ["Robert_Hope/0.jpg"], ReviewAction.KEEP)
    assert projects.run_curation(project)["Robert_Hope/0.jpg"]["state"] == "kept"


def test_edit_people_validates_and_keeps_previous_name(project):
    roster.import_records(project, [PersonRecord("Ann Lee", ("A. Lee",), "Asian"), PersonRecord("Bo", ("Bobby",))])
    person_id = get_person_id(project, "Ann Lee")
    roster.edit_people(project, {person_id: {"name": " Ann_Li ", "declared_group": "", "wikidata": "q42"}})
    for edit in ({"name": " "}, {"wikidata": "42"}, {"name": "bo"}, {"name": "Bobby"}, {"aliases": ["Bobby"]}):
        with pytest.raises(FacemillError):
            roster.edit_people(project, {person_id: edit})
    person = http_server.list_person_rows(project)[0]
    assert (person.name, person.aliases) == ("Ann Li", ["A. Lee", "Ann Lee"])
    assert (person.declared_group, person.wikidata) == (None, "Q42")
    assert get_person_id(project, "Ann Lee (Q42)") == person_id


def test_import_records_reports_invalid_record(project):
    report = roster.import_records(project, [PersonRecord('Ann "A", Lee'), PersonRecord("\u200e")])
    assert list_names(project) == ['Ann "A", Lee']
    assert report.problems == ["Line 2 of the list is left out: A name must have 1 to 200 characters."]


@given(st.text(), st.sampled_from(INVISIBLE_CHARACTERS), st.integers(0, 20))
def test_name_key_ignores_invisible_characters(name, character, index):
    assert (
        names.to_name_key(name[:index] + character + name[index:])
        == names.to_name_key(name)
        == names.to_name_key(names.normalize_name(name))
    )


def test_normalize_name_keeps_joiner_that_shapes_letters():
    name = "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"
    assert names.normalize_name(f"\u200f{name}\u200c") == name


def test_collect_ignores_invisible_characters_in_directory_name(project, tmp_path):
    roster.import_records(project, [PersonRecord("Ann Lee")])
    add_photos(project, tmp_path / "photos", ["\u200eAnn_Lee/1.jpg", "Ann_L\u00adee/2.jpg", "\ufeffBo/3.jpg"])
    assert list_names(project) == ["Ann Lee", "Bo"]


def test_curate_offers_merge_for_accent_variants(yunet, project, tmp_path):
    roster.import_records(project, map(PersonRecord, ["Bülent Ecevit", "Søren Łęcki", "Li Na"]))
    add_photos(project, tmp_path / "photos", ["Bulent_Ecevit/1.jpg", "Soren_Lecki/1.jpg", "Lina/1.jpg"])
    projects.run_curation(project)
    assert list_merge_offers(project) == [{"Bülent Ecevit", "Bulent Ecevit"}, {"Søren Łęcki", "Soren Lecki"}]

    pairs = {
        PersonAction.MERGE: ("Bulent Ecevit", "Bülent Ecevit"),
        PersonAction.DISTINCT: ("Soren Lecki", "Søren Łęcki"),
    }
    for action, (name, other_name) in pairs.items():
        decisions.commit_person_decision(
            project, get_person_id(project, name), action, "rita", get_person_id(project, other_name)
        )
    assert projects.run_curation(project)["Bulent_Ecevit/1.jpg"]["name"] == "Bülent Ecevit"
    assert list_merge_offers(project) == []


def test_curate_keeps_numeric_labels_of_two_sources_apart(yunet, project, tmp_path):
    for directory, start, role in ((tmp_path / "train", 0, SourceRole.WEB), (tmp_path / "test", 3, SourceRole.TEST)):
        for label, name in enumerate(projects.copy_lfw_people(directory, 3, photo_count=3, start=start)):
            shutil.move(directory / name, directory / str(label))
            for path in list((directory / str(label)).iterdir()):
                path.rename(path.with_stem(f"{directory.name}{path.stem}"))
        projects.add_and_collect(project, directory, role)
    rows = projects.run_curation(project).values()
    assert len({row["name"] for row in rows}) == 6
    assert {row["person"] for row in rows} == {"0", "1", "2"}
    assert "test_overlap" not in {row["reason"] for row in rows}


def test_collect_binds_roster_number_to_first_source(project, tmp_path):
    roster.import_records(project, [PersonRecord("Ann Lee", aliases=("7",))])
    add_photos(project, tmp_path / "first", ["7/a.jpg", "007/a.jpg"])
    add_photos(project, tmp_path / "second", ["7/b.jpg"])
    assert get_owners(project) == {
        "7/a.jpg": "Ann Lee",
        "007/a.jpg": names.format_scoped_label(tmp_path / "first", "007"),
        "7/b.jpg": names.format_scoped_label(tmp_path / "second", "7"),
    }
