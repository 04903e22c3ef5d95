import cmath
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.faces.landmarks import mean_shape

ORIGIN = 300 + 200j


def project_mean_shape(yaw, unit):
    x, y, z = mean_shape.MEAN_SHAPE.T
    return (x * math.cos(yaw) + z * math.sin(yaw) + 1j * y) * unit + ORIGIN


@given(st.floats(-1.4, 1.4), st.floats(-math.pi, math.pi), st.floats(0.1, 10))
def test_estimate_pose_recovers_yaw_roll_and_scale(yaw, roll, scale):
    unit = cmath.rect(scale, roll)
    pose = mean_shape.estimate_pose(project_mean_shape(yaw, unit))
    assert (pose.origin, pose.unit, pose.forward) == pytest.approx((ORIGIN, unit, math.sin(yaw)), abs=1e-6)


@pytest.mark.parametrize("yaw", [-0.4, 0, 0.3])
def test_fit_mean_shape_recovers_chin_and_inner_landmarks(yaw):
    expected = project_mean_shape(yaw, cmath.rect(1, 0.5))
    five_points = mean_shape.to_xy(mean_shape.FIVE_POINT_WEIGHTS @ expected)
    landmarks = mean_shape.fit_mean_shape(five_points, mean_shape.to_xy(expected)[8])
    assert np.abs(mean_shape.to_complex_points(landmarks) - expected)[[8, *range(17, 68)]].max() < 1.5
