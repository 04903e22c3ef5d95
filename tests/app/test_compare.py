import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import select

from app import settings
from app.compare import datasets, plan
from app.compare.report import ComparisonReport
from app.compare.runner import VariantResult
from app.demo.orl_faces import list_orl_faces
from curation.catalog.tables.verdicts import Verdict
from curation.datasets.exports.writer import export_dataset
from curation.datasets.format import FrozenDataset
from curation.enums import ReviewAction
from curation.errors import FacemillError
from curation.project import Project
from curation.review import decisions
from tests.support import projects
from tests.support.cli_output import run_cli
from tests.support.decisions import commit_decisions
from trainer import runs
from trainer import train as training
from trainer.evaluation.resampling import Outcomes, Participants
from trainer.methods.base import TrainingMethod

SMALL_PLAN = """
seeds = 2
budget = 96
backbone = "small"
batch = 8
epochs = 2
machine = { device = "cpu", threads = 1, workers = 0 }
freeze.mask_share = 0
"""


@pytest.fixture(scope="module")
def curated_directory(tmp_path_factory, yunet):
    """Twelve volunteers with six photos each, and one of a stranger under each name."""
    root = tmp_path_factory.mktemp("compare")
    people = sorted(list_orl_faces().items(), key=lambda person: -len(person[1]))
    for (name, paths), (_, others) in zip(people[:12], people[12:], strict=False):
        (directory := root / "photos" / name).mkdir(parents=True)
        for number, path in enumerate(paths[:6]):
            shutil.copyfile(path, directory / f"{number}.pgm")
        shutil.copyfile(others[0], directory / "stranger.pgm")
    settings.create_settings_file(root / "project", "[curate]\nworkers = 1\nnear_duplicates = false\n")
    project = Project(root / "project")
    projects.add_and_collect(project, root / "photos")
    projects.run_curation(project, near_duplicates=False)
    project.catalog.engine.dispose()
    return root / "project"


@pytest.fixture
def project(curated_directory, tmp_path):
    return Project(shutil.copytree(curated_directory, tmp_path / "project"))


def write_plan(tmp_path, text):
    (tmp_path / "plan.toml").write_text(text)
    return tmp_path / "plan.toml"


def test_read_plan_expands_sweeps_and_applies_variant_overrides(tmp_path):
    text = """
    backbone = "small"
    virface.instances = 3
    [variants.base]
    [variants.vir]
    method = "virface"
    shallow.people = 4
    sweep = { virface.instances = [2, 10], shallow.photos = [1, 5] }
    """
    base, *swept = plan.read_plan(write_plan(tmp_path, text)).variants
    assert base.settings == {"backbone": "small", "virface": {"instances": 3}}
    assert [(variant.settings["virface"]["instances"], variant.shallow.photos) for variant in swept] == [
        (2, 1),
        (2, 5),
        (10, 1),
        (10, 5),
    ]
    assert (swept[1].name, swept[1].against) == ("vir virface.instances=2 shallow.photos=5", "base")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 3", "names no variants"),
        ("seeds = 0\n[variants.a]", "seeds must be"),
        ("[variants.a]\n[variants.b]\ndata.mask = 0", "'b' .* Did you mean data.masks"),
        ("[variants.a]\nsteps = 5", "Write budget"),
        ("[variants.a]\nagainst = 'b'", "which is no variant"),
        ("[variants.a]\nsweep.lr = 0.1", "lists of values"),
        ("[variants.a]\nfreeze.balance = 'no'", "freeze.balance must be"),
        ("dataset = 'v1'\n[variants.a]\nfreeze.seed = 1", "either dataset or freeze"),
        ("[variants.a]\n[tests.t]\npairs = 3", "a path in quotes"),
        ('[variants.a]\n[tests.t]\npairs = "\\u0000"', "a path in quotes"),
        (f"[variants.a]\nsweep = {{ lr = {[*range(30)]}, clip = {[*range(30)]} }}", "at most 200"),
    ],
)
def test_read_plan_rejects_invalid_plans(tmp_path, text, message):
    with pytest.raises(FacemillError, match=message):
        plan.read_plan(write_plan(tmp_path, text))


