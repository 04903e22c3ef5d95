"""Compositing primitives on the square canvas of every example. An alpha is a float array from 0 to 1."""

from random import Random

import cv2
import numpy as np
from numpy.typing import ArrayLike

from curation.arrays import Floats, Pixels

CANVAS_SIZE = 96
CANVAS_Y, CANVAS_X = np.mgrid[:CANVAS_SIZE, :CANVAS_SIZE].astype(np.float32)


def blend_layers(background: ArrayLike, foreground: ArrayLike, alpha: Floats) -> Pixels:
    """Composite `foreground` over `background`. Each is an image or one RGB color."""
    shape = (CANVAS_SIZE, CANVAS_SIZE, 3)
    background = np.broadcast_to(background, shape).astype(np.float32)
    foreground = np.broadcast_to(foreground, shape).astype(np.float32)
    alpha = alpha.astype(np.float32)
    return cv2.blendLinear(background, foreground, 1 - alpha, alpha).clip(0, 255).astype(np.uint8)


def make_polygon_alpha(points: Floats) -> Floats:
    canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8)
    return cv2.fillPoly(canvas, [points.round().astype(np.int32)], 255, cv2.LINE_AA) / np.float32(255)


def make_ellipse_alpha(x: float, y: float, radius_x: float, radius_y: float) -> Floats:
    distance = np.hypot((CANVAS_X - x) / radius_x, (CANVAS_Y - y) / radius_y)
    return np.clip((1 - distance) * min(radius_x, radius_y) + 0.5, 0, 1)


def make_lower_face_alpha(points: Floats, offset: float) -> Floats:
    """Return the face's region from 7 + `offset` pixels below the eyes in `points`."""
    below_eyes = np.clip((CANVAS_Y - points[:2, 1].mean() - 7 - offset) / 3, 0, 1)
    return below_eyes * cv2.blur(make_ellipse_alpha(48, 50, 29, 32), (5, 5))


def generate_noise(rng: Random, column_count: int, row_count: int) -> Floats:
    """Return a grid of normal noise, interpolated to (CANVAS_SIZE, CANVAS_SIZE, 1)."""
    coarse_noise = np.random.default_rng(rng.getrandbits(32)).standard_normal((row_count, column_count), np.float32)
    return cv2.resize(coarse_noise, (CANVAS_SIZE, CANVAS_SIZE))[..., None]


def sample_color(rng: Random) -> list[float]:
    gray = rng.uniform(10, 245)
    saturation = rng.random()
    return [gray + saturation * (rng.uniform(0, 255) - gray) for _ in range(3)]


def make_gray(value: float) -> Floats:
    return np.full(3, value, np.float32)
