import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

import pytest
from PIL import Image
from safetensors.numpy import load_file
from sqlalchemy import insert, select

from crawler.collect import collect_sources
from crawler.registry.add import add_source
from crawler.registry.manage import remove_source
from curation.catalog.tables.analysis import FacePair
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.people import PersonAction
from curation.catalog.tables.provenance import SubjectKind
from curation.catalog.tables.verdicts import Verdict
from curation.datasets.exports.writer import export_dataset
from curation.datasets.format import FrozenDataset
from curation.enums import ReviewAction
from curation.erasure import service
from curation.errors import FacemillError
from curation.files import run_records
from curation.project import Project
from curation.provenance.explain import explain_subject
from curation.provenance.integrity import verify_project
from curation.review import decisions
from curation.roster import require_person_id
from tests.support import http_server, projects, synthetic_datasets
from tests.support.erasure_project import (
    DEFAULT_SETTINGS,
    PERSON_DIRECTORY,
    PERSON_NAME,
    curate_and_freeze,
    erase_subject,
    find_photo_traces,
    read_all_project_bytes,
    record_decision,
)
from tests.support.small_runs import train_small_run
from trainer import runs


def assert_person_erased(project, traces):
    project_bytes = read_all_project_bytes(project)
    assert not [word for word in (b"bulon", b"quirk", b"zebby") if word in project_bytes.lower()]
    assert not [trace for trace in traces if trace in project_bytes]


def collect_files(project, directory, relative_paths):
    projects.add_and_collect(project, http_server.write_file_tree(directory, dict.fromkeys(relative_paths)))


def list_person_origins(template):
    tagged_origins = {f"{PERSON_DIRECTORY}/{name}.jpg" for name in (*range(5), "both")}
    other_origins = {f"{template.other_name}/both.jpg", f"{template.friend_name}/party.jpg"}
    return tagged_origins | other_origins | {f"{template.server.host}/0.jpg"}


@dataclass(frozen=True)
class CompletedErasure:
    """A project after `facemill forget`, and its state before."""

    project: Project
    output: str
    old_rows: dict
    old_samples: list
    traces: list[bytes]
    erased_hashes: set[str]
    """Includes the unlabeled photo, which is only withheld."""
    internal_export: Path
    external_export: Path


@pytest.fixture(scope="module")
def erasure(template, facemill, tmp_path_factory):
    root = tmp_path_factory.mktemp("erasure")
    project = template.copy_project(root / "project")
    internal_export = export_dataset(project, "v1", project.root / "out").directory
    external_export = export_dataset(project, "v1", root / "out", recipient="Lab").directory
    old_rows = projects.get_rows_by_path(project)
    old_samples = list(FrozenDataset(project.get_dataset_directory("v1")))
    traces = find_photo_traces(project, list_person_origins(template))
    erased_hashes = {old_rows[origin]["sha256"] for origin in {*list_person_origins(template), "pool/him.jpg"}}
    output = facemill("-C", project.root, "forget", "zebby", input="y\n").stdout
    yield CompletedErasure(
        project, output, old_rows, old_samples, traces, erased_hashes, internal_export, external_export
    )
    project.catalog.engine.dispose()


@pytest.fixture
def erased_project_copy(erasure, tmp_path):
    erasure.project.catalog.engine.dispose()
    project = Project(shutil.copytree(erasure.project.root, tmp_path / "copy"))
    yield project
    project.catalog.engine.dispose()


def test_forget_without_confirmation_erases_nothing(populated_project, facemill):
    old_rows = projects.get_rows_by_path(populated_project)
    result = facemill("-C", populated_project.root, "forget", "zebby", "--no-by-face", input="", code=1)
    assert "Nothing is erased" in result.stderr
    assert projects.get_rows_by_path(populated_project) == old_rows


def test_forget_leaves_no_trace_in_project_files(erasure):
    assert len(erasure.traces) > 30
    assert_person_erased(erasure.project, erasure.traces)
    assert (erasure.project.root / "logs/1.log").read_text() == "kept\n"


def test_forget_reports_exports_runs_and_face_matches(erasure):
    expected_texts = (str(erasure.external_export), "for Lab", "first", "1 found by face")
    assert [text for text in expected_texts if text not in erasure.output] == []


