"""Plain loops of OpenCV's YuNet and an ONNX embedder, which the benchmarks use as baselines."""

from functools import cache

import cv2
import numpy as np

from curation.faces import align, model_registry, onnx_sessions


@cache
def load_models(embedder_path, runtime):
    """Return the detector, and a function that embeds one of its faces in "onnxruntime" or "OpenCV", on one thread."""
    cv2.setNumThreads(1)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    detector = cv2.FaceDetectorYN.create(str(model_registry.locate_model(model_registry.YUNET)), "", (320, 320))
    if runtime == "OpenCV":
        recognizer = cv2.FaceRecognizerSF.create(str(embedder_path), "")
        return detector, lambda image, face: recognizer.feature(recognizer.alignCrop(image, face))
    run_model = onnx_sessions.create_runner(embedder_path)
    template = np.array(align.ARCFACE.template, np.float32)

    def embed_face(image, face):
        matrix = align.estimate_similarity_transform(face[4:14].reshape(5, 2), template)
        crop = cv2.warpAffine(image, matrix, (112, 112))
        return run_model(cv2.dnn.blobFromImage(crop, 1 / 127.5, mean=(127.5,) * 3, swapRB=True))

    return detector, embed_face


def run_opencv_pipeline(embedder_path, runtime, photo_path):
    """Detect and embed every face in the image at `photo_path`, and return the face count."""
    detector, embed_face = load_models(embedder_path, runtime)
    image = cv2.imread(str(photo_path))
    detector.setInputSize(image.shape[1::-1])
    _, faces = detector.detect(image)
    return 0 if faces is None else len([embed_face(image, face) for face in faces])
