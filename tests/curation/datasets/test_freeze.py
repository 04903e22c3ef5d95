import json
import shutil
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import delete, func, insert, select, update

from app import settings
from app.services import stages
from crawler.registry.add import add_source
from curation.catalog import curriculum
from curation.catalog.tables.collection import Person
from curation.catalog.tables.people import PersonAction
from curation.catalog.tables.splits import PersonSplit
from curation.config import loader
from curation.config.settings import FreezeSettings, GroupSettings
from curation.datasets.diff import diff_datasets
from curation.datasets.diff_history import diff_project_datasets
from curation.datasets.format import (
    CREDIT_COLUMNS,
    TEXTURE_FILE,
    FrozenDataset,
    Subset,
    compute_dataset_hash,
    write_dataset,
)
from curation.datasets.planner import plan_dataset
from curation.datasets.summary import describe_dataset
from curation.enums import ReviewAction, SourceRole
from curation.errors import FacemillError
from curation.faces import align
from curation.faces.embedding import embedders
from curation.project import Project
from curation.review import decisions
from curation.roster import import_roster, require_person_id
from tests.support import erasure_project, projects
from tests.support.decisions import commit_decisions
from trainer.data.sampling import WeightedEpochSampler
from trainer.data.tiles import TileRenderer, TileRequest
from trainer.data.training_set import TrainingSet
from trainer.settings import DataSettings


@pytest.fixture(scope="module")
def template_root(tmp_path_factory, yunet):
    """A directory with a curated `project` of 12 people, each of whom also has one unlabeled photo."""
    root = tmp_path_factory.mktemp("freeze")
    (root / "unlabeled").mkdir()
    for name in projects.copy_lfw_people(root / "photos", 12):
        shutil.copyfile(projects.get_lfw_photo_path(name, 8), root / "unlabeled" / f"{name}.jpg")
    projects.create_curated_project(root, {"photos": SourceRole.WEB, "unlabeled": SourceRole.UNLABELED})
    return root


@pytest.fixture
def names(template_root):
    """The people's directory names."""
    return sorted(path.name for path in (template_root / "photos").iterdir())


@pytest.fixture
def project(template_root, tmp_path):
    return Project(shutil.copytree(template_root / "project", tmp_path / "project"))


def freeze_dataset(project, name="v", **values):
    project_settings = loader.apply_overrides(settings.ProjectSettings(), {"freeze": values})
    return stages.freeze_dataset(project, name, project_settings, curated=True)


def test_freeze_separates_splits_and_gives_masked_copies_their_originals_fields(project):
    dataset = freeze_dataset(project, mask_share=1)
    samples = {sample.key: sample for sample in (dataset[index] for index in range(len(dataset)))}
    assert len(samples) == len(dataset)
    assert {sample.label for sample in samples.values() if sample.split == "train" and sample.label >= 0} == set(
        range(9)
    )
    assert {sample.label for sample in samples.values() if sample.split == "holdout"} == {9, 10, 11}
    copies = [sample for sample in samples.values() if sample.mask == "synthetic"]
    assert len(copies) > 0.45 * len(samples)
    for copy in copies:
        original = samples[copy.original]
        assert (copy.split, copy.label, copy.stage) == (original.split, original.label, original.stage)
        assert original.mask == "none"
        assert copy.jpeg != original.jpeg
    assert "Not balanced: nobody has a group" in describe_dataset(dataset)


def test_freeze_excludes_held_out_people_from_unlabeled_pool(project):
    samples = list(freeze_dataset(project))
    holdout_names = {sample.name.replace(" ", "_") for sample in samples if sample.split == "holdout"}
    pool = {sample.origin.removesuffix(".jpg") for sample in samples if sample.subset == "unlabeled"}
    assert len(pool) >= 8
    assert not pool & holdout_names


def test_freeze_stores_landmarks_that_align_each_crop(project):
    dataset = freeze_dataset(project, mask_share=0, holdout=0)
    labeled_rows = np.flatnonzero(dataset.read_column("label") >= 0)
    crops = [align.DLIB.crop_face(dataset.read_pixels(row), dataset.read_face(row)) for row in labeled_rows]
    vectors = embedders.load_embedder("dlib")(np.stack(crops))
    nearest = (vectors @ vectors.T - 2 * np.eye(len(labeled_rows))).argmax(axis=1)
    labels = dataset.read_column("label")[labeled_rows]
    assert (labels[nearest] != labels).sum() <= 1  # a kept profile may be nearest to someone else
    eyes = dataset.read_column("landmarks")[:, 36:42].mean(axis=1)
    assert np.median(np.linalg.norm(eyes - dataset.read_column("points")[:, 0], axis=1)) < 4