def test_forget_deletes_only_exports_inside_project(erasure):
    assert not erasure.internal_export.exists()
    assert erasure.external_export.exists()


def test_forget_changes_other_rows_only_by_redaction_and_review(template, erasure):
    expected_rows = {
        key: dict(row) for key, row in erasure.old_rows.items() if key not in list_person_origins(template)
    }
    expected_rows["pool/him.jpg"] |= {"state": "review", "reason": "like_erased"}
    expected_rows[f"{template.server.host}/1.jpg"] |= {"author": "[erased]"}
    assert projects.get_rows_by_path(erasure.project) == expected_rows


def test_forget_replaces_dataset_with_valid_successor(erasure):
    successor = FrozenDataset(erasure.project.get_dataset_directory("v1"))
    expected_samples = [sample for sample in erasure.old_samples if sample.photo not in erasure.erased_hashes]
    get_content = attrgetter("key", "name", "jpeg")
    assert list(map(get_content, successor)) == list(map(get_content, expected_samples))
    assert sorted(set(successor.read_column("label"))) == list(range(-1, 11))
    assert (successor.info["people"], len(successor.hashes)) == (11, 2)
    assert not verify_project(erasure.project).problems


def test_forget_blocks_person_from_roster_collection_and_freeze(template, erasure, erased_project_copy):
    project = erased_project_copy
    old_rows = projects.get_rows_by_path(project)
    request_count = len(template.server.requests)
    add_source(project, str(template.root / "urls.csv"), allow_hosts=["127.0.0.1"])
    projects.add_and_collect(project, template.root / "photos")
    import_result = http_server.import_roster_text(project, f"name\n{PERSON_NAME.upper()}\nNew Person\n")
    assert "blocks them: 1 person" in import_result.problems[0]

    rows = projects.run_curation(project)
    # The cohort has lost a person, so a weak match may change between kept and review.
    assert rows.keys() == old_rows.keys()
    assert [key for key in rows if (rows[key]["state"] == "dropped") != (old_rows[key]["state"] == "dropped")] == []
    assert len(template.server.requests) == request_count
    assert erasure.erased_hashes.isdisjoint(curate_and_freeze(project, "v2").read_column("photo"))
    assert_person_erased(project, erasure.traces)


def test_forget_is_idempotent_and_explain_reports_it(erased_project_copy):
    assert explain_subject(erased_project_copy, PERSON_NAME) == {"kind": "person", "erased": True}
    assert erase_subject(erased_project_copy, PERSON_NAME).preview.photo_count == 0


def test_forget_holds_unlabeled_lookalike_in_review_until_decision(erased_project_copy):
    row = projects.run_curation(erased_project_copy)["pool/him.jpg"]
    assert row["reason"] == "like_erased"
    record_decision(erased_project_copy, row["id"], ReviewAction.KEEP)
    assert projects.run_curation(erased_project_copy)["pool/him.jpg"]["state"] == "kept"


def test_erasure_marks_affected_runs_and_prevents_resume(populated_project):
    run_directory = populated_project.get_run_directory("first")
    derived_run = shutil.copytree(run_directory, populated_project.get_run_directory("derived"))
    record = run_records.try_read_record(derived_run)
    replace(record, dataset_hash=curate_and_freeze(populated_project, "nc", licenses=("CC BY-NC",)).hash).save()
    unrelated_run = shutil.copytree(derived_run, populated_project.get_run_directory("unrelated"))
    replace(run_records.try_read_record(derived_run), settings=record.settings | {"init": str(run_directory)}).save()
    weights = load_file(run_directory / run_records.CHECKPOINT_FILE)
    unrelated_hash = FrozenDataset(populated_project.get_dataset_directory("nc")).hash
    with runs.lock_run(run_directory), pytest.raises(FacemillError, match="first is training"):
        erase_subject(populated_project, PERSON_NAME)
    assert f"{PERSON_DIRECTORY}/0.jpg" in projects.get_rows_by_path(populated_project)

    assert [run.name for run in erase_subject(populated_project, PERSON_NAME).preview.runs] == ["derived", "first"]
    remaining_weights = load_file(run_directory / run_records.CHECKPOINT_FILE)
    assert "centres.active" in weights
    assert remaining_weights.keys() == {name for name in weights if name.startswith("network.")}
    assert "Erased data" in (run_directory / run_records.MODEL_CARD_FILE).read_text()
    assert run_records.try_read_record(derived_run).erased == f"{get_utc_now():%Y-%m-%d}"
    assert run_records.try_read_record(unrelated_run).erased is None
    assert FrozenDataset(populated_project.get_dataset_directory("nc")).hash == unrelated_hash
    successor = FrozenDataset(populated_project.get_dataset_directory("v1"))
    with pytest.raises(FacemillError, match="cannot resume"):
        train_small_run("arcface", successor, run_directory)


