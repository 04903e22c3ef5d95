"""Random changes of color, pose and camera that do not change an example's label."""

from random import Random

import cv2
import numpy as np

from curation.arrays import Pixels
from curation.faces.mask_classifier import INPUT_SIZE
from scripts.mask_examples.layers import CANVAS_SIZE, CANVAS_X, CANVAS_Y, blend_layers, make_gray, sample_color
from scripts.mask_examples.samples import CROP_SCALE


def apply_random_color(pixels: Pixels, rng: Random) -> Pixels:
    """Return `pixels` in one random hue, with their shading."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None].astype(np.float32)
    shading = (gray - gray[52:66, 40:56].mean()) * rng.uniform(0.6, 1.4)
    return (shading + sample_color(rng)).clip(0, 255).astype(np.uint8)


def augment_skin_tone(pixels: Pixels, rng: Random) -> Pixels:
    """Darken a quarter of the faces."""
    return pixels if rng.random() < 0.75 else _apply_gamma(pixels, rng.uniform(1.2, 2), rng.uniform(0.5, 1))


def simulate_profile(pixels: Pixels, background: Pixels, rng: Random) -> Pixels:
    """Approximate a profile: stretch one half of the face, and put a background in front of the nose."""
    silhouette_x = 50 + rng.uniform(3, 9) + 7 * np.exp(-(((CANVAS_Y - 46) / 8) ** 2)) - np.maximum(CANVAS_Y - 66, 0)
    map_x = 48 + (CANVAS_X - silhouette_x + 4) * np.where(silhouette_x - 4 < CANVAS_X, 2, rng.uniform(0.5, 0.8))
    pixels = cv2.remap(pixels, map_x.astype(np.float32), CANVAS_Y, cv2.INTER_LINEAR)
    fill = rng.choice((background, make_gray(rng.uniform(0, 255))))
    return blend_layers(pixels, fill, np.clip(CANVAS_X - silhouette_x, 0, 1))


def simulate_camera(pixels: Pixels, rng: Random) -> Pixels:
    """Return the classifier's crop of the canvas, with random color, light, compression and detector error."""
    gains = np.exp([rng.gauss(0, 0.07) for _ in range(3)])
    saturation = rng.choice((0, 0.6, 1, 1, 1, 1.3))
    color_matrix = saturation * np.eye(3) + (1 - saturation) / 3
    if saturation or rng.random() < 0.3:
        color_matrix *= gains[:, None]
    pixels = _apply_gamma(cv2.transform(pixels, color_matrix), np.exp(rng.gauss(0, 0.25)), rng.uniform(0.7, 1.25))
    if rng.random() < 0.25:
        light = 1 + rng.uniform(-1, 1) * (CANVAS_X - 48) / 50 + rng.uniform(-0.7, 0.4) * (CANVAS_Y - 48) / 50
        pixels = np.clip(pixels * light[..., None], 0, 255).astype(np.uint8)
    if rng.random() < 0.35:
        reduced_size = rng.randint(22, 70)
        reduced_pixels = cv2.resize(pixels, (reduced_size, reduced_size))
        _, jpeg = cv2.imencode(".jpg", reduced_pixels, [cv2.IMWRITE_JPEG_QUALITY, rng.randint(40, 95)])
        pixels = cv2.resize(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), (CANVAS_SIZE, CANVAS_SIZE))
    if rng.random() < 0.45:  # the black borders of a tightly cropped photo
        pixels[:, : rng.randint(10, 30)] = pixels[:, rng.randint(66, 86) :] = 0
        pixels[: rng.randint(0, 24)] = pixels[rng.randint(64, 90) :] = 0
    jitter = rng.choice((0.7, 1, 1, 2.2))
    degrees = rng.gauss(0, 6 * jitter)
    scale = np.exp(rng.gauss(0, 0.09 * jitter)) / CROP_SCALE
    matrix = cv2.getRotationMatrix2D((48, 48), degrees, scale)
    matrix[:, 2] += [rng.gauss(-24, 1.8 * jitter), rng.gauss(-24, 1.8 * jitter)]
    crop = cv2.warpAffine(pixels, matrix, (INPUT_SIZE, INPUT_SIZE))
    return cv2.flip(crop, 1) if rng.random() < 0.5 else crop


def _apply_gamma(pixels: Pixels, gamma: float, gain: float) -> Pixels:
    return cv2.LUT(pixels, np.clip(255 * gain * np.linspace(0, 1, 256) ** gamma, 0, 255).astype(np.uint8))
