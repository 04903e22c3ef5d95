"""Real faces through `evaluate`."""

import hashlib
import json
import pickle
import re
import shutil
from dataclasses import replace
from pathlib import Path

import lxml.html
import numpy as np
import pytest
from PIL import Image

from curation.datasets import format
from curation.errors import FacemillError
from curation.faces import align, pipeline
from curation.files import images
from tests.support.cli_output import run_cli
from tests.support.small_runs import train_small_run
from trainer.evaluation import embedding_provider, report
from trainer.evaluation.embedding_provider import AlignedCropCache, EmbeddingProvider
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import base
from trainer.evaluation.result import BenchmarkResult, Metric
from trainer.evaluation.suite import EvaluationResult
from trainer.runs import KEPT_START_CAVEAT

NAMES = ("AnnLee", "Bo", "Cy")


def write_lfw_directory(root, paths_by_person):
    """Write the photos of three people under NAMES in the LFW layout, with a pairs.txt."""
    for name, paths in zip(NAMES, paths_by_person, strict=True):
        (root / name).mkdir()
        for number, path in enumerate(paths, 1):
            (root / name / f"{name}_{number:04}.pgm").write_bytes(path.read_bytes())
    rows = [f"{name} {n} 4\n{name} {n} {NAMES[index - 1]} 4\n" for index, name in enumerate(NAMES) for n in (1, 2, 3)]
    (root / "pairs.txt").write_text("".join(rows))
    return root


@pytest.fixture(scope="module")
def lfw_directory(yunet, portraits, tmp_path_factory):
    return write_lfw_directory(tmp_path_factory.mktemp("lfw"), portraits[:3])


def embed_views(views, crops=None):
    return np.concatenate(list(EmbeddingProvider("dlib", crop_cache=crops)(views)))


def test_evaluate_scores_bin_archive_unmasked_and_masked(lfw_directory, tmp_path):
    crops = []
    for path in sorted(lfw_directory.glob("*/*")):
        image, faces = pipeline.find_faces(path.read_bytes())
        crops.append(images.encode_jpeg(align.ARCFACE.crop_face(image.pixels, faces[0])))
    pairs = [(n, other) for n in range(12) for other in (n ^ 1, (n + 4) % 12)]
    (pack := tmp_path / "a.bin").write_bytes(
        pickle.dumps(([crops[n] for pair in pairs for n in pair], [True, False] * 12))
    )
    bare, masked = (
        json.loads(run_cli("evaluate", "dlib", "--pairs", pack, "--json", "--mask", mask_mode))
        for mask_mode in ("none", "one")
    )
    assert (bare["protocol"], bare["pairs"]) == ("bin", 24)
    assert bare["accuracy"] > 0.95  # the closest pair may fall beyond a threshold that the other folds chose
    assert masked["left_bare"] <= 3
    assert masked["threshold"] < bare["threshold"]


def test_embedding_provider_selects_face_by_box_or_landmarks(lfw_directory, tmp_path):
    one = lfw_directory / "Bo/Bo_0001.pgm"
    other = lfw_directory / "Cy/Cy_0001.pgm"
    Image.fromarray(np.hstack([np.asarray(Image.open(path)) for path in (one, other)])).save(both := tmp_path / "2.png")
    points = tuple((pipeline.find_faces(other.read_bytes())[1][0].points + np.array([92, 0])).ravel())
    annotated_views = [
        PhotoInput(both, box=(5, 20, 85, 105)),
        PhotoInput(both, box=(97, 20, 177, 105)),
        PhotoInput(both, points=points),
    ]
    vectors = embed_views(
        [
            PhotoInput(one),
            PhotoInput(other),
            *annotated_views,
            PhotoInput(both, box=(300, 0, 340, 40)),
            PhotoInput(both, points=(0,) * 10),
        ]
    )
    assert (vectors[2:5] @ vectors[:2].T).argmax(axis=1).tolist() == [0, 1, 1]
    assert (vectors[2:5] @ vectors[:2].T).max(axis=1).min() > 0.97
    assert np.isnan(vectors[5:]).all()


