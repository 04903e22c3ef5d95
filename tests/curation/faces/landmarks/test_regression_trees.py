from functools import cache

import cv2
import dlib
import numpy as np
import pytest

from app.demo import orl_faces
from curation.faces import model_registry
from curation.faces.landmarks import regression_trees
from tests.support.face_photos import read_pixels

pytestmark = pytest.mark.parametrize(
    "model", [model_registry.LANDMARKS_5, model_registry.LANDMARKS_68], ids=["5", "68"]
)


@pytest.fixture(scope="module")
def gray_images():
    faces = (read_pixels(paths[0])[..., 0] for paths in orl_faces.list_orl_faces().values())
    return np.stack([np.pad(cv2.resize(face, (115, 140)), ((0, 20), (22, 23)), "edge") for face in faces])


def test_predict_shapes_matches_dlib_after_conversion(model, gray_images, tmp_path, monkeypatch):
    """dlib rounds its landmarks to whole pixels, which alone causes a mean error of 0.38 pixels."""
    reference = dlib.shape_predictor(str(model_registry.locate_model(model)))
    shapes = [reference(image, dlib.rectangle(30, 30, 130, 130)) for image in gray_images]
    expected = [[(point.x, point.y) for point in shape.parts()] for shape in shapes]
    monkeypatch.setattr(model_registry, "get_cache_directory", lambda: tmp_path / "empty-cache")
    monkeypatch.setattr(regression_trees, "_load_cascade", cache(regression_trees._load_cascade.__wrapped__))
    errors = regression_trees.predict_shapes(model, gray_images, 30, 100) - expected
    assert np.median(np.linalg.norm(errors, axis=2)) < 0.9
    assert np.abs(np.mean(errors, axis=(0, 1))).max() < 0.2


def test_predict_shapes_is_independent_of_batch(model, gray_images):
    expected = np.concatenate([regression_trees.predict_shapes(model, image[None], 30, 100) for image in gray_images])
    assert np.array_equal(regression_trees.predict_shapes(model, gray_images, 30, 100), expected)
