"""Holdout metrics exclude the people whom a model's ancestors trained on."""

import json
import shutil
from dataclasses import replace

import pytest

from curation.catalog.tombstones import Tombstones
from curation.datasets.format import Split, Subset, write_dataset
from curation.erasure.runs import mark_run_erased
from curation.files import run_records
from tests.support.small_runs import skip_export, train_small_run
from trainer import runs
from trainer.evaluation.holdout import evaluate_holdout
from trainer.evaluation.holdout_curves import measure_curves
from trainer.lineage import TrainingDigests, collect_run_digests
from trainer.summary import format_summary

MINIMAL_OVERRIDES = {"steps": 1, "mirror": False, "data.masks": 0}


def write_split_dataset(
    directory, samples, training_people, holdout_people, name_prefix="Person", photo_prefix="photo"
):
    """The people of `holdout_people` get the last labels, in that order."""
    selected_samples = [
        replace(
            sample,
            label=label,
            name=f"{name_prefix} {chr(ord('A') + person)}",
            photo=f"{photo_prefix}-{sample.key}",
            subset=Subset.CLEAN,
            split=Split.HOLDOUT if person in holdout_people else Split.TRAIN,
        )
        for label, person in enumerate([*training_people, *holdout_people])
        for sample in samples
        if sample.label == person and sample.original is None
    ]
    return write_dataset(directory, selected_samples, {})


def train_run(dataset, directory, init=None):
    return train_small_run("arcface", dataset, directory, MINIMAL_OVERRIDES | ({"init": str(init)} if init else {}))


def downgrade_run(directory):
    """Remove what version 0.1.0 did not write."""
    record = json.loads((directory / runs.RECORD_FILE).read_text())
    del record["ancestors"], record["result"]["excluded_people"], record["result"]["unchecked_ancestors"]
    (directory / runs.RECORD_FILE).write_text(json.dumps(record))
    (directory / run_records.TRAINING_DIGESTS_FILE).unlink()


@pytest.fixture(scope="module")
def trained_project(samples, tmp_path_factory):
    """`first` trained on people 0 and 1, and `second` fine-tuned it with 2 and 3."""
    root = tmp_path_factory.mktemp("lineage")
    first_dataset = write_split_dataset(root / "datasets/v1", samples, [0, 1], [7, 8])
    second_dataset = write_split_dataset(root / "datasets/v2", samples, [2, 3], [7, 8])
    with skip_export():
        first_run = train_run(first_dataset, root / "runs/first")
    train_run(second_dataset, root / "runs/second", first_run.folder)
    return root


@pytest.fixture
def next_dataset(samples, tmp_path):
    """In another project, under other names. It holds out one person of each earlier_dataset run, and two new ones."""
    return write_split_dataset(tmp_path / "node/data", samples, [4, 5], [0, 2, 7, 8], name_prefix="Renamed")


def test_train_excludes_ancestors_people_with_only_parent_directory(trained_project, next_dataset, tmp_path):
    parent = shutil.copytree(trained_project / "runs/second", tmp_path / "node/parent")
    record = runs.read(parent)
    replace(record, settings=record.settings | {"init": "/absent/first"}).save()
    run = train_run(next_dataset, tmp_path / "node/out", parent)
    shutil.rmtree(parent)

    holdout = run.result["holdout"]
    assert (holdout["people"], run.result["excluded_people"], run.result["unchecked_ancestors"]) == (2, 2, 0)
    assert "leave out 2 people" in format_summary(run)
    assert "leave out 2 people" in (run.folder / runs.MODEL_CARD_FILE).read_text()
    assert run.result["threshold"] == holdout["threshold"]
    assert evaluate_holdout(str(run.model), next_dataset.directory).people == 2
    assert sum(row["pairs"] for row in measure_curves(next_dataset, run)["groups"]) == holdout["pairs"]
    assert not [path for path in run.folder.rglob("*.*") if b"Renamed" in path.read_bytes()]


