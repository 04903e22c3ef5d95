import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from curation.errors import FacemillError
from curation.intervals import compute_wilson_interval
from tests.support import requirements
from tests.support.cli_output import run_cli
from tests.support.small_runs import SMALL_RUN_OVERRIDES
from trainer.evaluation import accuracy
from trainer.evaluation.embedding_provider import EmbeddingProvider, MaskMode
from trainer.evaluation.holdout import evaluate_holdout
from trainer.evaluation.protocols import lfw
from trainer.evaluation.protocols.lfw_pairs_file import read_lfw_pairs
from trainer.evaluation.result import BenchmarkResult, Metric

ROWS = [["Ann_A", 1, 2], ["Bo", 1, 3], ["Cy", 2, 3], ["Ann_A", 1, "Bo", 2], ["Bo", 1, "Cy", 1], ["Cy", 3, "Ann_A", 3]]


def format_rows(rows, separator="\t", header="", end="\n"):
    return header + "".join(separator.join(map(str, row)) + end for row in rows)


@pytest.fixture(scope="module")
def photos(portraits, tmp_path_factory):
    """Three people with three portraits each, and a fourth image that is blank."""
    root = tmp_path_factory.mktemp("photos")
    for name, paths in zip(("Ann_A", "Bo", "Cy"), portraits, strict=False):
        (root / name).mkdir()
        for number, image in enumerate([*map(Image.open, paths[:3]), Image.new("L", (90, 90), 128)], 1):
            image.save(root / name / f"{name}_{number:04}.png")
    return root


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), min_size=1, max_size=30))
def test_find_best_threshold_is_optimal(pairs):
    scores = np.array([s / 5 for s, _ in pairs], np.float32)
    is_same = np.array([kind for _, kind in pairs])
    best = max(((scores >= threshold) == is_same).sum() for threshold in np.arange(-1.1, 1.2, 0.2))
    assert ((scores.astype(float) >= accuracy.find_best_threshold(scores, is_same)) == is_same).sum() == best


def test_compute_correctness_uses_threshold_of_other_folds():
    scores = np.array([0.9, 0.7, 0.4, 0.2], np.float32)
    is_same = np.array([True, False, True, False])
    assert accuracy.compute_correctness(scores, is_same, np.array([0, 0, 1, 1])).tolist() == [True, False, False, True]


def test_assign_stratified_folds_balances_sorted_pairs():
    is_same = np.arange(1000) < 500
    folds = accuracy.assign_stratified_folds(is_same)
    assert np.bincount(folds[is_same]).tolist() == np.bincount(folds[~is_same]).tolist() == [50] * 10


def test_wilson_matches_published_interval():
    assert compute_wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        format_rows(ROWS, header="3\n"),
        format_rows(ROWS, " ", end="  \r\n\r\n"),
        format_rows([[*row, ""][:4] for row in ROWS], ";", "\ufeffMy pairs;;;\nname;first;second;\n"),
        format_rows([[f'"{str(cell).replace("_", " ").upper()}"' for cell in row] for row in ROWS], ","),
    ],
)
def test_read_lfw_pairs_accepts_format_variants(photos, tmp_path, text):
    (file := tmp_path / "pairs.txt").write_bytes(text.encode())
    pairs = read_lfw_pairs(file, photos)
    assert pairs.is_same.tolist() == [True] * 3 + [False] * 3
    assert [pairs.photos[side[-1]].name for side in (pairs.first_indices, pairs.second_indices)] == [
        "Cy_0003.png",
        "Ann_A_0003.png",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "at least 2 of each"),
        (format_rows(ROWS[:3]), "0 different-person"),
        (format_rows(ROWS, header="10\t300\n"), "promises 6,000 pairs, but it has 6"),
        (format_rows([*ROWS, ["Bo", 1]]), "Line 7 .* is not a pair"),
        (format_rows([["Bo", 1, "x"], *ROWS]), "Line 1 .* is not a pair"),
        (format_rows([*ROWS, ["Bo", 1, 9]]), "Line 7 .* needs .*Bo_0009"),
        (format_rows([*ROWS, ["../Bo", 1, 2]]), "there is none"),
    ],
)
def test_read_lfw_pairs_rejects_invalid_lists(photos, tmp_path, text, message):
    (file := tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(FacemillError, match=message):
        read_lfw_pairs(file, photos)


def test_read_lfw_pairs_takes_folds_from_header(photos, tmp_path):
    (file := tmp_path / "pairs.txt").write_text(format_rows([ROWS[i] for i in (0, 3, 1, 4, 2, 5)], header="3\t1\n"))
    assert read_lfw_pairs(file, photos).folds.tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("file", "images", "counts"),
    [("lfw/pairsDevTest.txt", "lfw/test", (1000, 500)), ("mfr2/pairs.txt", "mfr2/images", (848, 424))],
)
def test_read_lfw_pairs_parses_published_lists(file, images, counts):
    pairs = read_lfw_pairs(
        requirements.require_shared_path("faces", file), requirements.require_shared_path("faces", images)
    )
    assert (len(pairs.is_same), pairs.is_same.sum()) == counts


