import cv2
import numpy as np
import pytest

from curation.faces import align
from curation.faces.detection.pyramid import ImagePyramid


@pytest.mark.parametrize("scale", [1, 0.3, 0.07])
def test_warp_region_matches_warp_image(portrait_pixels, scale):
    pixels = cv2.resize(portrait_pixels, (1001, 903))
    matrix = cv2.getRotationMatrix2D((500, 450), 20, scale).astype(np.float32) - np.array([[0, 0, 476], [0, 0, 426]])
    pyramid = ImagePyramid(pixels)
    pyramid.get_level(2)
    assert np.abs(pyramid.warp_region(matrix, 48).astype(int) - align.warp_image(pixels, matrix, 48)).mean() < 2
