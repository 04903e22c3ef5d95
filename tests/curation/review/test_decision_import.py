"""Decisions exported from one project and imported into another that has the same photos under other ids."""

import csv
import shutil

import pytest
from PIL import Image
from sqlalchemy import func, select

from app import settings
from app.demo.orl_faces import list_orl_faces
from app.services import review
from curation.catalog.person_decisions import read_person_decisions
from curation.catalog.tables.people import PersonDecision
from curation.catalog.tables.verdicts import Decision
from curation.enums import ReviewAction
from curation.erasure import service
from curation.errors import FacemillError
from curation.project import Project
from curation.review.decision_export import export_decisions
from curation.review.decision_import import RowOutcome, import_decisions
from curation.roster import get_or_create_person
from tests.support import projects
from tests.support.cli_output import run_cli

PERSON_DIRECTORIES = ("=Ann", "Zoë", "7", "8")
DECISION_COUNT = 7


def open_new_project(root):
    settings.create_settings_file(root)
    return Project(root)


def decide_photo(project, path, action, target_name=None, reviewer="Ada"):
    review.decide_photos(project, [projects.get_rows_by_path(project)[path]["id"]], action, target_name, reviewer)


def get_decided_states(project):
    rows = projects.get_rows_by_path(project)
    return {path: (rows[path]["state"], rows[path]["reason"]) for path in ("=Ann/0.png", "Zoë/0.png", "7/0.png")}


