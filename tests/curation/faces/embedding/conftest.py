import dlib
import numpy as np
import pytest

from app.demo.orl_faces import list_orl_faces
from curation.faces import align, model_registry, pipeline


@pytest.fixture(scope="session")
def crops():
    """Six aligned faces, tinted so that the order of the channels matters."""
    results = [pipeline.find_faces(paths[0].read_bytes(), "hog") for paths in list(list_orl_faces().values())[:6]]
    gray_crops = np.stack([align.DLIB.crop_face(image.pixels, faces[0]) for image, faces in results])
    return (gray_crops * np.random.default_rng(0).uniform(0.6, 1, (6, 1, 1, 3))).astype(np.uint8)


@pytest.fixture(scope="session")
def expected_descriptors(crops):
    network = dlib.face_recognition_model_v1(str(model_registry.locate_model(model_registry.DESCRIPTOR)))
    return np.array(network.compute_face_descriptor(list(crops)), np.float32)
