"""Loads photos and their faces for the tests of `curation.faces` and `curation.masks`."""

from typing import NamedTuple

import numpy as np

from curation.faces import pipeline
from curation.faces.face import Face
from curation.faces.landmarks import predictor
from curation.files import images
from curation.masks.settings import MaskSettings

WHITE_MASK = MaskSettings(("kn95",), ("white",), ("plain",))
RED_MASK = MaskSettings(colours=("red",), patterns=("plain",))


class AnalyzedPhoto(NamedTuple):
    """The first three arguments of `render.wear`."""

    pixels: np.ndarray
    face: Face
    landmarks: np.ndarray


def read_pixels(path):
    return images.decode_image(path.read_bytes()).pixels


def analyze_photo(path):
    """Return the photo at `path` with its main face and that face's 68 landmarks."""
    image, faces = pipeline.find_faces(path.read_bytes())
    face = pipeline.select_main_face(faces, image.pixels)
    return AnalyzedPhoto(image.pixels, face, predictor.predict_landmarks_68(image.pixels, face))


def find_faces_in_pixels(pixels):
    """Run the whole pipeline on a JPEG of `pixels`, and return the faces in the coordinates of `pixels`."""
    image, faces = pipeline.find_faces(images.encode_jpeg(pixels))
    return [face.scale_and_shift(1 / image.scale) for face in faces]


def sample_pixels(pixels, points):
    """Return the (n, 3) colors at (n, 2) `points`."""
    x, y = np.round(points).astype(int).T
    return pixels[y, x].astype(float)


def measure_lip_color(pixels, landmarks):
    return sample_pixels(pixels, landmarks[48:]).mean(axis=0)
