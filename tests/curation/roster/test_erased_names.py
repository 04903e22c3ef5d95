"""Erasure follows ids and faces, and an erased name does not return."""

import shutil

import pytest
from sqlalchemy import select

from crawler.registry.add import add_source
from crawler.registry.manage import find_source_id, remove_source
from curation import roster
from curation.catalog.tables.collection import Sighting
from curation.catalog.tables.provenance import SubjectKind
from curation.datasets.format import FrozenDataset
from curation.enums import ReviewAction
from curation.erasure import service
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from curation.provenance.integrity import verify_project
from curation.roster import ErasedNameError, PersonRecord
from curation.steps.analyze import AnalyzeStep
from tests.support import http_server, projects, synthetic_datasets
from tests.support.erasure_project import DEFAULT_SETTINGS, compose_group_photo, erase_subject
from tests.support.roster_scenario import (
    add_photos,
    collect_sources,
    decide_photos,
    freeze_locally,
    get_owners,
    get_person_id,
    list_names,
)

COLLIDING_PATHS = {
    "Wei Li": "Li_Wei/Li_Wei_0001.jpg",
    "Li Na": "Lina_Medina/lina_0001.jpg",
    "Ann Lee": "Mary_Ann_Lee/Mary_Ann_Lee_0001.jpg",
    "José Díaz": "Jose_Diaz/Jose_Diaz_0001.jpg",
    "Agent 7": "Agent_77/Agent_77_0001.jpg",
    "李娜": "娜李/娜李_0001.jpg",
}


def test_forget_keeps_photos_with_colliding_paths(backend_project, tmp_path):
    project = backend_project
    remaining_paths = list(COLLIDING_PATHS.values())
    add_photos(project, tmp_path / "photos", [*remaining_paths, *(f"{name}/1.jpg" for name in COLLIDING_PATHS)])
    expected_hashes = {projects.get_rows_by_path(project)[path]["sha256"] for path in remaining_paths}
    samples = synthetic_datasets.generate_samples(["Li Wei", "Lina Medina", "Jose Diaz"])
    dataset_hash = synthetic_datasets.write_synthetic_dataset(project, "v1", samples).hash
    log_text = "".join(f"stored /data/{path}\n" for path in remaining_paths)
    http_server.write_file_tree(project.root, {"logs/1.log": f"{log_text}stored /data/Wei_Li/1.jpg\n".encode()})

    for name in COLLIDING_PATHS:
        preview = erase_subject(project, name).preview
        assert (preview.photo_count, preview.other_losses, preview.uncertain_origins) == (1, {}, [])

    assert projects.get_rows_by_path(project).keys() == set(remaining_paths)
    assert set(project.store.iter_digests()) == expected_hashes
    assert FrozenDataset(project.get_dataset_directory("v1")).hash == dataset_hash
    assert (project.root / "logs/1.log").read_text("utf-8") == log_text
    new_paths = [path.replace("0001", "0002") for path in remaining_paths]
    add_photos(project, tmp_path / "photos", [*new_paths, *(f"{name}/2.jpg" for name in COLLIDING_PATHS)])
    assert projects.get_rows_by_path(project).keys() == {*remaining_paths, *new_paths}


def test_collect_accepts_colliding_names_added_after_erasure(backend_project, tmp_path):
    for name in ("Wei Li", "Li Na", "Ann Lee", "Agent 7", "李娜"):
        erase_subject(backend_project, name, SubjectKind.PERSON)
    paths = {*COLLIDING_PATHS.values(), "李娜娜/1.jpg"} - {COLLIDING_PATHS["José Díaz"]}
    add_photos(backend_project, tmp_path / "photos", paths)
    assert projects.get_rows_by_path(backend_project).keys() == paths


def test_forget_matches_paths_of_unowned_photos_only(backend_project, tmp_path):
    add_photos(backend_project, tmp_path / "photos", ["Al Gore/1.jpg", "Bo/with Al Gore.jpg", "Al_Gore_speech.jpg"])
    preview = erase_subject(backend_project, "Al Gore").preview
    assert preview.uncertain_origins == [str(tmp_path / "photos/Bo/with Al Gore.jpg")]
    add_photos(backend_project, tmp_path / "photos", ["al-gore-2.jpg"])
    assert get_owners(backend_project) == {"Bo/with Al Gore.jpg": "Bo"}


