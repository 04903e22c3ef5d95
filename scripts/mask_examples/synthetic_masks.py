"""Masks from the renderer, with more varied prints and shapes than it draws itself."""

from random import Random

import cv2
import numpy as np

from curation.arrays import Pixels
from curation.masks import render
from curation.masks.registry import PATTERNS
from curation.masks.settings import MaskSettings
from scripts.mask_examples.augmentations import apply_random_color
from scripts.mask_examples.layers import (
    blend_layers,
    generate_noise,
    make_ellipse_alpha,
    make_polygon_alpha,
    sample_color,
)
from scripts.mask_examples.samples import FaceSample


def add_synthetic_mask(pixels: Pixels, sample: FaceSample, background: Pixels, rng: Random) -> Pixels:
    """Return a masked copy of `pixels`, which may have `background` as its print. Raises Unusable if no mask fits."""
    settings = _sample_settings(pixels, rng)
    fitted_mask = render.fit_mask(sample.face, sample.landmarks, rng.getrandbits(32), settings, pixels.shape[:2])
    gray_face = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (0, 0), 1.5)
    pixels = pixels.copy()
    render.draw_mask(pixels, fitted_mask)
    alpha = make_polygon_alpha(fitted_mask.outline)
    selector = rng.random()
    if selector < 0.15:  # a printed image
        return blend_layers(pixels, apply_random_color(background, rng), alpha * rng.uniform(0.5, 1))
    if selector < 0.3:  # a logo or a slogan
        text = f"{rng.getrandbits(16):X}"[: rng.randint(1, 4)]
        position = (rng.randint(26, 50), rng.randint(54, 68))
        lettering = cv2.putText(pixels.copy(), text, position, 0, rng.uniform(0.25, 0.6), sample_color(rng), 1)
        return blend_layers(pixels, lettering, alpha)
    if selector < 0.42:  # a bandana, which hangs over the neck
        alpha = np.maximum.accumulate(alpha, axis=0)
        cloth = blend_layers(sample_color(rng), background, np.full_like(alpha, rng.uniform(0, 0.7)))
        return blend_layers(pixels, cloth * (1 + 0.12 * generate_noise(rng, 5, 16)), alpha)
    if selector < 0.6:  # thin fabric, which takes the shape of the nose and the lips
        relief = (gray_face + 20.0) / (gray_face[50:66, 38:58].mean() + 20)
        return blend_layers(pixels, pixels * relief[..., None], alpha * rng.uniform(0.1, 0.5))
    if selector < 0.78:
        return blend_layers(pixels, _add_print(pixels, rng), alpha)
    return pixels


def _sample_settings(pixels: Pixels, rng: Random) -> MaskSettings:
    """Return the default settings, or those of one color, which may be the skin's."""
    skin_color = pixels[46, 36] * rng.uniform(0.8, 1.2)
    red, green, blue = np.clip(rng.choice((sample_color(rng), sample_color(rng), skin_color)), 0, 255).astype(int)
    colors = (f"#{red:02x}{green:02x}{blue:02x}",)
    return rng.choice((MaskSettings(), MaskSettings(colours=colors), MaskSettings(colours=colors, patterns=PATTERNS)))


def _add_print(pixels: Pixels, rng: Random) -> Pixels:
    """Draw an emblem, a bold motif or a hem, which can resemble a mouth, a nose or a beard."""
    pixels = pixels.copy()
    selector = rng.random()
    if selector < 0.6:
        outline_alpha = make_ellipse_alpha(rng.gauss(48, 5), rng.gauss(60, 4), rng.uniform(6, 20), rng.uniform(5, 14))
        has_ink = generate_noise(rng, 24, 24)[..., 0] > rng.uniform(-2, 0)
        palette = np.array([sample_color(rng) for _ in range(4)])
        color_indices = np.digitize(generate_noise(rng, 20, 24)[..., 0], (-0.5, 0, 0.5))
        pixels = blend_layers(pixels, palette[color_indices], outline_alpha * has_ink)
    elif selector < 0.8:
        cell_count = rng.randint(10, 30)
        motif_alpha = np.clip(4 * (generate_noise(rng, cell_count, cell_count)[..., 0] - rng.uniform(0, 0.6)), 0, 1)
        pixels = blend_layers(pixels, sample_color(rng), motif_alpha)
    for _ in range(rng.randint(0, 2)):
        center = (rng.randint(42, 54), rng.randint(48, 70))
        axes = (rng.randint(10, 28), rng.randint(1, 8))
        degrees = rng.choice((0, 180))
        cv2.ellipse(pixels, center, axes, degrees, 0, 180, sample_color(rng), rng.randint(1, 3), cv2.LINE_AA)
    return pixels
