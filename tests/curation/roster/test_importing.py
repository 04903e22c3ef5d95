import pytest

from curation.errors import FacemillError
from tests.support.http_server import import_roster_text, list_person_rows


@pytest.fixture(params=[False, True], ids=["sqlite", "postgres"])
def on_postgres(request):
    return request.param


def test_import_roster_updates_people_and_ignores_empty_cells(project):
    import_roster_text(project, "name,aliases,group\nAnn_Lee,Annie; A. Lee,Asian\nBo,,\n")
    report = import_roster_text(
        project, "Name;Group;Wikidata\nAnn Lee;;https://www.wikidata.org/wiki/Q42\nBo;;\nCy;;\n"
    )
    assert (report.added, report.updated, report.unchanged) == (1, 1, 1)
    ann = list_person_rows(project)[0]
    assert (ann.name, ann.aliases, ann.declared_group, ann.wikidata) == ("Ann Lee", ["Annie", "A. Lee"], "Asian", "Q42")


def test_import_roster_requires_wikidata_ids_for_namesakes(project):
    import_roster_text(project, "name\nBo\n")
    text = "name,group,wikidata\nBo,,Q1\nBo,,Q2\nAnn,Asian,\nann,Indian,\nCy,,42\n"
    for _ in range(2):
        report = import_roster_text(project, text)
        people = [(person.name, person.wikidata) for person in list_person_rows(project)]
        assert people == [("Bo", "Q1"), ("Bo", "Q2"), ("Ann", None)]
        assert [problem.split()[1] for problem in report.problems] == ["5", "6"]
    assert "name is shared" in import_roster_text(project, "name,group\nBo,Asian").problems[0]


def test_import_roster_reads_plain_text_list(project):
    import_roster_text(project, "# friends\nAnn Lee\n\nZoë Day\n", "names.txt")
    assert [person.name for person in list_person_rows(project)] == ["Ann Lee", "Zoë Day"]


@pytest.mark.parametrize("text", ["", "name\n", "who,group\nAnn,Asian\n", "group\nAsian\n"])
def test_import_roster_rejects_file_without_names(project, text):
    with pytest.raises(FacemillError, match=r"names nobody|no `name` column"):
        import_roster_text(project, text)


def test_import_roster_normalizes_typographic_punctuation(project):
    import_roster_text(project, "name\nAnn O'Neill-Day\n")
    import_roster_text(project, "name,group\nAnn O\u2019Neill\u2010Day,Asian\n")
    assert [person.declared_group for person in list_person_rows(project)] == ["Asian"]


def test_import_roster_ignores_invisible_characters(project):
    import_roster_text(project, "name\nAnn Lee\nAnn Lee\u200e\n\u202aAnn Lee\u202c\nAnn L\xadee\n")
    assert [person.name for person in list_person_rows(project)] == ["Ann Lee"]
