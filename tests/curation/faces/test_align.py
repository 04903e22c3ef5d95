import math

import dlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.demo.orl_faces import list_orl_faces
from curation.faces import align, model_registry
from tests.support.face_photos import read_pixels


@given(st.floats(-math.pi, math.pi), st.floats(0.1, 10), st.floats(-500, 500))
def test_estimate_similarity_transform_recovers_rotation_scale_and_shift(angle, scale, shift):
    cosine = scale * math.cos(angle)
    sine = scale * math.sin(angle)
    expected = np.array([[cosine, -sine, shift], [sine, cosine, -shift]], np.float32)
    points = np.array(align.ARCFACE.template, np.float32)
    actual = align.estimate_similarity_transform(points, align.transform_points(expected, points))
    assert actual == pytest.approx(expected, abs=0.01)


def test_dlib_alignment_matches_get_face_chip():
    pixels = read_pixels(list_orl_faces()["volunteer 01"][0]).repeat(2, 0).repeat(2, 1)
    shape_predictor = dlib.shape_predictor(str(model_registry.locate_model(model_registry.LANDMARKS_5)))
    shape = shape_predictor(pixels, dlib.get_frontal_face_detector()(pixels)[0])
    corners = np.array([(point.x, point.y) for point in shape.parts()], np.float32)
    crop = align.warp_image(pixels, align.estimate_similarity_transform(corners, np.array(align.DLIB.template)), 150)
    assert np.abs(crop.astype(int) - dlib.get_face_chip(pixels, shape))[30:120, 30:120].mean() < 2
