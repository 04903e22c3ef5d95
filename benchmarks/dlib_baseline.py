"""dlib's own models, which the benchmarks use as a baseline."""

from functools import cache

import dlib

from curation.faces import model_registry


@cache
def load_dlib_models():
    """Return the HOG detector, the 5-point landmark predictor and the descriptor network, loaded once per process."""
    return (
        dlib.get_frontal_face_detector(),
        dlib.shape_predictor(str(model_registry.locate_model(model_registry.LANDMARKS_5))),
        dlib.face_recognition_model_v1(str(model_registry.locate_model(model_registry.DESCRIPTOR))),
    )
