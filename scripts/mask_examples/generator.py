"""Composites one random labeled example from masked and bare face samples."""

from collections.abc import Sequence
from random import Random

import numpy as np

from curation.arrays import Pixels
from curation.errors import Unusable
from curation.faces.face import CONFIDENT_SCORE
from scripts.mask_examples import augmentations, occluders, synthetic_masks
from scripts.mask_examples.layers import CANVAS_Y, blend_layers, make_ellipse_alpha, make_gray, make_lower_face_alpha
from scripts.mask_examples.samples import FaceSample

_NOSE_BRIDGE = np.s_[30:38, 42:54]


def generate_example(
    unmasked_samples: Sequence[FaceSample], masked_samples: Sequence[FaceSample], rng: Random
) -> tuple[Pixels, bool]:
    """Return an input crop for the classifier, and whether it shows a mask."""
    sample = rng.choice(unmasked_samples)
    other_sample = rng.choice(unmasked_samples)
    selector = rng.random()
    # Many low-scoring detections are backs of heads, so they are used only as unaltered negatives.
    while sample.face.score < CONFIDENT_SCORE and (selector < 0.9 or rng.random() < 0.5):
        sample = rng.choice(unmasked_samples)
    pixels = augmentations.augment_skin_tone(sample.pixels, rng)
    is_masked = selector < 0.45
    if selector < 0.11:
        sample = rng.choice(masked_samples)
        pixels = _augment_real_mask(sample, rng)
    elif selector < 0.21:
        pixels = _paste_real_mask(pixels, rng.choice(masked_samples), rng)
    elif is_masked:
        try:
            pixels = synthetic_masks.add_synthetic_mask(pixels, sample, other_sample.background, rng)
        except Unusable:
            is_masked = False
    elif selector < 0.52:
        sample = rng.choice(masked_samples)
        pixels = _remove_real_mask(sample, pixels)
    elif selector < 0.8:
        pixels = rng.choice(occluders.OCCLUDERS)(pixels, sample, other_sample, rng)

    if is_masked and rng.random() < 0.12:
        add_occluder = rng.choice((occluders.add_hand, occluders.add_microphone))
        occluded_pixels = add_occluder(pixels, sample, other_sample, rng)
        pixels = blend_layers(pixels, occluded_pixels, np.clip((CANVAS_Y - 54) / 3, 0, 1))
    if rng.random() < 0.1:
        pixels = _add_sunglasses(pixels, sample, rng)
    if rng.random() < 0.15:
        pixels = augmentations.simulate_profile(pixels, other_sample.background, rng)
    return augmentations.simulate_camera(pixels, rng), is_masked


def _augment_real_mask(masked_sample: FaceSample, rng: Random) -> Pixels:
    """Return the sample's pixels, with the mask recolored half of the time."""
    recolored_pixels = augmentations.apply_random_color(masked_sample.pixels, rng)
    opacity = 1 if rng.random() < 0.5 else 0
    alpha = make_lower_face_alpha(masked_sample.face.points, 4) * opacity
    return blend_layers(masked_sample.pixels, recolored_pixels, alpha)


def _paste_real_mask(pixels: Pixels, masked_sample: FaceSample, rng: Random) -> Pixels:
    mask_pixels = masked_sample.pixels
    if rng.random() < 0.5:
        mask_pixels = augmentations.apply_random_color(mask_pixels, rng)
    return blend_layers(pixels, mask_pixels, make_lower_face_alpha(masked_sample.face.points, -2))


def _remove_real_mask(masked_sample: FaceSample, bare_pixels: Pixels) -> Pixels:
    """Cover a real mask with a bare lower face, so that the eyes of the people in real masks do not predict one."""
    alpha = np.maximum.accumulate(make_lower_face_alpha(masked_sample.face.points, -3), axis=0)
    skin_gains = masked_sample.pixels[_NOSE_BRIDGE].mean((0, 1)) / (bare_pixels[_NOSE_BRIDGE].mean((0, 1)) + 1)
    return blend_layers(masked_sample.pixels, bare_pixels * skin_gains, alpha)


def _add_sunglasses(pixels: Pixels, sample: FaceSample, rng: Random) -> Pixels:
    for x, y in sample.face.points[:2].tolist():
        color = make_gray(rng.uniform(5, 60))
        pixels = blend_layers(pixels, color, make_ellipse_alpha(x, y, rng.uniform(8, 11), rng.uniform(5, 8)))
    return pixels
