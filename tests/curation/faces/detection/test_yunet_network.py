import cv2
import numpy as np

from curation.faces import model_registry
from curation.faces.detection.yunet_network import YuNet
from tests.support import requirements
from tests.support.face_photos import read_pixels


def test_yunet_matches_opencv_with_published_model(yunet):
    size = (480, 352)
    pixels = cv2.resize(read_pixels(min(requirements.require_shared_path("faces/groups").glob("2*.jpg"))), size)
    reference = cv2.FaceDetectorYN.create(str(model_registry.locate_model(model_registry.YUNET)), "", size, 0.6)
    _, expected = reference.detect(pixels[..., ::-1])
    expected[:, 2:4] += expected[:, :2]  # OpenCV gives the width and height
    assert len(expected) > 1
    assert np.allclose(YuNet()(pixels, 0.6), expected, atol=0.01)