def test_freeze_without_clean_source_marks_half_of_each_person_clean(project):
    counts = Counter((sample.label, sample.subset) for sample in freeze_dataset(project, mask_share=0, holdout=0))
    for label in range(12):
        assert counts[label, "clean"] - counts[label, "web"] in (0, 1)


def test_freeze_is_deterministic_and_never_overwrites(project):
    first = freeze_dataset(project, "a")
    assert freeze_dataset(project, "b").hash == first.hash != freeze_dataset(project, "c", seed=1).hash
    assert freeze_dataset(project, "a").info == first.info
    with pytest.raises(FacemillError, match="never changes"):
        freeze_dataset(project, "a", seed=1)
    assert [freeze_dataset(project, None, seed=seed).directory.name for seed in (0, 1, 0)] == ["v1", "v2", "v1"]


def test_freeze_balances_declared_groups_and_keeps_people_without_group(project, names, tmp_path):

    import_groups(project, names[:10], ["Caucasian"] * 7 + ["Asian"] * 3, tmp_path)
    dataset = freeze_dataset(project, balance="sample", holdout=0, mask_share=0)
    person_counts = Counter(
        group for group, _ in {(sample.group, sample.label) for sample in dataset if sample.label >= 0}
    )
    assert person_counts == {"Caucasian": 3, "Asian": 3, None: 2}
    assert "African: 0 of 0 people" in describe_dataset(dataset)
    assert dataset.info["groups"]["Asian"]["people_short"] == 4
    assert dataset.info["removed"]["Caucasian"]["found"] == 42


def test_freeze_omits_default_groups_for_roster_with_custom_groups(project, names, tmp_path):
    import_groups(project, names, "AB" * 6, tmp_path)
    assert set(freeze_dataset(project, holdout=0, mask_share=0).info["groups"]) == {"A", "B"}


def test_freeze_applies_stage_order_and_pins(project, names):
    def freeze_stages(name):
        dataset = freeze_dataset(project, name, holdout=0, mask_share=0)
        return {(sample.name, sample.key): sample.stage for sample in dataset if sample.subset == "web"}

    old_stages = freeze_stages("a")
    pinned_name = names[0].replace("_", " ")
    assert set(old_stages.values()) == {0, 1, 2, 3}
    with project.catalog.write() as connection:
        curriculum.save_stage_order(connection, [3, 2, 1, 0], 4)
        curriculum.save_pin(connection, require_person_id(connection, pinned_name), "", 2, 4)
    assert freeze_stages("b") == {key: 2 if key[0] == pinned_name else 3 - stage for key, stage in old_stages.items()}


def test_freeze_rejects_uncollected_test_source(project, tmp_path):
    projects.copy_lfw_people(tmp_path / "test", 1)
    add_source(project, str(tmp_path / "test"), SourceRole.TEST)
    with pytest.raises(FacemillError, match="not collected yet"):
        freeze_dataset(project)


def test_freeze_filters_by_license(populated_project):
    dataset = freeze_dataset(populated_project, "free", licenses=["cc-by"], holdout=0, balance="none")
    assert set(dataset.read_column("license")) == {"CC BY 4.0", "CC BY 2.0"}
    assert dataset.info["left_out"]["under another licence"] > 50
    with pytest.raises(FacemillError, match=r"cc-by-nc-2.0 \(2\)"):
        freeze_dataset(populated_project, "none", licenses=["CC0"])


def get_splits(dataset):
    return {row["name"]: row["split"] for row in dataset.iter_rows(("name", "split")) if row["name"]}


def get_names_in_split(dataset, split):
    return sorted(name for name, person_split in get_splits(dataset).items() if person_split == split)


def find_person_id(project, name):
    with project.catalog.read() as connection:
        return connection.scalar(select(Person.id).filter_by(name=name))