def test_embedding_provider_reuses_cached_crops(lfw_directory, monkeypatch):
    views = [
        PhotoInput(lfw_directory / "Bo/Bo_0001.pgm"),
        PhotoInput(lfw_directory / "pairs.txt"),
        PhotoInput(lfw_directory / "Bo/Bo_0002.pgm", True),
    ]
    crops = AlignedCropCache()
    first = embed_views(views, crops)
    monkeypatch.delattr(embedding_provider, "embed_photos")
    assert embed_views(views, crops) == pytest.approx(first, abs=1e-3, nan_ok=True)


def test_evaluate_warns_only_for_model_with_overlap(project, samples, lfw_directory, tmp_path):
    hashes = (hashlib.sha256(path.read_bytes()).hexdigest() for path in lfw_directory.glob("Cy/*"))
    photos = dict(zip(("3-1", "15-1"), hashes, strict=False))  # 15 is unlabelled, and arcface never sees those
    names = {0: "Ann Lee", 12: "Bo"}  # Bo is held out
    named_samples = [replace(sample, name=names.get(sample.label), photo=photos.get(sample.key)) for sample in samples]
    run = train_small_run(
        "arcface",
        format.write_dataset(project.get_dataset_directory("v1"), named_samples, {}),
        project.get_run_directory("mine"),
        {"steps": 2},
    )
    (lfw_directory / "tests.toml").write_text(
        '[tests."<b>LFW</script>"]\npairs = "pairs.txt"\nimages = "."\n'
        '[tests.few]\nprotocol = "few-shot"\nimages = "."\npeople = 3\nshots = 2\n'
    )
    (damaged := project.get_dataset_directory("other")).mkdir()
    (damaged / "dataset.json").write_text("{")
    tests = ("--tests", lfw_directory / "tests.toml")
    page = tmp_path / "report.html"
    lines = run_cli("-C", project.root, "evaluate", "dlib", "mine", *tests, "--json", "--report", page).splitlines()
    results = list(map(json.loads, lines))
    assert [(one["model"], one["pairs"], len(one["warnings"])) for one in results] == [
        ("dlib", 18, 0),
        ("dlib", 60, 0),
        ("mine", 18, 1),
        ("mine", 60, 1),
    ]
    assert results[0]["accuracy"] == results[1]["accuracy"] == 1
    assert all(result["mirrored"] for result in results)
    assert "has 1 of the test's people by name, and 1 of its photos" in results[2]["warnings"][0]
    copied_model = shutil.copy(run.model, tmp_path)
    assert "was not checked" in run_cli("-C", tmp_path, "evaluate", copied_model, *tests)

    tree = lxml.html.fromstring(page.read_text())
    assert [heading.text for heading in tree.iter("h2")] == ["<b>LFW</script>", "few"]
    assert [len(list(plot.iter("polyline"))) for plot in tree.iter("svg")] == [2, 2]
    assert json.loads(tree.get_element_by_id("figures").text) == [one | {"problems": 0} for one in results]
    assert not re.search(r"https?:|src=|href=|AnnLee", page.read_text())


def test_write_evaluation_report_includes_all_metrics(tmp_path):
    measures = {"accuracy": Metric(0.9, None)}
    group = {"group": "<b>A", "error": "False matches", "rate": 0.25, "low": 0.1, "high": 0.5, "pairs": 8}
    results = {
        "a": BenchmarkResult(measures, 9),
        "b": BenchmarkResult(measures | {"TAR": Metric(0.5, None)}, 9, groups=[group]),
    }
    evaluations = [
        EvaluationResult(model, base.BenchmarkConfig("t", "lfw"), result) for model, result in results.items()
    ]
    report.write_evaluation_report(page := tmp_path / "report.html", evaluations)
    rows = [[cell.text for cell in row] for row in lxml.html.parse(page).iter("tr")]
    assert rows[2:4] == [["TAR", None, "50.00%"], ["false matches, <b>A", None, "25.00% (10.0% to 50.0%)"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--pairs"),
        (["--pairs", "pairs.txt"], "Give --images"),
        (["--pairs", "pairs.txt", "--images", ".", "--report", "pairs.txt"], "ends with .html"),
        (["--tests", "tests.toml", "--mask", "one"], "takes the place"),
        (["--pairs", "pairs.txt", "--far", "0"], "far must be"),
    ],
)
def test_evaluate_rejects_invalid_options(lfw_directory, monkeypatch, arguments, message):
    monkeypatch.chdir(lfw_directory)
    with pytest.raises(FacemillError, match=message):
        run_cli("evaluate", "dlib", *arguments)