def test_forget_keeps_reassigned_faces_and_reports_other_losses(yunet, backend_project, tmp_path):
    project = backend_project
    directory = tmp_path / "photos"
    subject, second_name, friend, *_ = projects.copy_lfw_people(directory, 5, photo_count=4)
    shutil.rmtree(directory / second_name)
    moved_paths = [f"{subject}/moved{index}.jpg" for index in range(3)]
    for index, path in enumerate(moved_paths):
        shutil.copyfile(projects.get_lfw_photo_path(second_name, index), directory / path)
    shutil.copyfile(directory / friend / "0.jpg", directory / subject / "misfiled.jpg")
    group_photo = compose_group_photo(projects.get_lfw_photo_path(friend, 5), projects.get_lfw_photo_path(subject, 5))
    http_server.write_file_tree(directory, {f"{subject}/both.jpg": group_photo, f"{friend}/both.jpg": group_photo})
    projects.add_and_collect(project, directory)
    projects.run_curation(project)
    decide_photos(project, moved_paths, ReviewAction.REASSIGN, "Second Person")
    freeze_locally(project, "v1")

    preview = service.preview_erasure(project, subject)
    assert [line.strip() for line in preview.format_lines() if friend.replace("_", " ") in line] == [
        f"{friend.replace('_', ' ')}: 1 photo also tagged with the erased person"
    ]
    assert (preview.photo_count, preview.reassigned_count) == (5, 3)
    service.execute_erasure(project, preview)

    collect_sources(project)
    rows = projects.run_curation(project)
    assert sorted(path for path in rows if path.startswith(subject)) == moved_paths
    assert {(rows[path]["name"], rows[path]["person"], rows[path]["state"]) for path in moved_paths} == {
        ("Second Person", "Second Person", "kept")
    }
    assert f"{friend}/0.jpg" in rows
    assert f"{friend}/both.jpg" not in rows
    moved_hashes = {rows[path]["sha256"] for path in moved_paths}
    for dataset in (FrozenDataset(project.get_dataset_directory("v1")), freeze_locally(project, "v2")):
        assert {sample.photo for sample in dataset if sample.name == "Second Person"} == moved_hashes
    assert not verify_project(project).problems


def test_forget_before_curation_keeps_photos_of_misfiled_person(yunet, project, tmp_path):
    directory = tmp_path / "photos"
    owner, host, *_ = projects.copy_lfw_people(directory, 7, photo_count=3)
    (subject,) = projects.copy_lfw_people(directory, 1, photo_count=1, start=7)
    shutil.copyfile(projects.get_lfw_photo_path(owner, 4), directory / subject / "misfiled.jpg")
    group_photo = compose_group_photo(projects.get_lfw_photo_path(host, 5), projects.get_lfw_photo_path(owner, 5))
    http_server.write_file_tree(directory, {f"{host}/party.jpg": group_photo})
    projects.add_and_collect(project, directory)
    expected_paths = {path for path in projects.get_rows_by_path(project) if not path.startswith(subject)}
    model_name = embedders.get_model_name(DEFAULT_SETTINGS.curate.embedder)
    projects.InlineExecutor(project).run_step(AnalyzeStep(project.store, DEFAULT_SETTINGS.curate, model_name))
    erase_subject(project, subject, by_face=True)
    assert projects.get_rows_by_path(project).keys() == expected_paths


def test_forget_keeps_reassigned_face_of_single_person_source(yunet, project, tmp_path):
    (name,) = projects.copy_lfw_people(tmp_path / "photos", 1, photo_count=2)
    add_source(project, str(tmp_path / "photos" / name), person="Al Gore")
    collect_sources(project)
    projects.run_curation(project)
    decide_photos(project, [f"{name}/0.jpg"], ReviewAction.REASSIGN, "Li Na")
    erase_subject(project, "Al Gore")
    collect_sources(project)
    assert get_owners(project) == {f"{name}/0.jpg": "Li Na"}


def test_forget_keeps_misfiled_photo_that_only_a_dataset_attributes(yunet, project, tmp_path):
    owner, subject = projects.copy_lfw_people(tmp_path / "first", 2, photo_count=3)
    shutil.move(tmp_path / "first" / subject, http_server.write_file_tree(tmp_path / "second", {"Bo/1.jpg": None}))
    projects.add_and_collect(project, tmp_path / "first")
    dataset_hash = freeze_locally(project, "v1").hash
    remove_source(project, find_source_id(project, str(tmp_path / "first")))
    shutil.copyfile(tmp_path / "first" / owner / "0.jpg", tmp_path / "second" / subject / "misfiled.jpg")
    projects.add_and_collect(project, tmp_path / "second")
    projects.run_curation(project)
    decide_photos(project, [f"{subject}/misfiled.jpg"], ReviewAction.DROP)
    erase_subject(project, subject)
    assert FrozenDataset(project.get_dataset_directory("v1")).hash == dataset_hash
    assert get_owners(project) == {"Bo/1.jpg": "Bo"}


