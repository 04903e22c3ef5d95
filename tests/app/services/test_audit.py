import csv
import inspect
import re
import shutil
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import lxml.html
import pyarrow.parquet
import pytest
import typer.main
from PIL import Image, ImageOps

from app.cli.application import cli
from app.services import audit, stages
from app.settings import ProjectSettings
from crawler.registry.add import add_source
from curation.audit import report
from curation.config.service_urls import DATABASE_URL_VARIABLE
from curation.errors import FacemillError
from tests.support.projects import InlineExecutor, copy_lfw_people, get_lfw_photo_path

MARKUP_LABEL = '=<img src=x onerror="alert(1)">'


def run_audit(source, output_directory, **options):
    """Audit in this process, with `TMPDIR` at `tmp` beside `output_directory`, and return the rows by path."""
    temporary_root = output_directory.parent / "tmp"
    temporary_root.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(temporary_root))
        patch.setattr(stages, "open_curate_executor", lambda project, _: nullcontext(InlineExecutor(project)))
        patch.setenv(DATABASE_URL_VARIABLE, "not a URL")
        audit.audit_source(partial(add_source, location=str(source), **options), output_directory, ProjectSettings())
    return {row["path"]: row for row in pyarrow.parquet.read_table(output_directory / "verdicts.parquet").to_pylist()}


def read_tree(root):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in root.rglob("*") if path.is_file()}


def read_cleaned_rows(output_directory):
    with (output_directory / "cleaned.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class PlantedAudit:
    """An audited tree with a fault of each kind."""

    def __init__(self, root):
        self.root = root
        self.source = root / "faces"
        self.output_directory = root / "out"
        train, test = self.source / "train", self.source / "test"
        self.names = names = copy_lfw_people(train, 7, photo_count=5)
        copy_lfw_people(test, 2, photo_count=3, start=8)
        self.add_photos(f"train/{names[0]}", names[1], [5])  # a wrong label
        ImageOps.mirror(Image.open(train / names[1] / "0.jpg")).save(train / names[1] / "mirrored.jpg")
        self.add_photos(f"train/{MARKUP_LABEL}", names[6], range(5, 9))  # a second label
        self.add_photos(f"test/{names[2]}", names[2], range(5, 8))  # a leak by label
        self.add_photos("test/Other Name", names[5], range(5, 9))  # a leak by face
        Image.open(train / names[2] / "0.jpg").save(test / names[2] / "copy.jpg", quality=40)
        (train / names[3] / "broken.jpg").write_bytes(b"")
        self.original_files = read_tree(self.source)
        self.rows = run_audit(self.source, self.output_directory)

    def add_photos(self, directory, name, indices):
        (self.source / directory).mkdir(exist_ok=True)
        for index in indices:
            shutil.copyfile(get_lfw_photo_path(name, index), self.source / directory / f"{index}.jpg")

    def get_rows(self, directory):
        rows = [row for path, row in self.rows.items() if path.startswith(f"{directory}/")]
        assert rows
        return rows


@pytest.fixture(scope="module")
def planted(tmp_path_factory, yunet):
    return PlantedAudit(tmp_path_factory.mktemp("audit"))


def test_audit_finds_wrong_label_and_suggests_another(planted):
    wrong_rows = [row for row in planted.rows.values() if row["reason"] == "wrong_person"]
    assert [(row["path"], row["suggested_label"]) for row in wrong_rows] == [
        (f"train/{planted.names[0]}/5.jpg", planted.names[1])
    ]


def test_audit_retains_one_of_each_copy_set(planted):
    copies = [row for row in planted.get_rows(f"train/{planted.names[1]}") if row["copy_set"]]
    assert {Path(row["path"]).name for row in copies} == {"0.jpg", "mirrored.jpg"}
    assert sorted(row["in_cleaned_list"] for row in copies) == [False, True]


def test_audit_finds_person_under_two_labels(planted):
    assert {row["same_person_as"] for row in planted.get_rows(f"train/{planted.names[6]}")} == {MARKUP_LABEL}


def test_audit_removes_leaks_from_training_split_only(planted):
    by_label, by_face = planted.names[2], planted.names[5]
    assert {row["label"] for row in planted.rows.values() if "label" in row["leak"]} == {by_label}
    assert {row["label"] for row in planted.rows.values() if "face" in row["leak"]} == {by_face, "Other Name"}
    assert [path for path, row in planted.rows.items() if "copy" in row["leak"]] == [
        f"test/{by_label}/copy.jpg",
        f"train/{by_label}/0.jpg",
    ]
    assert planted.rows[f"train/{by_label}/0.jpg"]["other_path"] == f"test/{by_label}/copy.jpg"
    training_rows = planted.get_rows(f"train/{by_label}") + planted.get_rows(f"train/{by_face}")
    assert not any(row["in_cleaned_list"] for row in training_rows)
    assert planted.rows[f"test/{by_label}/copy.jpg"]["in_cleaned_list"]
    assert not [row for row in planted.get_rows("test") if row["state"] == "dropped"]


def test_audit_cleaned_list_has_own_paths_and_labels(planted):
    cleaned_rows = read_cleaned_rows(planted.output_directory)
    assert [row["path"] for row in cleaned_rows] == [
        path for path, row in planted.rows.items() if row["in_cleaned_list"]
    ]
    assert len(cleaned_rows) > 30
    for row in cleaned_rows:
        split, label, _ = row["path"].split("/")
        assert row == {"path": row["path"], "label": f"'{label}" if label == MARKUP_LABEL else label, "split": split}


def test_audit_leaves_only_private_outputs(planted):
    assert read_tree(planted.source) == planted.original_files
    assert not list((planted.root / "tmp").iterdir())
    modes = {path.name: path.stat().st_mode & 0o777 for path in planted.output_directory.iterdir()}
    assert modes == dict.fromkeys(audit.OUTPUT_FILES, 0o600)


def test_audit_report_is_self_contained_and_escaped(planted):
    text = (planted.output_directory / "report.html").read_text("utf-8")
    page = lxml.html.fromstring(text)
    assert all(re.match("#|data:image/jpeg;base64,", link) for _, _, link, _ in page.iterlinks())
    assert not page.xpath("//script | //*[@onerror]")
    assert str(planted.root) not in text
    assert MARKUP_LABEL in page.get_element_by_id("aliases").text_content()
    for section in ("wrong", "copies", "aliases", "splits", "quality"):
        assert page.get_element_by_id(section).xpath(".//img"), section
    assert "broken.jpg" in page.get_element_by_id("unusable").text_content()


def test_audit_label_file_retains_closed_set_people_and_bounds_report(tmp_path, yunet, monkeypatch):
    names = copy_lfw_people(tmp_path / "faces", 3, photo_count=3)
    expected_rows = [
        {"path": f"./{name}/{index}.jpg", "label": f"00{number}", "split": split, "group": group}
        for number, (name, group) in enumerate(zip(names, ("Asian", "Asian", "Indian"), strict=True))
        for index, split in enumerate(("train", "train", "val"))
    ]
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, expected_rows[0])
        writer.writeheader()
        writer.writerows([*expected_rows, expected_rows[0] | {"path": "./missing.jpg"}])
        writer.writerow(expected_rows[0] | {"split": "val"})
    expected_rows[0]["split"] = "val"
    monkeypatch.setattr(report, "MAX_CARDS", 2)
    archive = shutil.make_archive(tmp_path / "faces", "zip", tmp_path / "faces")
    rows = run_audit(tmp_path / "labels.csv", tmp_path / "out", images=archive)
    missing_row = rows.pop("./missing.jpg")
    assert (missing_row["reason"], missing_row["line"]) == ("missing", 11)
    assert [row["leak"] for row in rows.values()] == [["copy", "label"]] + [["label"]] * 8
    assert "test_overlap" not in {row["reason"] for row in rows.values()}
    assert read_cleaned_rows(tmp_path / "out") == [row for row in expected_rows if rows[row["path"]]["in_cleaned_list"]]
    assert {row["split"] for row in read_cleaned_rows(tmp_path / "out")} == {"train", "val"}
    page = lxml.html.parse(tmp_path / "out" / "report.html").getroot()
    assert "closed-set" in page.get_element_by_id("splits").text_content()
    assert len(page.get_element_by_id("splits").xpath(".//article[.//*[@class='side']]")) == 2
    assert "also listed in train" in page.get_element_by_id("splits").text_content()
    assert page.get_element_by_id("groups").xpath(".//tbody//th/text()") == ["Asian\n", "Indian\n"]


