"""Hard negatives: objects that hide the lower face but are not masks.

Every function has the same parameters, so that one can be chosen at random: the `pixels` to draw on, the `sample` that
they show, and an unrelated bare `other_sample` to copy pixels from.
"""

from random import Random

import cv2
import numpy as np

from curation.arrays import Pixels
from scripts.mask_examples.augmentations import apply_random_color, augment_skin_tone
from scripts.mask_examples.layers import (
    CANVAS_SIZE,
    blend_layers,
    generate_noise,
    make_ellipse_alpha,
    make_gray,
    make_lower_face_alpha,
    make_polygon_alpha,
    sample_color,
)
from scripts.mask_examples.samples import FaceSample


def add_beard(pixels: Pixels, sample: FaceSample, other_sample: FaceSample, rng: Random) -> Pixels:
    landmarks = sample.landmarks
    start_index = rng.choice((1, 2, 2, 3))
    jaw = landmarks[start_index : 17 - start_index]
    jaw = jaw + [0, rng.uniform(0, 14)] * np.sin(np.linspace(0, np.pi, len(jaw)))[:, None]
    right_cheek = (landmarks[35] + landmarks[54]) / 2 + [4, -1]
    left_cheek = (landmarks[31] + landmarks[48]) / 2 - [4, 1]
    alpha = make_polygon_alpha(np.vstack([jaw, right_cheek, landmarks[33] + 1, left_cheek]))
    alpha *= 1 - make_polygon_alpha(landmarks[48:60]) * rng.uniform(0.5, 1)
    hair_color = rng.choice((15, 15, 30, 60, 130, 200)) * np.array([1.1, 1, rng.uniform(0.7, 1)])
    hair = hair_color * (1 + 0.2 * generate_noise(rng, 60, 24)) + 6 * generate_noise(rng, 70, 50)
    return blend_layers(pixels, hair, cv2.GaussianBlur(alpha, (0, 0), rng.uniform(0.8, 2)) * rng.uniform(0.7, 1))


def add_microphone(pixels: Pixels, sample: FaceSample, other_sample: FaceSample, rng: Random) -> Pixels:
    radius = rng.uniform(5, 11)
    x = rng.uniform(30, 66)
    y = sample.landmarks[33, 1] + radius + rng.uniform(1, 14)
    head_alpha = make_ellipse_alpha(x, y, radius, radius)
    handle_alpha = make_ellipse_alpha(x + rng.uniform(-3, 3), y + 20, radius * 0.6, 20)
    color = rng.choice((make_gray(20), np.array(sample_color(rng))))
    return blend_layers(pixels, color + 8 * generate_noise(rng, 20, 20), np.maximum(head_alpha, handle_alpha))


def add_hand(pixels: Pixels, sample: FaceSample, other_sample: FaceSample, rng: Random) -> Pixels:
    skin_color = sample.pixels[38:42, 34:62].mean(axis=(0, 1)) * rng.uniform(0.85, 1.2)
    direction = np.exp(1j * rng.uniform(0, np.pi))
    start = complex(rng.uniform(36, 60), rng.uniform(54, 68))
    pixels = pixels.copy()
    for finger_index in range(rng.randint(2, 5)):
        tip = start + direction * complex(rng.uniform(-10, -2), 6.5 * (finger_index - 1.5))
        endpoints = [(round(point.real), round(point.imag)) for point in (tip, tip + 45 * direction)]
        for width, brightness in ((7, 0.55), (5, 0.9), (2, 1.05)):
            cv2.line(pixels, *endpoints, (skin_color * brightness).tolist(), width, cv2.LINE_AA)
    return pixels


def replace_lower_face(pixels: Pixels, sample: FaceSample, other_sample: FaceSample, rng: Random) -> Pixels:
    """Paste another bare lower face, so that a compositing seam does not predict a mask."""
    alpha = make_lower_face_alpha(other_sample.face.points, -2)
    return blend_layers(pixels, augment_skin_tone(other_sample.pixels, rng), alpha)


def add_fur(pixels: Pixels, sample: FaceSample, other_sample: FaceSample, rng: Random) -> Pixels:
    """Approximate an animal: fur, two dark eyes, a muzzle and a dark nose."""
    fur_color = np.array([1, rng.uniform(0.7, 1), rng.uniform(0.5, 0.9)]) * rng.uniform(40, 240)
    muzzle_alpha = cv2.blur(make_ellipse_alpha(48, 56, rng.uniform(10, 20), rng.uniform(12, 24)), (7, 7))
    pixels = blend_layers(pixels, fur_color, make_ellipse_alpha(48, 44, 36, 40) * 0.85)
    pixels = blend_layers(pixels, make_gray(rng.uniform(20, 240)), muzzle_alpha * rng.random())
    pixels = pixels * (1 + 0.1 * generate_noise(rng, 50, 30) + 0.14 * generate_noise(rng, 10, 10))
    for (x, y), radius in zip(sample.face.points[:3].tolist(), (3, 3, rng.uniform(5, 10)), strict=True):
        pixels = blend_layers(pixels, make_gray(20), make_ellipse_alpha(x, y + radius - 3, radius, radius * 0.8))
    return blend_layers(pixels, make_gray(40), make_ellipse_alpha(48, 66, 11, rng.uniform(0.5, 5)))


def replace_with_background(pixels: Pixels, sample: FaceSample, other_sample: FaceSample, rng: Random) -> Pixels:
    """Return an image without an upright face, like a false detection."""
    recolored_background = apply_random_color(other_sample.background, rng)
    scrambled_face = np.roll(pixels[::-1], rng.randrange(CANVAS_SIZE), axis=1)
    return rng.choice((other_sample.background, recolored_background, scrambled_face))


OCCLUDERS = (
    add_beard,
    add_beard,
    add_beard,
    add_microphone,
    add_hand,
    replace_lower_face,
    add_fur,
    replace_with_background,
)
"""A repeated entry is more likely."""