def decide_photos(project, name, indices, action, to_person_id=None):
    rows = projects.get_rows_by_path(project)
    choices = [
        decisions.DecisionRequest(
            rows[f"{name.replace(' ', '_')}/{index}.jpg"]["id"], action, to_person_id=to_person_id
        )
        for index in indices
    ]
    commit_decisions(project, choices, "rita")


def test_freeze_keeps_every_split_when_people_are_added(project, tmp_path):
    first_dataset = freeze_dataset(project, "a", mask_share=0)
    projects.copy_lfw_people(tmp_path / "more", 8, photo_count=4, start=12)
    projects.add_and_collect(project, tmp_path / "more")
    projects.run_curation(project)
    expected_splits = get_splits(first_dataset)
    shutil.rmtree(first_dataset.directory)
    splits = get_splits(freeze_dataset(project, "b", mask_share=0))
    assert len(splits) == 20
    assert splits.items() >= expected_splits.items()


def test_freeze_assigns_new_splits_for_another_seed_and_restores_the_first(project):
    splits = [
        get_splits(freeze_dataset(project, name, mask_share=0, seed=seed))
        for name, seed in (("a", 0), ("b", 1), ("c", 0))
    ]
    assert splits[0] == splits[2] != splits[1]


def test_freeze_trains_on_a_trained_person_merged_into_a_held_out_one(project):
    dataset = freeze_dataset(project, "a", mask_share=0)
    trained_name = get_names_in_split(dataset, "train")[0]
    held_out_name, *other_held_out_names = get_names_in_split(dataset, "holdout")
    decisions.commit_person_decision(
        project,
        find_person_id(project, trained_name),
        PersonAction.MERGE,
        "rita",
        find_person_id(project, held_out_name),
    )
    assert get_names_in_split(freeze_dataset(project, "b", mask_share=0), "holdout") == other_held_out_names


def test_freeze_never_holds_out_a_new_person_made_of_trained_faces(project):
    dataset = freeze_dataset(project, "a", mask_share=0, holdout=0.5)
    decide_photos(project, get_names_in_split(dataset, "holdout")[0], range(6), ReviewAction.DROP)  # leaves a vacancy
    with project.catalog.write() as connection:
        person_id = connection.scalar(insert(Person).values(name="New", key="new").returning(Person.id))
    decide_photos(project, get_names_in_split(dataset, "train")[0], range(3), ReviewAction.REASSIGN, person_id)
    assert get_splits(freeze_dataset(project, "b", mask_share=0, holdout=0.5))["New"] == "train"


def test_freeze_takes_unrecorded_splits_from_the_newest_dataset(project):
    """Seed 1's dataset poses as the newest one of seed 0, so its splits differ from those of a new assignment."""
    oldest_dataset = freeze_dataset(project, "z", mask_share=0)
    newest_dataset = freeze_dataset(project, "a", mask_share=0, seed=1)
    newest_dataset.info["settings"]["freeze"]["seed"] = 0
    (newest_dataset.directory / "dataset.json").write_text(json.dumps(newest_dataset.info))
    expected_splits = get_splits(newest_dataset)
    assert expected_splits != get_splits(oldest_dataset)
    old_name = get_names_in_split(newest_dataset, "holdout")[0]
    expected_splits["Renamed"] = expected_splits.pop(old_name)
    with project.catalog.write() as connection:
        connection.execute(delete(PersonSplit))
        connection.execute(update(Person).filter_by(name=old_name).values(name="Renamed", key="renamed"))
    assert get_splits(freeze_dataset(project, "next", mask_share=0)) == expected_splits


def test_plan_dataset_agrees_with_freeze_and_records_nothing(project):
    recipe = stages.build_freeze_config(project, settings.ProjectSettings())
    with project.catalog.read() as connection:
        plan = plan_dataset(project, connection, recipe.model, recipe.freeze, recipe.groups)
    with project.catalog.read() as connection:
        assert connection.scalar(select(func.count()).select_from(PersonSplit)) == 0
    holdout_names = sorted(
        {plan.names[person_id] for person_id in plan.entries.person[plan.entries.is_holdout].tolist()}
    )
    assert get_names_in_split(freeze_dataset(project, mask_share=0), "holdout") == holdout_names


def import_groups(project, names, groups, tmp_path):
    lines = [f"{name},{group}" for name, group in zip(names, groups, strict=True)]
    (tmp_path / "roster.csv").write_text("\n".join(["name,group", *lines]))
    import_roster(project, tmp_path / "roster.csv")


