"""Sample faces that ship with Facemill: 48 of the ORL faces, by AT&T Laboratories Cambridge.

The photos are gray and were taken under one light, so even a network with random weights can match them by their
pixels. Each crop therefore gets its own skin tone, lighting, sharpness and background, which only a face model ignores.
"""

import json
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from curation.arrays import Floats, Pixels
from curation.faces import align
from curation.faces.align import Alignment

PERSON_COUNT = 16
PHOTOS_PER_PERSON = 3
PERSON_IDS = np.repeat(np.arange(PERSON_COUNT), PHOTOS_PER_PERSON)
PHOTOS_PATH = Path(__file__).with_suffix(".jpg")
"""All photos in one column, in the order of `PERSON_IDS`. `scripts/sample_faces.py` writes it."""
LANDMARKS_PATH = Path(__file__).with_suffix(".json")


def render_sample_crops(alignment: Alignment, seed: int = 0) -> Pixels:
    """Return (n, size, size, 3) RGB crops in `alignment`, one for each of `PERSON_IDS`. `seed` varies their look."""
    column = np.asarray(cv2.imdecode(np.fromfile(PHOTOS_PATH, np.uint8), cv2.IMREAD_GRAYSCALE))
    photos = np.split(column, len(PERSON_IDS))
    template = np.array(alignment.template, np.float32)
    rng = np.random.default_rng(seed)
    crops = []
    for photo, landmarks in zip(photos, json.loads(LANDMARKS_PATH.read_text()), strict=True):
        matrix = align.estimate_similarity_transform(np.array(landmarks[alignment.landmarks]), template)
        gray_and_alpha = align.warp_image(np.dstack([photo, np.full_like(photo, 255)]), matrix, alignment.size)
        crops.append(_randomize_appearance(gray_and_alpha.astype(np.float32) / 255, rng))
    return np.stack(crops)


def _randomize_appearance(gray_and_alpha: Floats, rng: np.random.Generator) -> Pixels:
    size = len(gray_and_alpha)
    gray, alpha = np.split(gray_and_alpha, 2, axis=2)
    skin_tone = np.array([1, 0.78, 0.66]) ** rng.uniform(0.3, 1.5) * rng.uniform(0.93, 1.07, 3)
    lighting = _render_noise(rng.uniform(0.7, 1.3, (3, 3, 1)), size) * rng.uniform(0.8, 1.35)
    background = _render_noise(rng.uniform(0, 1, (5, 5, 1)) + rng.uniform(-0.2, 0.2, (5, 5, 3)), size)
    crop = gray ** rng.uniform(0.7, 1.4) * skin_tone * lighting + (1 - alpha) * background
    blurred_crop = cv2.GaussianBlur(crop, (0, 0), rng.uniform(0.3, 1.2) * size / 112)
    crop = crop + rng.uniform(-1, 1) * (crop - blurred_crop)
    pixels: Pixels = (255 * crop.clip(0, 1)).round().astype(np.uint8)
    return pixels[:, ::-1] if rng.random() < 0.5 else pixels


def _render_noise(grid: NDArray[np.float64], size: int) -> Floats:
    """Interpolate (height, width, channels) `grid` to (size, size, channels)."""
    return np.asarray(cv2.resize(grid, (size, size), interpolation=cv2.INTER_CUBIC), np.float32).reshape(size, size, -1)