def read_portable_rows(project, path):
    """Export the decisions, and return them without their times and the path hashes of numeric labels."""
    export_decisions(project, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return sorted([cell.rpartition(" #")[2] for cell in row[:-1]] for row in csv.reader(file))


def count_decisions(project):
    with project.catalog.read() as connection:
        return sum(connection.scalar(select(func.count(table.id))) for table in (Decision, PersonDecision))


@pytest.fixture(scope="module")
def root(yunet, tmp_path_factory):
    """Holds the projects `reviewed`, `collected` and `curated`, and the first one's `decisions.csv`."""
    root = tmp_path_factory.mktemp("decisions")
    people = [paths for paths in list_orl_faces().values() if len(paths) >= 8]
    for name, paths in zip(PERSON_DIRECTORIES, people, strict=False):
        (root / "first/photos" / name).mkdir(parents=True)
        for index, path in enumerate(paths[:3]):
            Image.open(path).save(root / "first/photos" / name / f"{index}.png")
    shutil.copytree(root / "first", root / "second")

    reviewed = open_new_project(root / "reviewed")
    projects.add_and_collect(reviewed, root / "first/photos")
    projects.run_curation(reviewed)
    with reviewed.catalog.write() as connection:
        get_or_create_person(connection, "New Person")
    decide_photo(reviewed, "=Ann/0.png", ReviewAction.DROP, reviewer="@ada")
    decide_photo(reviewed, "Zoë/0.png", ReviewAction.DROP)
    decide_photo(reviewed, "Zoë/0.png", ReviewAction.KEEP)
    decide_photo(reviewed, "Zoë/1.png", ReviewAction.DROP)
    decide_photo(reviewed, "Zoë/1.png", ReviewAction.UNDO)
    decide_photo(reviewed, "7/0.png", ReviewAction.DROP)
    decide_photo(reviewed, "7/1.png", ReviewAction.REASSIGN, "New Person")
    review.decide_person_pair(reviewed, "8", "7", False, "Ada")
    review.decide_person_pair(reviewed, "=Ann", "Zoë", True, "Ada")
    review.set_person_group(reviewed, "New Person", "Asian", "Ada")
    assert export_decisions(reviewed, root / "decisions.csv") == DECISION_COUNT

    curated = open_new_project(root / "curated")
    with curated.catalog.write() as connection:
        get_or_create_person(connection, "Zoë")
    projects.add_and_collect(curated, root / "second/photos")
    curated.catalog.engine.dispose()
    shutil.copytree(root / "curated", root / "collected")
    projects.run_curation(curated)
    curated.catalog.engine.dispose()
    return root


@pytest.fixture
def copy_project(root, tmp_path):
    return lambda name: Project(shutil.copytree(root / name, tmp_path / name))


@pytest.mark.parametrize("name", ["collected", "curated"])
def test_import_decisions_reproduces_decisions_once(root, copy_project, tmp_path, name):
    reviewed = Project(root / "reviewed")
    project = copy_project(name)
    assert import_decisions(project, root / "decisions.csv", "Bo").counts == {RowOutcome.APPLIED: DECISION_COUNT}
    if name == "collected":
        projects.run_curation(project)
    assert get_decided_states(project) == get_decided_states(reviewed)
    assert read_portable_rows(project, tmp_path / "a.csv") == read_portable_rows(reviewed, tmp_path / "a.csv")
    output = run_cli("-C", project.root, "decisions", "import", root / "decisions.csv", "--overwrite")
    assert f"0 applied, {DECISION_COUNT} already in effect" in output
    assert count_decisions(project) == DECISION_COUNT


def test_import_decisions_keeps_own_decisions_unless_overwritten(root, copy_project, tmp_path):
    project = copy_project("curated")
    decide_photo(project, "=Ann/0.png", ReviewAction.KEEP, reviewer="Bo")
    review.decide_person_pair(project, "8", "Zoë", False, "Bo")
    review.decide_person_pair(project, "=Ann", "Zoë", False, "Bo")
    report = import_decisions(project, root / "decisions.csv", "Bo")
    assert report.counts == {RowOutcome.APPLIED: DECISION_COUNT - 3, RowOutcome.CONFLICT: 3}
    assert "Line 5 is in conflict: Bo chose keep for its photo here" in str(report)
    assert get_decided_states(project)["=Ann/0.png"] == ("kept", None)

    assert import_decisions(project, root / "decisions.csv", "Bo", overwrite=True).counts[RowOutcome.APPLIED] == 3
    assert get_decided_states(project)["=Ann/0.png"] == ("dropped", "rejected")
    with project.catalog.read() as connection:
        assert len(read_person_decisions(connection).merge_targets) == 1
    report = import_decisions(project, root / "decisions.csv", "Bo", overwrite=True)
    assert report.counts == {RowOutcome.UNCHANGED: DECISION_COUNT}


def test_import_decisions_reports_each_row_that_does_not_apply(copy_project, tmp_path):
    project = copy_project("curated")
    rows = projects.get_rows_by_path(project)
    sha256 = rows["Zoë/0.png"]["sha256"]
    other_sha256 = rows["Zoë/1.png"]["sha256"]
    service.execute_erasure(project, service.preview_erasure(project, "=Ann", None, None, None))
    outcomes_by_line = {
        f"Drop;Zoë;;{sha256.upper()};": None,
        f"keep;Zoë;;{sha256};": RowOutcome.CONFLICT,
        f"drop;Zoë;;{'0' * 64};": RowOutcome.UNMATCHED,
        f"drop;Nobody;;{sha256};": RowOutcome.UNMATCHED,
        f"drop;;;{sha256};": RowOutcome.UNMATCHED,
        f"keep;Zoë;;{other_sha256};500 500 600 600": RowOutcome.UNMATCHED,
        f"reassign;Zoë;'=Ann;{other_sha256};": RowOutcome.UNMATCHED,
        f"reassign;Zoë;;{other_sha256};": RowOutcome.INVALID,
        f"keep;Zoë;;{other_sha256};1 2 3": RowOutcome.INVALID,
        "drop;Zoë;;1.2E+63;": RowOutcome.INVALID,
        f"delete;Zoë;;{sha256};": RowOutcome.INVALID,
    }
    lines = ["Action;Person;Other person;Photo SHA256;Box", *outcomes_by_line]
    (tmp_path / "edited.csv").write_text("\r\n".join(lines), "utf-8")
    report = import_decisions(project, tmp_path / "edited.csv", "Bo", overwrite=True)
    outcomes = {problem.line_number: problem.outcome for problem in report.problems}
    assert [outcomes.get(number) for number in range(2, len(lines) + 1)] == list(outcomes_by_line.values())
    assert count_decisions(project) == 1
    assert get_state(project, "Zoë/0.png") == "dropped"


def get_state(project, path):
    return projects.get_rows_by_path(project)[path]["state"]


def test_export_decisions_is_private_and_has_no_formula(root, tmp_path):
    with (root / "decisions.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=Ann", "'@ada"} <= cells
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    assert (root / "decisions.csv").stat().st_mode & 0o077 == 0
    (tmp_path / "people.csv").write_text("name\nAnn\n")
    with pytest.raises(FacemillError, match="is not a file of decisions"):
        export_decisions(Project(root / "reviewed"), tmp_path / "people.csv")
