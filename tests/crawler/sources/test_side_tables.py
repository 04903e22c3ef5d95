import openpyxl
import pytest

from crawler.sources.side_tables import read_name_table
from curation.errors import FacemillError
from curation.roster import import_roster
from tests.support.http_server import (
    import_roster_text,
    list_annotations,
    list_file_labels,
    list_person_rows,
    write_file_tree,
)

VGGFACE2_FILES = {f"train/n00000{number}/{number}.jpg": None for number in (1, 2, 3)}
IDENTITY_META = (
    'Class_ID, Name, Sample_Num, Flag, Gender\nn000001, "Ann_Lee", 4, 0, f\n'
    'n000002, "Bo_Li", 3, 1, m\nn000003, "Cy,_Jr.", 2, 1, m\n'
)


@pytest.mark.parametrize("steps", ["inside", "names", "add names", "people add", "add people"])
def test_name_table_names_people_in_any_order(project, add_directory, run_collect, tmp_path, steps):
    table_path = write_file_tree(tmp_path, {"meta.csv": IDENTITY_META.encode()}) / "meta.csv"
    actions = {
        "inside": lambda: add_directory(VGGFACE2_FILES | {"meta/identity_meta.csv": IDENTITY_META.encode()}),
        "names": lambda: add_directory(VGGFACE2_FILES, names=str(table_path)),
        "add": lambda: add_directory(VGGFACE2_FILES),
        "people": lambda: import_roster(project, table_path),
    }
    for step in steps.split():
        actions[step]()
    run_collect()
    assert list_file_labels(project) == [("1.jpg", "Ann Lee"), ("2.jpg", "Bo Li"), ("3.jpg", "Cy, Jr.")]
    assert len(list_person_rows(project)) == 3
    assert [entry.label for entry in list_annotations(project)] == ["n000001", "n000002", "n000003"]


@pytest.mark.parametrize(
    "text",
    [
        "0000045 Ann Lee\n0000099 Bo\n",
        "Ann Lee,45\nBo,99\n",
        ",id,name\n0,45.0,Ann Lee\n1,99.0,Bo\n",
        "# names\nName\tLabel\nAnn Lee\t45\nBo\t99\n",
    ],
)
def test_read_name_table_finds_ids_and_names(tmp_path, text):
    (tmp_path / "names.txt").write_text(text)
    assert read_name_table(tmp_path / "names.txt", None, pytest.fail) == {"45": "Ann Lee", "99": "Bo"}


def test_read_name_table_refuses_names_without_ids(tmp_path):
    (tmp_path / "names.txt").write_text("Ann Lee\nBo Li\n")
    with pytest.raises(FacemillError, match="id and a name"):
        read_name_table(tmp_path / "names.txt", None, lambda *_: None)


def test_name_table_keeps_namesakes_apart(project, add_directory, tmp_path):
    (tmp_path / "names.csv").write_text("id,name\n1,Bo Li\n2,Bo Li\n")
    add_directory({"001/a.jpg": None, "002/b.jpg": None}, names=str(tmp_path / "names.csv"))
    assert list_file_labels(project) == [("a.jpg", "Bo Li (1)"), ("b.jpg", "Bo Li (2)")]


def test_import_roster_does_not_take_row_numbers_or_categories_as_ids(project):
    report = import_roster_text(project, "id,name\n1,Ann\n2,Bo\n")
    import_roster_text(project, "name,class\nAnn,4b\nBo,4b\n")
    assert [row.aliases for row in list_person_rows(project)] == [[], []]
    assert "--names roster.csv" in report.notes[0]


def test_import_roster_reads_spreadsheet(project, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("People")
    for row in [(), (None, "Name", "Group"), (None, "Zoë Day", "Asian"), (), (None, 17), (None, None, "Indian")]:
        sheet.append(row)
    workbook.save(tmp_path / "roster.xlsx")
    report = import_roster(project, tmp_path / "roster.xlsx")
    assert [(row.name, row.declared_group) for row in list_person_rows(project)] == [("Zoë Day", "Asian"), ("17", None)]
    assert report.problems == ["Line 6 of roster.xlsx is left out: it has no name."]


def test_join_gives_boxes_to_tree_and_refuses_unrelated_table(project, add_directory, tmp_path):
    (tmp_path / "boxes.csv").write_text('NAME_ID,X,Y,W,H\n"n000002/2",1,2,3,4\n')
    add_directory(VGGFACE2_FILES, join=[str(tmp_path / "boxes.csv")])
    assert [entry.box for entry in list_annotations(project)] == [None, (1, 2, 4, 6), None]
    (tmp_path / "other.csv").write_text("path,split\nx.jpg,val\n")
    with pytest.raises(FacemillError, match="matches no photo"):
        add_directory({}, join=[str(tmp_path / "other.csv")])


def test_add_does_not_depend_on_unrelated_name_table(add_directory, run_collect, tmp_path):
    assert "staff.csv" not in str(add_directory({"Ann/a.jpg": None, "staff.csv": b"id,name\n1,Bo\n"}))
    (tmp_path / "in/staff.csv").unlink()
    assert run_collect().stored_count == 1
