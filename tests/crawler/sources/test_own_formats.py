"""Facemill's own exports and frozen datasets as sources."""

import shutil
import tarfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from sqlalchemy import update

from app import settings
from app.demo.orl_faces import list_orl_faces
from app.services import stages
from crawler.collect import collect_sources
from crawler.registry.add import add_source
from curation.catalog.tables.analysis import FaceRow
from curation.datasets.exports.writer import FORMATS, export_dataset
from curation.datasets.format import FrozenDataset, MaskKind, Split, Subset
from curation.datasets.freeze import freeze_dataset
from curation.enums import SourceRole
from curation.erasure import service
from curation.errors import FacemillError
from curation.project import Project
from curation.roster import get_or_create_person
from tests import compatibility
from tests.support import projects
from tests.support.http_server import import_roster_text, list_person_rows, list_tag_rows
from tests.support.synthetic_datasets import generate_samples, write_synthetic_dataset

NAMES = ["Ann Lee", "=Bo", "Ann Lee", "Zoë Day"]
EXPECTED_NAMES = ["Ann Lee", "=Bo", "Ann Lee (2)", "Zoë Day"]
COMPARED_COLUMNS = ("name", "split", "group", "mask", "author", "license", "page")
DEFAULT_SETTINGS = settings.ProjectSettings()


def create_project(root):
    settings.create_settings_file(root)
    return Project(root)


def add_and_collect(project, path):
    result = add_source(project, str(path))
    assert not collect_sources(project, DEFAULT_SETTINGS.collect).failure_counts
    return result


def erase_subject(project, text, kind=None):
    service.execute_erasure(project, service.preview_erasure(project, text, kind, None, None))


def generate_weighted_samples():
    """The first person's faces are repeated by exports, and each person's second face has a real mask."""
    for sample in generate_samples(NAMES[:3], NAMES[3:], photo_count=4):
        mask = MaskKind.REAL if sample.photo[:20].endswith("1") else sample.mask
        yield replace(sample, weight=3 if sample.label == 0 else 1, mask=mask, photo=f"{sample.photo[:-1]}a")