KILL_SCRIPT = """
import os, signal, sys
from pathlib import Path
from curation.erasure import datasets, files, service
from curation.project import Project

def kill_process(*arguments, **options):
    os.kill(os.getpid(), signal.SIGKILL)

def commit_and_patch(*arguments, commit_erasure=service._commit_erasure):
    commit_erasure(*arguments)
    setattr({owner}, "{function_name}", kill_process)

project = Project(Path(sys.argv[1]))
preview = service.preview_erasure(project, "Zebby", None, None)
service._commit_erasure = commit_and_patch
service.execute_erasure(project, preview)
"""


@pytest.mark.parametrize(
    ("owner", "function_name"),
    [
        ("files", "erase_project_files"),
        ("datasets", "_is_removed"),
        ("datasets.shutil", "rmtree"),
        ("type(project.catalog)", "wipe_free_space"),
    ],
)
def test_next_command_finishes_killed_erasure(template, populated_project, facemill, owner, function_name):
    origins = list_person_origins(template) - {f"{template.friend_name}/party.jpg"}
    traces = find_photo_traces(populated_project, origins)
    shutil.rmtree(populated_project.index_directory)
    script = KILL_SCRIPT.format(owner=owner, function_name=function_name)
    assert subprocess.run([sys.executable, "-c", script, populated_project.root]).returncode == -signal.SIGKILL
    assert "Finished an erasure" in facemill("-C", populated_project.root, "status").stderr
    assert_person_erased(populated_project, traces)
    assert [path.name for path in populated_project.datasets_directory.iterdir()] == ["v1"]
    assert not verify_project(populated_project).problems


def test_photo_erasure_removes_copies_and_blocks_renamed_file(template, populated_project, tmp_path):
    path = template.root / "photos" / template.remaining_names[3] / "0.jpg"
    erased_origins = {f"{template.remaining_names[3]}/0.jpg", "A/small.jpg"}
    http_server.write_file_tree(tmp_path / "more", {"A/x": b""})
    Image.open(path).resize((200, 200)).save(tmp_path / "more" / "A" / "small.jpg")
    add_source(populated_project, str(tmp_path / "more" / "A"), person=template.remaining_names[3])
    collect_sources(populated_project, DEFAULT_SETTINGS.collect)
    old_rows = projects.run_curation(populated_project)
    traces = find_photo_traces(populated_project, erased_origins)
    erase_subject(populated_project, str(path))
    assert old_rows.keys() - projects.get_rows_by_path(populated_project).keys() == erased_origins

    http_server.write_file_tree(tmp_path / "again", {"B/renamed.jpg": path.read_bytes(), "C/new.jpg": None})
    add_source(populated_project, str(tmp_path / "again"))
    assert collect_sources(populated_project, DEFAULT_SETTINGS.collect).failure_counts == {"erased": 1}
    assert not collect_sources(populated_project, DEFAULT_SETTINGS.collect).failure_counts
    assert "B/renamed.jpg" not in projects.get_rows_by_path(populated_project)
    assert not [trace for trace in traces if trace in read_all_project_bytes(populated_project)]


@pytest.mark.parametrize(("text", "digits"), [("pat LENS", "023"), ("{url}", "0123"), ("{url}/2.jpg", "2")])
def test_erasure_removes_and_blocks_author_site_or_url(template, populated_project, text, digits):
    text = text.format(url=template.server.url)
    erased_origins = {f"{template.server.host}/{digit}.jpg" for digit in digits}
    old_rows = projects.get_rows_by_path(populated_project)
    traces = find_photo_traces(populated_project, erased_origins)
    erase_subject(populated_project, text)
    request_count = len(template.server.requests)
    if len(digits) < 4:
        add_source(populated_project, str(template.root / "urls.csv"), allow_hosts=["127.0.0.1"])
    else:
        with pytest.raises(FacemillError, match="blocks them: 4 photos"):
            add_source(populated_project, str(template.root / "urls.csv"), allow_hosts=["127.0.0.1"])
    collect_sources(populated_project, DEFAULT_SETTINGS.collect)
    assert old_rows.keys() - projects.get_rows_by_path(populated_project).keys() == erased_origins
    assert len(template.server.requests) == request_count
    project_bytes = read_all_project_bytes(populated_project).lower()
    assert not [trace for trace in [*traces, text.encode()] if trace.lower() in project_bytes]