def get_sample_images(dataset):
    return {(sample.photo, sample.mask, sample.jpeg) for sample in dataset}


@pytest.mark.parametrize("balance", ["sample", "weights"])
def test_freeze_after_dropping_one_photo_changes_only_that_photo_and_its_masked_copy(project, names, tmp_path, balance):
    import_groups(project, names, "AAAAABBBCCDD", tmp_path)
    first_dataset = freeze_dataset(project, "a", balance=balance, holdout=0)
    masked_sample = next(sample for sample in first_dataset if sample.group == "D" and sample.original)
    decide_photos(project, masked_sample.name, [masked_sample.origin[-5]], ReviewAction.DROP)
    projects.run_curation(project)
    second_dataset = freeze_dataset(project, "b", balance=balance, holdout=0)
    changed_samples = get_sample_images(first_dataset) ^ get_sample_images(second_dataset)
    assert [photo for photo, _, _ in changed_samples] == [masked_sample.photo] * 2


@pytest.mark.slow
def test_plan_after_dropping_any_photo_and_curating_changes_at_most_three_photos(project, names, tmp_path):
    import_groups(project, names, "AAAAABBBCCDD", tmp_path)
    first_photos = {
        balance: set(freeze_dataset(project, balance, balance=balance).read_column("photo"))
        for balance in ("sample", "weights")
    }
    project.catalog.engine.dispose()
    change_counts = {balance: Counter() for balance in first_photos}
    for name, index in product(names, range(6)):
        project_copy = Project(shutil.copytree(project.root, tmp_path / "copy"))
        decide_photos(project_copy, name, [index], ReviewAction.DROP)
        projects.run_curation(project_copy)
        for balance, photos in first_photos.items():
            with project_copy.catalog.read() as connection:
                plan = plan_dataset(project_copy, connection, "dlib", FreezeSettings(balance), GroupSettings())
            change_counts[balance][len(photos ^ {photo.hex() for photo in plan.entries.photo.tolist()})] += 1
        project_copy.catalog.engine.dispose()
        shutil.rmtree(project_copy.root)
    print(f"Number of drops, by the number of photos that changed: {change_counts}")
    assert all(1 <= max(counts) <= 3 for counts in change_counts.values())


def test_default_balance_drops_no_face_and_training_draws_groups_equally(project, names, tmp_path):
    import_groups(project, names, "AAAAAAAAABBB", tmp_path)
    dataset = freeze_dataset(project, holdout=0, mask_share=0)
    assert (dataset.info["people"], dataset.info["left_out"]) == (12, {})
    faces = TrainingSet(dataset, (Subset.CLEAN, Subset.WEB), DataSettings(), 0)
    drawn_faces = WeightedEpochSampler(faces, np.arange(len(faces)), 0, "test").sample_batch(0, 10 * len(faces)).faces
    assert np.mean(dataset.read_column("group")[faces.rows[drawn_faces]] == "B") == pytest.approx(0.5, abs=0.02)


def test_freeze_stores_no_absolute_path(project, template_root, names):
    dataset = freeze_dataset(project, mask_share=0)
    assert f"{names[0]}/0.jpg" in dataset.read_column("origin")
    assert str(template_root) not in repr([dataset.info, *dataset.iter_rows(CREDIT_COLUMNS)])


def freeze_with_texture(project, texture_path, color):
    Image.new("RGB", (32, 32), color).save(texture_path)
    values = {"freeze": {"mask_share": 0.1}, "mask": {"texture": str(texture_path)}}
    return stages.freeze_dataset(
        project, None, loader.apply_overrides(settings.ProjectSettings(), values), curated=True
    )


def test_freeze_fingerprints_the_texture_by_content(project, tmp_path):
    red_dataset = freeze_with_texture(project, tmp_path / "texture.png", "red")
    assert freeze_with_texture(project, tmp_path / "moved.png", "red").directory == red_dataset.directory
    blue_dataset = freeze_with_texture(project, tmp_path / "texture.png", "blue")
    shared_samples = get_sample_images(red_dataset) & get_sample_images(blue_dataset)
    assert {mask for _, mask, _ in shared_samples} == {"none"}