def test_collect_blocks_variants_and_defers_near_names(backend_project, tmp_path, capsys):
    project = backend_project
    add_photos(project, tmp_path / "photos", ["Al Gore/1.jpg", "Bo/1.jpg"])
    erase_subject(project, "Al Gore")
    variants = ["al-gore", "Al Goré", "AlGore", "Al. Gore", "\u200eAl Gore"]
    add_photos(project, tmp_path / "photos", [f"{name}/2.jpg" for name in (*variants, "Al Gore 2", "Gore, Al")])
    assert list_names(project) == ["Bo"]
    assert "Waiting for your answer: 1 photo. 'Al Gore 2'" in capsys.readouterr().err

    roster.confirm_different_person(project, "Al Gore 2")
    roster.confirm_erased_person(project, "Gore, Al")
    collect_sources(project)
    assert get_owners(project) == {"Bo/1.jpg": "Bo", "Al Gore 2/2.jpg": "Al Gore 2"}
    assert "Waiting" not in capsys.readouterr().err
    with pytest.raises(ErasedNameError):
        roster.confirm_different_person(project, "al gore")


def test_resolve_command_answers_near_name(project, facemill):
    erase_subject(project, "Al Gore", SubjectKind.PERSON)
    result = facemill("-C", project.root, "resolve", "Bo Day", "--different-person", code=1)
    assert "not similar to any erased name" in result.stderr
    facemill("-C", project.root, "resolve", "Al Gore 2", "--different-person")
    assert list_names(project) == ["Al Gore 2"]


def test_roster_writers_refuse_erased_name(backend_project, tmp_path):
    project = backend_project
    roster.import_records(project, [PersonRecord("Al Gore", wikidata="Q19673"), PersonRecord("Bo")])
    erase_subject(project, "Al Gore")
    person_id = get_person_id(project, "Bo")
    for name in ("Al Gore", "al-goré", "Al Gore 2"):
        with pytest.raises(ErasedNameError), project.catalog.write() as connection:
            roster.get_or_create_person(connection, name)
        for edit in ({"name": name}, {"aliases": [name]}):
            with pytest.raises(ErasedNameError):
                roster.edit_people(project, {person_id: edit})
        assert roster.import_records(project, [PersonRecord(name), PersonRecord("Bo", aliases=(name,))]).problems
        with pytest.raises(FacemillError, match="erased"):
            add_source(project, "https://photos.invalid/team", person=name)
    with pytest.raises(ErasedNameError):
        roster.edit_people(project, {person_id: {"wikidata": "q19673"}})
    assert [(person.name, person.aliases, person.wikidata) for person in http_server.list_person_rows(project)] == [
        ("Bo", [], None)
    ]


def test_forget_blocks_former_name(backend_project):
    project = backend_project
    roster.import_records(project, [PersonRecord("Bob Hope")])
    roster.edit_people(project, {get_person_id(project, "Bob Hope"): {"name": "Robert Hope"}})
    roster.edit_people(project, {get_person_id(project, "Bob Hope"): {"aliases": []}})
    erase_subject(project, "Robert Hope")
    assert roster.import_records(project, [PersonRecord("Bob Hope")]).added == 0


def test_forget_blocks_numeric_label_in_its_source_only(backend_project, tmp_path):
    project = backend_project
    add_photos(project, tmp_path / "first", ["0/a.jpg", "1/a.jpg"])
    erase_subject(project, "0")
    add_photos(project, tmp_path / "first", ["0/b.jpg"])
    add_photos(project, tmp_path / "second", ["0/c.jpg", "1/c.jpg"])
    assert projects.get_rows_by_path(project).keys() == {"1/a.jpg", "0/c.jpg", "1/c.jpg"}
    with pytest.raises(FacemillError, match="2 sources have the label '1'"):
        erase_subject(project, "1")


def test_add_source_skips_caption_with_erased_name(project, tmp_path):
    roster.import_records(project, [PersonRecord("Bo Day")])
    erase_subject(project, "Ann Lee", SubjectKind.PERSON)
    rows = ["url,caption", "https://photos.invalid/1,Bo Day and Ann Lee", "https://photos.invalid/2,Bo Day alone"]
    (tmp_path / "urls.csv").write_text("\n".join(rows))
    add_source(project, str(tmp_path / "urls.csv"))
    with project.catalog.read() as connection:
        assert connection.scalars(select(Sighting.origin)).all() == ["https://photos.invalid/2"]