def test_audit_checks_unlabeled_test_split_only_for_copies(tmp_path, yunet):
    names = copy_lfw_people(tmp_path / "faces" / "train", 2, photo_count=3)
    (tmp_path / "faces" / "test").mkdir()
    shutil.copyfile(get_lfw_photo_path(names[0], 0), tmp_path / "faces" / "test" / "copy.jpg")
    shutil.copyfile(get_lfw_photo_path(names[0], 4), tmp_path / "faces" / "test" / "new.jpg")
    rows = run_audit(tmp_path / "faces", tmp_path / "out")
    assert {path: row["leak"] for path, row in rows.items() if row["leak"]} == {
        "test/copy.jpg": ["copy"],
        f"train/{names[0]}/0.jpg": ["copy"],
    }
    assert {"path": "test/new.jpg", "label": "", "split": "test"} in read_cleaned_rows(tmp_path / "out")


def test_audit_reports_dataset_without_faces(tmp_path, yunet):
    (tmp_path / "faces" / "Ann").mkdir(parents=True)
    Image.new("RGB", (64, 64)).save(tmp_path / "faces" / "Ann" / "blank.png")
    assert run_audit(tmp_path / "faces", tmp_path / "out")["Ann/blank.png"]["reason"] == "no_face"
    assert read_cleaned_rows(tmp_path / "out") == []


def test_audit_failure_leaves_nothing_and_deletes_abandoned_project(tmp_path):
    abandoned_root = tmp_path / "tmp" / "facemill-audit-project-killed"
    abandoned_root.mkdir(parents=True)
    (abandoned_root / "facemill.toml").touch()
    with pytest.raises(FacemillError, match="does not exist"):
        run_audit(tmp_path / "missing", tmp_path / "out")
    assert list(tmp_path.rglob("*")) == [tmp_path / "tmp"]


def test_select_output_directory_avoids_existing_files_and_source(tmp_path, monkeypatch):
    source = tmp_path / "faces"
    source.mkdir()
    (tmp_path / "facemill-audit").mkdir()
    (tmp_path / "cleaned.csv").touch()
    monkeypatch.chdir(source)
    assert audit.select_output_directory(None, [Path()]) == tmp_path / "facemill-audit-2"
    with pytest.raises(FacemillError, match="is inside"):
        audit.select_output_directory(Path("out"), [source])
    with pytest.raises(FacemillError, match="overwrites nothing"):
        audit.select_output_directory(tmp_path, [source])


def test_audit_command_passes_every_add_option_to_add_source():
    commands = typer.main.get_command(cli).commands
    add_names, audit_names = ({parameter.name for parameter in commands[name].params} for name in ("add", "audit"))
    assert add_names - audit_names == {"every"}
    assert add_names - {"source"} <= set(inspect.signature(add_source).parameters)