def test_freeze_resolves_relative_texture_against_project(project, tmp_path, monkeypatch):
    Image.new("RGB", (32, 32), "red").save(project.root / "fabric.png")
    Image.new("RGB", (32, 32), "blue").save(tmp_path / "fabric.png")
    (project.root / "facemill.toml").write_text('[freeze]\nmask_share = 0\n[mask]\ntexture = "fabric.png"\n')
    monkeypatch.chdir(tmp_path)
    dataset = stages.freeze_dataset(project, "v1", settings.load_settings(project.root), curated=True)
    assert dataset.read_texture() == (project.root / "fabric.png").read_bytes()


def test_dataset_trains_with_its_texture_elsewhere_and_after_an_erasure(project, names, tmp_path):
    directory = freeze_with_texture(project, tmp_path / "texture.png", "lime").directory
    (tmp_path / "texture.png").unlink()
    erasure_project.erase_subject(project, names[0])
    dataset = FrozenDataset(shutil.move(directory, tmp_path / "elsewhere"))
    assert len(dataset.hashes) == 2
    assert str(tmp_path) not in repr(dataset.info)
    assert compute_dataset_hash(dataset, dataset.read_texture()) == dataset.hash != compute_dataset_hash(dataset)
    rows = np.array([0])
    (tile,), _ = TileRenderer(dataset, rows, align.ARCFACE).render_tiles(TileRequest(rows, np.array([1])))
    red, green, blue = tile[:3, 93:103, 58:70].mean(axis=(1, 2))
    assert green > 1.5 * max(red, blue)

    (dataset.directory / TEXTURE_FILE).write_bytes(b"other content")
    with pytest.raises(FacemillError, match="mask-texture is damaged"):
        TileRenderer(dataset, rows, align.ARCFACE)


def test_diff_separates_decisions_from_sources_and_side_effects(project, names, tmp_path):
    import_groups(project, names, "AAAAAABBBBBB", tmp_path)
    options = {"balance": "sample", "holdout": 0, "mask_share": 0}
    freeze_dataset(project, "a", **options)
    dropped_name = names[-1].replace("_", " ")
    decide_photos(project, dropped_name, range(6), ReviewAction.DROP)
    (new_name,) = projects.copy_lfw_people(tmp_path / "more", 1, start=12)
    projects.add_and_collect(project, tmp_path / "more")
    projects.run_curation(project)
    freeze_dataset(project, "b", **options)

    result = diff_project_datasets(project, "a", "b")
    causes = json.loads(json.dumps(result.to_json()))["causes"]
    assert causes["decisions"] == {"added": {}, "removed": {dropped_name: 6}, "changed": {}}
    assert causes["sources"] == {"added": {new_name.replace("_", " "): 6}, "removed": {}, "changed": {}}
    (counterweight_name,) = causes["side_effects"]["removed"]
    assert counterweight_name.replace(" ", "_") in names[:6]
    assert result.removed == {dropped_name: 6, counterweight_name: 6}
    assert f"Decisions:\n  Faces removed: 6 (6 of {dropped_name})\nSources:" in "\n".join(result.format_lines())
    assert diff_project_datasets(project, "b", "a").causes["decisions"].added == {dropped_name: 6}


def test_diff_counts_a_pin_as_a_decision(project, names):
    dataset = freeze_dataset(project, "a", holdout=0, mask_share=0)
    sample = next(sample for sample in dataset if sample.subset == "web" and sample.stage == 0)
    with project.catalog.write() as connection:
        curriculum.save_pin(connection, require_person_id(connection, sample.name), sample.photo, 3, 4)
    freeze_dataset(project, "b", holdout=0, mask_share=0)
    assert diff_project_datasets(project, "a", "b").causes["decisions"].changed == {"stage": 1}


def test_diff_ignores_the_absolute_paths_of_format_1(project, tmp_path):
    dataset = freeze_with_texture(project, tmp_path / "texture.png", "red")
    summary = json.loads(json.dumps(dataset.info))
    summary["settings"]["mask"]["texture"] = str(tmp_path / "texture.png")
    old_samples = (replace(sample, origin=f"/photos/{sample.origin}") for sample in dataset)
    result = diff_datasets(write_dataset(tmp_path / "old", old_samples, summary), dataset)
    assert (result.added, result.removed, result.changed, result.settings) == ({}, {}, {}, {})
    assert result.format_lines()[-1].startswith("The same faces")