def test_evaluate_counts_pair_without_face_as_incorrect(yunet, photos, tmp_path):
    (file := tmp_path / "pairs.txt").write_text(format_rows([*ROWS, ["Bo", 1, 4], ["Bo", 1, "Cy", 4]]))
    result = json.loads(run_cli("-C", tmp_path, "evaluate", "dlib", "--pairs", file, "--images", photos, "--json"))
    assert (result["accuracy"], result["pairs"], result["undetected"], len(result["problems"])) == (0.75, 8, 2, 2)


def test_evaluate_omits_only_unmeasurable_far(yunet, photos, tmp_path):
    (file := tmp_path / "pairs.txt").write_text(format_rows([*ROWS, *[["Bo", 1, "Cy", 4]] * 9]))
    rates = ("--far", 0.25, "--far", 0.5)
    result = json.loads(run_cli("evaluate", "dlib", "--pairs", file, "--images", photos, *rates, "--json"))
    assert (result["accuracy"], result["measures"]["TAR at FAR 5e-1"]["value"]) == (6 / 15, 1)
    assert result["warnings"] == ["Too few different-person pairs gave a face to measure TAR at FAR 2.5e-1."]


def test_benchmark_result_escapes_control_characters():
    result = BenchmarkResult({"accuracy": Metric(1, None)}, 4, problems={"\x1b[2J.jpg": "no face"})
    assert str(result).endswith(r"  \x1b[2J.jpg: no face")


def test_compute_scores_masks_requested_sides(yunet, photos, tmp_path):
    (file := tmp_path / "pairs.txt").write_text(format_rows([["Bo", 1, 1], *ROWS]))
    none, one, both = (
        lfw.build_lfw_benchmark(read_lfw_pairs(file, photos)).compute_scores(EmbeddingProvider("dlib"), mask_mode)
        for mask_mode in MaskMode
    )
    assert none[0] == pytest.approx(1) == both[0]
    assert one[0] < 0.99
    assert np.abs(none - both)[1:].min() > 0


def test_evaluate_holdout_scores_unmasked_and_masked_pairs(dataset):
    result = evaluate_holdout("dlib", dataset.directory)
    assert (result.people, result.bare.pairs, result.masked.pairs, result.pairs) == (3, 36, 36, 72)
    assert result.bare.accuracy > 0.9
    assert result.interval[0] < result.accuracy <= result.interval[1]
    assert result.masked.threshold < result.bare.threshold


def test_embed_writes_one_row_per_photo(yunet, photos, tmp_path):
    assert "Embedded 9 of 12" in run_cli("embed", "dlib", photos, tmp_path / "faces.parquet")
    rows = {row["path"]: row for row in pq.read_table(tmp_path / "faces.parquet").to_pylist()}
    assert np.linalg.norm(rows["Bo/Bo_0001.png"]["embedding"]) == pytest.approx(1)
    assert rows["Bo/Bo_0004.png"]["embedding"] is None
    assert "face" in rows["Bo/Bo_0004.png"]["problem"]
    with pytest.raises(FacemillError, match=r"\.parquet"):
        run_cli("embed", "dlib", photos, photos / "Bo/Bo_0001.png")


def test_embed_follows_symlinks_and_skips_hidden_directories(yunet, photos, tmp_path):
    (tmp_path / "in").mkdir()
    for name, target in {"Bo": photos / "Bo", ".cache": photos / "Cy", "loop": "."}.items():
        (tmp_path / "in" / name).symlink_to(target)
    assert "Embedded 3 of 4" in run_cli("embed", "dlib", tmp_path / "in", tmp_path / "faces.parquet")


def test_match_reports_verdict_or_unusable_photo(yunet, photos):
    bo = photos / "Bo/Bo_0001.png"
    assert run_cli("match", "dlib", bo, photos / "Bo/Bo_0002.png").startswith("Same person")
    assert run_cli("match", "dlib", bo, photos / "Cy/Cy_0002.png").startswith("Different people")
    for other in ("Bo/Bo_0004.png", "absent.png"):
        with pytest.raises(FacemillError, match=f"{other} cannot be compared"):
            run_cli("match", "dlib", bo, photos / other)


def test_match_resolves_trained_run_by_name(project, dataset, photos, tmp_path):
    shutil.copytree(dataset.directory, project.get_dataset_directory("v1"))
    (config := tmp_path / "run.toml").write_text(
        f"backbone = 'small'\n[machine]\nworkers = {SMALL_RUN_OVERRIDES['machine']['workers']}"
    )
    project_option = ("-C", project.root)
    train_output = run_cli(
        *project_option,
        "train",
        "webly",
        "--dataset",
        "v1",
        "--preset",
        "quick",
        "--config",
        config,
        "--set",
        "steps=2",
    )
    assert "Accuracy on 3 held-out people" in train_output
    result = json.loads(run_cli(*project_option, "match", "webly-v1", *sorted(photos.glob("Bo/*"))[:2], "--json"))
    assert f"{result['threshold']:.4f}" in (project.get_run_directory("webly-v1") / "README.md").read_text()
    assert 0 <= result["relation"] <= 1
    (project.get_run_directory("webly-v1") / "relation.onnx").write_text("cut short")
    with pytest.raises(FacemillError, match=r"relation\.onnx is not a usable"):
        run_cli(*project_option, "match", "webly-v1", *sorted(photos.glob("Bo/*"))[:2])
    for name, message in (("other", "no run other"), ("other.onnx", "no model at")):
        with pytest.raises(FacemillError, match=message):
            run_cli(*project_option, "embed", name, photos, tmp_path / "faces.parquet")