ORIGINAL_SAMPLES = [
    sample for sample in generate_weighted_samples() if not sample.original and sample.subset is not Subset.DOUBTFUL
]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The directory of a synthetic dataset and of its export in each format."""
    root = tmp_path_factory.mktemp("outputs")
    project = create_project(root / "project")
    directories = {"dataset": write_synthetic_dataset(project, "v1", generate_weighted_samples()).directory}
    for name in FORMATS:
        result = export_dataset(project, "v1", root / name, name, groups=True)
        assert result.has_repeats
        directories[name] = result.directory
    directories["pseudonyms"] = export_dataset(project, "v1", root / "pseudonyms", pseudonyms=True).directory
    return directories


@pytest.mark.parametrize("output_name", ["dataset", *FORMATS])
def test_add_lists_each_face_of_own_output_once(project, outputs, output_name):
    result = add_and_collect(project, outputs[output_name])
    assert result.role is SourceRole.CLEAN
    assert not any("name nobody" in note for note in result.notes)
    rows = {row.original_sha256: row for row in list_tag_rows(project)}
    assert len(rows) == result.stats.photo_count == len(ORIGINAL_SAMPLES)
    for sample in ORIGINAL_SAMPLES:
        row = rows[sample.photo]
        expected_split = sample.split if sample.name else "unlabeled"
        assert (row.name, row.split) == (EXPECTED_NAMES[sample.label] if sample.name else None, expected_split)
        assert (row.mask, row.author, row.license, row.page) == (
            sample.mask,
            sample.author,
            sample.license,
            sample.page,
        )
        assert row.is_aligned == (output_name == "recordio")
        assert row.is_aligned or project.store.get(row.sha256) == sample.jpeg
        assert row.item == sample.origin or not sample.page
    groups = [(person.name, person.declared_group) for person in list_person_rows(project)]
    assert sorted(groups) == sorted(zip(EXPECTED_NAMES, ["Asian", "African"] * 2, strict=True))
    assert add_and_collect(project, outputs[output_name]).stats.new_photo_count == 0


def test_add_lists_each_face_of_pseudonymous_export_once(project, outputs):
    result = add_and_collect(project, outputs["pseudonyms"])
    assert (result.stats.photo_count, len(result.stats.person_ids)) == (len(ORIGINAL_SAMPLES), len(NAMES))


@pytest.mark.parametrize(
    "part", ["folders/train", "huggingface/train", "recordio/train.rec", "webdataset/train-000000.tar"]
)
def test_add_reads_part_of_export(project, outputs, part):
    output_name, _, relative_path = part.partition("/")
    add_and_collect(project, outputs[output_name] / relative_path)
    assert Counter(row.name for row in list_tag_rows(project)) == dict.fromkeys(EXPECTED_NAMES[:3], 3)


def test_add_reads_shard_without_its_export(project, outputs, tmp_path):
    add_and_collect(project, shutil.copy(outputs["webdataset"] / "holdout-000000.tar", tmp_path))
    rows = Counter((row.name, row.split, row.mask) for row in list_tag_rows(project))
    assert rows == {("Zoë Day", "holdout", "none"): 3, ("Zoë Day", "holdout", "real"): 1}


def test_add_reports_missing_files_and_reads_none_outside_export(project, outputs, tmp_path):
    directory = shutil.copytree(outputs["folders"], tmp_path / "export")
    shutil.move(directory / "unlabeled", tmp_path / "outside")
    table_path = directory / "attribution.csv"
    table_path.write_text(table_path.read_text("utf-8").replace("\nunlabeled/", "\n../outside/"), "utf-8")
    result = add_and_collect(project, directory)
    assert result.stats.photo_count == len(ORIGINAL_SAMPLES) - 2
    assert any("not in the export: 2 photos" in note for note in result.notes)


def test_add_rejects_zipped_or_wrapped_export(project, outputs, tmp_path):
    shutil.copytree(outputs["folders"], tmp_path / "wrapper/export")
    for path in (shutil.make_archive(tmp_path / "export", "zip", tmp_path / "wrapper"), tmp_path / "wrapper"):
        with pytest.raises(FacemillError, match="contains a Facemill export"):
            add_source(project, str(path))


def test_add_blocks_erased_people_and_photos_in_every_format(project, outputs):
    with project.catalog.write() as connection:
        get_or_create_person(connection, "Zoë Day")
    erase_subject(project, "Zoë Day")
    erased_hashes = {ORIGINAL_SAMPLES[-1].photo, ORIGINAL_SAMPLES[-2].photo, ORIGINAL_SAMPLES[3].photo}
    erase_subject(project, ORIGINAL_SAMPLES[-1].photo, service.SubjectKind.PHOTO)
    add_and_collect(project, outputs["folders"])
    [pool_row] = [row for row in list_tag_rows(project) if row.name is None]
    erase_subject(project, pool_row.origin)
    erase_subject(project, ORIGINAL_SAMPLES[3].origin)
    add_and_collect(project, outputs["recordio"])
    add_and_collect(project, outputs["dataset"])
    remaining_hashes = {sample.photo for sample in ORIGINAL_SAMPLES if sample.split is Split.TRAIN} - erased_hashes
    assert Counter(row.original_sha256 for row in list_tag_rows(project)) == dict.fromkeys(remaining_hashes, 3)


def count_samples(dataset, columns=COMPARED_COLUMNS):
    rows = dataset.iter_rows((*columns, "subset"))
    return Counter(tuple(map(row.get, columns)) for row in rows if row["subset"] != Subset.DOUBTFUL)


@pytest.mark.slow
def test_add_reads_dataset_and_export_of_release_0_1(tmp_path):
    with tarfile.open(Path(compatibility.__file__).with_name("release-0.1.tar.xz")) as archive:
        members = [member for member in archive if member.name.startswith(("project/datasets", "project/exports"))]
        archive.extractall(tmp_path, members, filter="data")
    dataset = FrozenDataset(tmp_path / "project/datasets/v1")
    assert dataset.info["format"] == 1
    expected = Counter(
        (sample.split if sample.name else "unlabeled", sample.mask, sample.license)
        for sample in dataset
        if not sample.original and sample.subset is not Subset.DOUBTFUL
    )
    person_count = len(set(dataset.read_column("name")) - {None})
    for directory_name in ("datasets", "exports"):
        project = create_project(tmp_path / f"from-{directory_name}")
        result = add_and_collect(project, tmp_path / "project" / directory_name / "v1")
        assert Counter((row.split, row.mask, row.license) for row in list_tag_rows(project)) == expected
        assert len(result.stats.person_ids) == person_count


def freeze_project(project):
    recipe = stages.build_freeze_config(project, DEFAULT_SETTINGS)
    return freeze_dataset(project, "v1", recipe, projects.InlineExecutor(project))


@pytest.fixture(scope="module")
def frozen_project(yunet, tmp_path_factory):
    """Six people in two groups, and a pool. One bare face is flagged as masked, which no classifier would repeat."""
    root = tmp_path_factory.mktemp("frozen")
    people = [paths for paths in list_orl_faces().values() if len(paths) >= 8]
    for index, paths in enumerate(people[:8]):
        directory = root / (f"photos/Person {'ABCDEF'[index]}" if index < 6 else "pool")
        directory.mkdir(parents=True, exist_ok=True)
        for path in paths[: 3 if index < 6 else 1]:
            Image.open(path).save(directory / f"{index}-{path.stem}.png")
    project = create_project(root / "project")
    import_roster_text(project, "name,group\n" + "".join(f"Person {name},{name < 'C'}\n" for name in "ABCDEF"))
    add_source(project, str(root / "photos"), SourceRole.CLEAN, license="CC0")
    projects.add_and_collect(project, root / "pool", SourceRole.UNLABELED)
    projects.run_curation(project)
    with project.catalog.write() as connection:
        connection.execute(update(FaceRow).filter_by(id=1).values(masked=True))
    counts = count_samples(freeze_project(project), ("split", "mask"))
    assert {split for split, _ in counts} == set(Split)
    assert {mask for _, mask in counts} == set(MaskKind)
    return project


@pytest.mark.parametrize("output_name", [pytest.param("dataset", marks=pytest.mark.slow), "webdataset"])
def test_freeze_of_added_output_has_same_people_splits_groups_and_masks(frozen_project, project, tmp_path, output_name):
    directory = frozen_project.get_dataset_directory("v1")
    expected = count_samples(FrozenDataset(directory))
    assert any(name is None for name, *_ in expected)
    if output_name != "dataset":
        directory = export_dataset(frozen_project, "v1", tmp_path / "out", output_name, groups=True).directory
    add_and_collect(project, directory)
    projects.run_curation(project)
    assert count_samples(freeze_project(project)) == expected