@pytest.mark.usefixtures("without_export")
def test_train_excludes_people_of_legacy_ancestors(trained_project, next_dataset, tmp_path):
    project = shutil.copytree(trained_project, tmp_path / "legacy")
    record = runs.read(project / "runs/second")
    replace(record, settings=record.settings | {"init": str(project / "runs/first")}).save()
    for name in ("first", "second"):
        downgrade_run(project / "runs" / name)
    assert "may have trained on its held-out people" in format_summary(runs.read(project / "runs/second"))
    shutil.rmtree(project / "datasets/v2")

    run = train_run(next_dataset, tmp_path / "node/out", project / "runs/second")
    assert (run.result["excluded_people"], run.result["unchecked_ancestors"]) == (1, 1)
    assert runs.UNCHECKED_ANCESTORS_CAVEAT in format_summary(run)


@pytest.mark.usefixtures("without_export")
def test_train_reports_no_accuracy_when_ancestors_trained_on_everyone(trained_project, samples, tmp_path):
    dataset = write_split_dataset(tmp_path / "data", samples, [4, 5], [0, 1, 2])
    run = train_run(dataset, tmp_path / "out", trained_project / "runs/second" / runs.WEIGHTS_FILE)
    assert (run.result["holdout"], run.result["excluded_people"]) == (None, 3)


def test_find_trained_labels_matches_name_with_new_photos(samples, tmp_path):
    earlier_dataset = write_split_dataset(tmp_path / "a", samples, [0, 1], [7], name_prefix="Zoë")
    later_dataset = write_split_dataset(tmp_path / "b", samples, [4], [7, 1], name_prefix="zoe_", photo_prefix="new")
    assert TrainingDigests.from_dataset(earlier_dataset, "arcface").find_trained_labels(later_dataset) == {2}


def test_find_trained_labels_matches_person_merged_into_held_out_one(samples, tmp_path):
    earlier_dataset = write_split_dataset(tmp_path / "a", samples, [0, 1], [7, 8])
    merged_samples = [
        replace(sample, label=2, name="Person H", split=Split.HOLDOUT) if sample.label == 1 else sample
        for sample in earlier_dataset
    ]
    later_dataset = write_dataset(tmp_path / "b", merged_samples, {})
    assert TrainingDigests.from_dataset(earlier_dataset, "arcface").find_trained_labels(later_dataset) == {2}


def test_find_trained_labels_keeps_person_who_shares_a_group_photo(samples, tmp_path):
    separate_dataset = write_split_dataset(tmp_path / "a", samples, [0, 1], [7, 8])
    dataset = write_dataset(tmp_path / "b", [replace(sample, photo="group") for sample in separate_dataset], {})
    assert not TrainingDigests.from_dataset(dataset, "arcface").find_trained_labels(dataset)


def test_collect_run_digests_recomputes_digests_of_erased_run(trained_project, next_dataset, tmp_path):
    directory = shutil.copytree(trained_project, tmp_path / "project") / "runs/second"
    mark_run_erased(directory, "2027-01-01", Tombstones(b"key"))
    assert not (directory / run_records.TRAINING_DIGESTS_FILE).exists()
    assert collect_run_digests(runs.read(directory), next_dataset).find_trained_labels(next_dataset) == {2, 3}


def test_summary_total_is_mean_of_its_halves(trained_project):
    run = runs.read(trained_project / "runs/first")
    holdout = run.result["holdout"]
    correct_count = sum(holdout[half]["accuracy"] * holdout[half]["pairs"] for half in ("bare", "masked"))
    assert holdout["accuracy"] == pytest.approx(correct_count / holdout["pairs"])
    assert f"{holdout['bare']['accuracy']:.2%} on the 24 bare pairs" in format_summary(run)


def test_format_differences_names_unequal_mirroring(trained_project):
    run = runs.read(trained_project / "runs/first")
    assert runs.format_differences([run, run]) == []
    (difference,) = runs.format_differences([run, replace(run, settings={"mirror": True})])
    assert "mirror image" in difference