def test_erasure_removes_frozen_photos_of_removed_sources(populated_project):
    for source_id in (2, 3):
        remove_source(populated_project, source_id)
    erase_subject(populated_project, PERSON_NAME)
    assert_person_erased(populated_project, [])
    assert FrozenDataset(populated_project.get_dataset_directory("v1")).info["people"] == 11


def test_photo_erasure_follows_copies_transitively(template, populated_project):
    rows = projects.get_rows_by_path(populated_project)
    keys = [f"{name}/0.jpg" for name in template.remaining_names[:5]]
    with populated_project.catalog.write() as connection:
        faces = [connection.scalar(select(Verdict.face_id).filter_by(tag_id=rows[key]["id"])) for key in keys]
        pair_rows = [
            {"face_id": faces[index + 1], "other_id": faces[index], "likeness": similarity}
            for index, similarity in enumerate([1, 1, 1, 0])
        ]
        connection.execute(insert(FacePair), pair_rows)
    erase_subject(populated_project, rows[keys[1]]["sha256"])
    assert rows.keys() - projects.get_rows_by_path(populated_project).keys() == set(keys[:4])


def test_execute_erasure_rejects_stale_preview(populated_project, tmp_path):
    preview = service.preview_erasure(populated_project, PERSON_NAME)
    collect_files(populated_project, tmp_path / "more", ["A/1.jpg", "B/1.jpg"])
    with pytest.raises(FacemillError, match="has changed"):
        service.execute_erasure(populated_project, preview)
    assert f"{PERSON_DIRECTORY}/0.jpg" in projects.get_rows_by_path(populated_project)


@pytest.mark.parametrize("on_postgres", [False, True], ids=["sqlite", "postgres"])
def test_erasure_keeps_similar_names_and_namesakes(project, tmp_path):
    http_server.import_roster_text(project, "name,wikidata\nJo Ray,Q1\nJo Ray,Q2\n")
    directories = ["Ann Lee", "Mary Ann Lee", "Ann", "Lee", "7", "Jo Ray (Q1)", "Jo Ray (Q2)", "A Lee"]
    files = [f"{directory}/7.jpg" for directory in directories]
    files += ["Lee/with AnnLee01.jpg", "Lee/Ann's garden.jpg"]
    photos = tmp_path / "photos"
    collect_files(project, photos, files)
    with project.catalog.read() as connection:
        merged_ids = [require_person_id(connection, name) for name in ("A Lee", "Ann Lee")]
    decisions.commit_person_decision(project, merged_ids[0], PersonAction.MERGE, "rita", merged_ids[1])
    with pytest.raises(FacemillError, match="Wikidata id"):
        erase_subject(project, "Jo Ray")
    for name in ("ann_lee", "7", "Jo Ray (Q1)"):
        erase_subject(project, name)
    assert erase_subject(project, "Ann").remaining_mentions == [str(photos / "Lee/Ann's garden.jpg")]
    collect_files(project, photos, ["Ann Lee/new.jpg", "Ann Lee Smith/new.jpg", "Jo Ray (Q1)/new.jpg"])
    expected_origins = {
        "Mary Ann Lee/7.jpg",
        "Lee/7.jpg",
        "Lee/Ann's garden.jpg",
        "Jo Ray (Q2)/7.jpg",
        "Ann Lee Smith/new.jpg",
    }
    expected_origins.add("Lee/with AnnLee01.jpg")
    assert projects.get_rows_by_path(project).keys() == expected_origins
    assert len(list(project.store.iter_digests())) == len(expected_origins)
    http_server.import_roster_text(project, "name,wikidata\nJo Ray,Q1\nJo Ray,Q2\n")
    assert [person.wikidata for person in http_server.list_person_rows(project) if person.name == "Jo Ray"] == ["Q2"]


