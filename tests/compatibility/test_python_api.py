"""The three Python names that the docs of release 0.1 show. They are strings so that a rename cannot rewrite them."""

import importlib

import numpy as np

from tests.support import released_api


def import_documented_name(dotted_name):
    module_name, _, attribute = dotted_name.rpartition(".")
    return getattr(importlib.import_module(module_name), attribute)


def test_wear_returns_masked_copy(release_directory):
    wear = import_documented_name("curation.masks.render.wear")
    sample = released_api.load_sample(release_directory / "project/datasets/v1", 0)
    masked_pixels = wear(sample.pixels, sample.face, sample.landmarks, 1)
    assert masked_pixels.shape == sample.pixels.shape
    assert not np.array_equal(masked_pixels, sample.pixels)


def test_runs_read_returns_released_fields(old_project):
    run_directory = old_project.root / "runs/webly-v1"
    run = import_documented_name("trainer.runs.read")(run_directory)
    for field, expected_value in old_project.read_json("runs/webly-v1/run.json").items():
        assert getattr(run, field) == expected_value, field


def test_evaluate_holdout_scores_released_dataset(old_project):
    evaluate_holdout = import_documented_name("trainer.evaluation.holdout.evaluate_holdout")
    result = evaluate_holdout("dlib", old_project.root / "datasets/v1")
    assert result.people == old_project.read_json("datasets/v1/dataset.json")["holdout"]["people"]
    assert result.bare.accuracy > 0.9
    assert 0 < result.threshold < 1