def test_read_plan_keeps_tilde_without_user(tmp_path):
    (test,) = plan.read_plan(write_plan(tmp_path, '[variants.a]\n[tests.t]\npairs = "~old pairs.txt"')).tests
    assert test.pairs == tmp_path / "~old pairs.txt"


def test_comparison_report_pairs_gains_by_seed():
    scores = {
        "base": [0.70, 0.80, 0.90],
        "steady": [0.719, 0.82, 0.921],
        "noisy": [0.92, 0.72, 0.82],
        "bad": [0.6, 0.7, 0.79],
    }
    outcomes = [
        VariantResult(plan.Variant(name, against="base"), "v1", [], {"LFW": seed_scores})
        for name, seed_scores in scores.items()
    ]
    table = ComparisonReport(plan.ComparisonPlan(), outcomes)
    assert [row.verdict for row in table.rows["LFW"]] == [None, "better", "unclear", "worse"]
    assert "+2.00 (+1.8 to +2.2)" in str(table)  # 4.303 times 0.1 over the root of 3


@pytest.mark.parametrize(("person_count", "expected"), [(3, "unclear"), (300, "better")])
def test_comparison_report_verdict_depends_on_person_count(person_count, expected):
    people = np.arange(900) % person_count
    outcomes = []
    for name, correct in {"base": people % 3 > 0, "new": people >= 0}.items():
        outcomes.append(VariantResult(plan.Variant(name, against="base"), "v1"))
        for _ in range(3):
            outcomes[-1].add_score("test", correct.mean(), Outcomes(correct, Participants.from_people(people)))
    _, row = ComparisonReport(plan.ComparisonPlan(), outcomes).rows["test"]
    assert row.verdict == expected
    assert (row.score.interval[0] < 0.5) == (person_count == 3)


def list_original_samples(dataset, split="train"):
    return [sample for sample in dataset if sample.split == split and sample.original is None]


def test_prepare_datasets_keeps_holdout_without_label_check(project, tmp_path):
    text = f"{SMALL_PLAN}[variants.curated]\n[variants.raw]\nfreeze.check_labels = false"
    checked, raw = datasets.prepare_datasets(
        project, settings.load_settings(project.root), plan.read_plan(write_plan(tmp_path, text)).variants
    )
    mislabeled_counts = [
        sum("stranger" in sample.origin and sample.subset != "doubtful" for sample in list_original_samples(dataset))
        for dataset in (checked, raw)
    ]
    assert mislabeled_counts == [0, 9]
    assert (
        [sample.photo for sample in list_original_samples(checked, "holdout")]
        == [sample.photo for sample in list_original_samples(raw, "holdout")]
        != []
    )


def test_prepare_datasets_varies_only_shallow_photo_count(project, tmp_path):
    text = f"{SMALL_PLAN}[variants.a]\nshallow.people = 4\nsweep.shallow.photos = [1, 3]"
    shallow_datasets = datasets.prepare_datasets(
        project, settings.load_settings(project.root), plan.read_plan(write_plan(tmp_path, text)).variants
    )
    pools = [
        Counter(sample.name for sample in list_original_samples(dataset) if sample.subset == "unlabeled")
        for dataset in shallow_datasets
    ]
    labeled = [
        {(sample.name, sample.photo) for sample in list_original_samples(dataset) if sample.subset != "unlabeled"}
        for dataset in shallow_datasets
    ]
    assert [list(pool.values()) for pool in pools] == [[1] * 4, [3] * 4]
    assert labeled[0] == labeled[1]
    assert len({name for name, _ in labeled[0]} - pools[1].keys()) == 5
    with pytest.raises(FacemillError, match="can spare 7 people"):
        datasets.create_shallow_dataset(
            project, FrozenDataset(project.get_dataset_directory("v1")), plan.ShallowPoolConfig(8, 1)
        )