def test_erasure_removes_single_person_source_and_blocks_unknown_subjects(project, tmp_path):
    add_source(
        project, str(http_server.write_file_tree(tmp_path / PERSON_DIRECTORY, {"1.jpg": None})), person=PERSON_NAME
    )
    collect_sources(project, DEFAULT_SETTINGS.collect)
    project.store.put(stray := http_server.make_photo_bytes("left by a killed collect"))
    erase_subject(project, PERSON_NAME)
    assert_person_erased(project, [stray])
    with pytest.raises(FacemillError, match="--as"):
        erase_subject(project, "Ann Lee")
    erase_subject(project, "Ann Lee", SubjectKind.PERSON)
    erase_subject(project, "www.example.org", SubjectKind.SITE)
    rows = [
        "a.test/1,Ann Lee,",
        "a.test/1,Bo,",
        "a.test/2,Bo,Bo and Ann Lee",
        "cdn.example.org/3,Bo,",
        "notexample.org/4,Bo,",
    ]
    (tmp_path / "urls.csv").write_text("url,person,caption\n" + "".join(f"https://{row}\n" for row in rows))
    add_source(project, str(tmp_path / "urls.csv"))
    assert http_server.list_file_labels(project) == [("2", "Bo"), ("4", "Bo")]
    assert http_server.list_tag_rows(project)[0].caption == "Bo and [erased]"


@pytest.mark.parametrize("text", ["", " _ ", "%", "\udcff", "http://\udcff/x", "~nobody/x", "x" * 5000, "9" * 30, "."])
@pytest.mark.parametrize("on_postgres", [False, True], ids=["sqlite", "postgres"])
def test_erasure_rejects_unknown_subject(project, tmp_path, text):
    collect_files(project, tmp_path / "photos", ["Ann/1.jpg", "Bo/1.jpg"])
    for command in (erase_subject, explain_subject):
        with pytest.raises(FacemillError):
            command(project, text)
    assert len(projects.get_rows_by_path(project)) == 2


def test_erasure_distinguishes_names_by_vowel_signs(project, tmp_path):
    files = ["राम शर्मा/1.jpg", "Bo/रोमा शर्मा.jpg", "Bo/राम शर्मा.jpg"]
    projects.add_and_collect(project, http_server.write_file_tree(tmp_path / "photos", dict.fromkeys(files)))
    assert erase_subject(project, "राम शर्मा").preview.uncertain_origins == [
        str(tmp_path / "photos" / "Bo/राम शर्मा.jpg")
    ]
    assert projects.get_rows_by_path(project).keys() == {"Bo/रोमा शर्मा.jpg", "Bo/राम शर्मा.jpg"}


def test_erasure_blocks_name_as_alias(project):
    erase_subject(project, "Ann Lee", SubjectKind.PERSON)
    http_server.import_roster_text(project, "name,aliases\nBo Day,Ann Lee;Bobby\n")
    assert [person.aliases for person in http_server.list_person_rows(project)] == [["Bobby"]]


@pytest.mark.parametrize("name", ["index", "datasets/v1"])
def test_erasure_rejects_symlinked_directory_before_any_change(project, tmp_path, name):
    collect_files(project, tmp_path / "photos", ["Ann/1.jpg", "Bo/1.jpg"])
    synthetic_datasets.write_synthetic_dataset(project, "v1", synthetic_datasets.generate_samples(["Ann", "Bo"]))
    link = http_server.write_file_tree(project.root, {"index/x": b""}) / name
    link.symlink_to(link.rename(tmp_path / "elsewhere"))
    with pytest.raises(FacemillError, match=f"{name} is a link"):
        erase_subject(project, "Ann")
    assert len(projects.get_rows_by_path(Project(project.root))) == 2


def test_erasure_can_leave_empty_dataset(project):
    synthetic_datasets.write_synthetic_dataset(
        project, "v1", synthetic_datasets.generate_samples(["Ann"], unlabeled_count=0)
    )
    erase_subject(project, "Ann", SubjectKind.PERSON)
    assert len(FrozenDataset(project.get_dataset_directory("v1"))) == 0
    assert not verify_project(project).problems