@pytest.fixture(scope="module")
def untrained_run(samples, tmp_path_factory):
    """dlib's weights, kept after training on the first two people of `lfw`, and others, without names."""
    root = tmp_path_factory.mktemp("untrained")
    dataset = format.write_dataset(root / "datasets/v1", [sample for sample in samples if sample.label != 2], {})
    run = train_small_run("arcface", dataset, root / "runs/mine", {"backbone": "dlib", "steps": 1, "lr": 0})
    replace(run, result=run.result | {"kept_start": True}).save()
    return run


def test_evaluate_mirrors_all_models_if_one_is_mirrored(untrained_run, lfw_directory, tmp_path):
    arguments = ("--pairs", lfw_directory / "pairs.txt", "--images", lfw_directory, "--json")
    output = run_cli("evaluate", "dlib", untrained_run.folder, *arguments, "--report", tmp_path / "report.html")
    baseline, kept = map(json.loads, output.splitlines())
    standalone = json.loads(run_cli("evaluate", "dlib", *arguments))

    assert (standalone["mirrored"], baseline["mirrored"], kept["mirrored"]) == (False, True, True)
    assert abs(kept["threshold"] - baseline["threshold"]) < abs(kept["threshold"] - standalone["threshold"]) / 2
    assert json.loads(run_cli("evaluate", "dlib", *arguments, "--mirror"))["threshold"] == baseline["threshold"]
    assert (baseline["kept_start"], kept["kept_start"]) == (False, True)
    page = lxml.html.parse(tmp_path / "report.html").getroot()
    assert "none of this run's training is in its figures" in page.find_class("warning")[0].text
    assert [heading.text for heading in page.iter("h2")] == [f"{lfw_directory.name}/pairs.txt"]
    assert standalone["accuracy"] == 1
    assert standalone["interval"][0] < 0.5  # three people


def test_evaluate_warns_of_overlap_by_face(untrained_run, lfw_directory):
    output = run_cli(
        "evaluate", untrained_run.folder, "--pairs", lfw_directory / "pairs.txt", "--images", lfw_directory
    )
    assert "has 2 people whose face matches one in the test" in output


def test_evaluate_gives_no_overlap_warning_for_disjoint_people(untrained_run, portraits, tmp_path):
    # Person 2 is not in the run's dataset, and people 12 and 13 are held out.
    write_lfw_directory(tmp_path, [portraits[index] for index in (2, 12, 13)])
    output = run_cli(
        "evaluate", untrained_run.folder, "--pairs", tmp_path / "pairs.txt", "--images", tmp_path, "--json"
    )
    assert json.loads(output)["warnings"] == [KEPT_START_CAVEAT]


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (base.BenchmarkConfig(pairs=Path("faces/mfr2/pairs.txt")), "mfr2/pairs.txt"),
        (base.BenchmarkConfig(pairs=Path("packs/cfp_fp.bin")), "cfp_fp.bin"),
        (base.BenchmarkConfig(images=Path("faces/cfp")), "cfp"),
        (base.BenchmarkConfig("Mine", pairs=Path("pairs.txt")), "Mine"),
    ],
)
def test_benchmark_title_defaults_to_file_name(test, expected):
    assert test.title == expected
