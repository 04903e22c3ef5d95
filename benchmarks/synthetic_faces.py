"""Writes a frozen dataset of drawn faces, with every subset and split. It needs no photos and no models."""

from dataclasses import replace

import cv2
import numpy as np

from curation.datasets.format import UNLABELED_LABEL, Sample, Split, Subset, format_sample_key, write_dataset
from curation.faces import align
from curation.faces.face import Face
from curation.faces.landmarks import mean_shape
from curation.faces.landmarks.predictor import estimate_corners
from curation.files import images

PHOTO_SIZE = 200
PHOTOS_PER_PERSON = 6
FEATURE_RANGES = ((17, 22), (22, 27), (36, 42), (42, 48), (30, 36), (48, 60))
"""The landmarks of the brows, eyes, nose and mouth."""


def draw_sample(person_index, photo_index):
    """Return a photo in the person's colors and skin texture, with a random pose and background."""
    person_rng = np.random.default_rng(person_index)
    photo_rng = np.random.default_rng([person_index, photo_index])
    rotation = np.exp(photo_rng.normal(0.15, 0.05) + 1j * photo_rng.normal(0, 0.08))
    matrix = align.build_similarity_matrix(rotation, PHOTO_SIZE / 2 * (1 + 1j) - rotation * (56 + 64j))
    points = align.transform_points(matrix, np.array(align.ARCFACE.template, np.float32))
    landmarks = mean_shape.fit_mean_shape(points, align.transform_points(matrix, np.array([[56, 116]], np.float32))[0])
    size = (PHOTO_SIZE, PHOTO_SIZE)
    pixels = cv2.resize(photo_rng.integers(256, size=(5, 5, 3), dtype=np.uint8), size)
    skin_texture = cv2.resize(person_rng.integers(60, 230, (10, 10, 3), np.uint8), (112, 128))
    head_mask = np.zeros(size, np.uint8)
    forehead = align.transform_points(matrix, np.array([[25, 15], [56, 5], [87, 15]], np.float32))
    cv2.fillConvexPoly(head_mask, cv2.convexHull(np.concatenate([landmarks, forehead]).astype(np.int32)), 255)
    cv2.copyTo(cv2.warpAffine(skin_texture, matrix, size, borderMode=cv2.BORDER_REPLICATE), head_mask, pixels)
    for start, end in FEATURE_RANGES:
        cv2.fillPoly(pixels, [landmarks[start:end].astype(np.int32)], person_rng.integers(120, size=3).tolist())
    pixels = cv2.add(pixels, photo_rng.integers(8, size=pixels.shape, dtype=np.uint8))
    box = np.concatenate([np.minimum(landmarks.min(0), forehead.min(0)), landmarks.max(0)])
    photo_hash = photo_rng.bytes(32).hex()
    key = format_sample_key(photo_hash, person_index, PHOTO_SIZE // 2)
    face = Face(box, 1, points, estimate_corners(points))
    return Sample(
        key, images.encode_jpeg(pixels), face, landmarks, person_index, f"Person {person_index}", photo=photo_hash
    )


def generate_samples(person_count):
    """Yield `person_count` training people with clean and web photos, then held-out and unlabeled people."""
    holdout_count = max(3, person_count // 20)
    for person_index in range(person_count + holdout_count + person_count // 2):
        for photo_index in range(PHOTOS_PER_PERSON):
            sample = draw_sample(person_index, photo_index)
            if person_index >= person_count + holdout_count:
                yield replace(sample, label=UNLABELED_LABEL, name=None, subset=Subset.UNLABELED)
            elif person_index >= person_count:
                yield replace(sample, split=Split.HOLDOUT)
            elif photo_index >= PHOTOS_PER_PERSON // 2:
                yield replace(sample, subset=Subset.WEB, stage=person_index % 3, rank=person_index)
            else:
                yield sample


def write_synthetic_dataset(directory, person_count):
    return write_dataset(directory, generate_samples(person_count), {})