def test_shallow_dataset_recounts_masks_and_exports_pool_unnamed(project, tmp_path, monkeypatch):
    text = "[variants.a]\nshallow = { people = 4, photos = 2 }"
    (dataset,) = datasets.prepare_datasets(
        project, settings.load_settings(project.root), plan.read_plan(write_plan(tmp_path, text)).variants
    )
    assert dataset.info["masks"]["synthetic"] == (dataset.read_column("mask") == "synthetic").sum() > 0
    monkeypatch.chdir(tmp_path)
    exported = export_dataset(project, dataset.directory.name, Path("~old copy"))
    assert (exported.directory, exported.people) == (tmp_path / "~old copy", 8)
    assert exported.samples["unlabeled"] == (dataset.read_column("subset") == "unlabeled").sum() >= 8


def test_compare_uses_equal_budgets_and_resumes(project, tmp_path, monkeypatch):
    variants = """
    [variants.supervised]
    [variants.again]
    [variants.virface]
    method = "virface"
    shallow = { people = 3, photos = 4 }
    virface = { epochs = 1, rounds = 1, generator_epochs = 6, dedup = "off" }
    [variants.webly]
    method = "webly"
    webly = { epochs = 2, ways = 3, queries = 1 }
    """
    arguments = ("-C", project.root, "compare", write_plan(tmp_path, SMALL_PLAN + variants))
    face_counts = []
    images = TrainingMethod.get_images
    train = training.train_model

    def count_images(self, batch):
        face_counts[-1] += len(batch.face_indices)
        return images(self, batch)

    def interrupt_third_run(*train_arguments):
        face_counts.append(0)
        if len(face_counts) == 3:
            raise KeyboardInterrupt
        return train(*train_arguments)

    monkeypatch.setattr(TrainingMethod, "get_images", count_images)
    monkeypatch.setattr(training, "train_model", interrupt_third_run)
    assert not run_cli(*arguments)
    result = json.loads(run_cli(*arguments, "--json", "--report", tmp_path / "page.html"))
    assert face_counts == pytest.approx([96, 96, 0, 96, 96, 96, 96], abs=8)
    assert len(runs.list_runs(project.runs_directory)) == 6
    supervised, duplicate, *_ = result["tests"]["held out, bare"]
    assert (duplicate["seeds"], duplicate["gain"]["value"], duplicate["verdict"]) == (supervised["seeds"], 0, "unclear")
    assert "<h2>held out, masked</h2>" in (tmp_path / "page.html").read_text()


def test_compare_rejects_variant_trained_on_holdout(project, tmp_path):
    with pytest.raises(FacemillError, match="trains on 3 of the people"):
        run_cli(
            "-C",
            project.root,
            "compare",
            write_plan(tmp_path, f"{SMALL_PLAN}[variants.a]\n[variants.b]\nfreeze.holdout = 0"),
        )
    assert not runs.list_runs(project.runs_directory)


def test_curate_with_trained_embedder_keeps_decisions(project):
    project_option = ("-C", project.root)
    before = projects.get_rows_by_path(project)
    dropped, kept = (next(key for key in before if key.endswith(name)) for name in ("/0.pgm", "/stranger.pgm"))
    choices = [
        decisions.DecisionRequest(before[dropped]["id"], ReviewAction.DROP),
        decisions.DecisionRequest(before[kept]["id"], ReviewAction.KEEP),
    ]
    commit_decisions(project, choices, "me")
    run_cli(*project_option, "freeze", "v1")
    changes = [f"--set={change}" for change in ("steps=2", "batch=8", "mirror=false", "machine.workers=0")]
    run_cli(*project_option, "train", "arcface", "--dataset", "v1", "--preset", "quick", "--name", "mine", *changes)
    (file := project.root / "facemill.toml").write_text(file.read_text() + 'embedder = "mine"')
    run_cli(*project_option, "curate")

    after = projects.get_rows_by_path(project)
    with project.catalog.read() as connection:
        (model,) = connection.scalars(select(Verdict.model).distinct())
    assert model.startswith("onnx-")
    assert (after.pop(dropped)["reason"], after.pop(kept)["state"]) == ("rejected", "kept")
    states = Counter(("stranger" in key, row["state"]) for key, row in after.items())
    assert states[True, "kept"] == states[False, "dropped"] == 0
    assert states[False, "kept"] >= 64  # of 71; the stranger who was confirmed casts doubt on one name
    assert "Dataset v2" in run_cli(*project_option, "freeze", "v2")
