"""Estimates a photo's illumination, color cast, blur and noise around one face."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from curation.arrays import Pixels
from curation.faces.landmarks.mean_shape import ComplexPoints, FacePose, to_xy

type Rgb = tuple[float, float, float]

_SKIN_LOG_RATIOS = (0.30, -0.21)
"""Logarithms of red over green and blue over green, for skin under white light: about LFW's medians."""
_ILLUMINANT_WEIGHT = 0.33
"""The fraction of the deviation from `_SKIN_LOG_RATIOS` that is attributed to the light rather than the complexion."""
_SCENE_SAMPLE_POINTS = (np.add.outer(1j * np.linspace(-90, 170, 12), np.linspace(-115, 115, 12))).reshape(-1, 16)
"""A grid over the face and its surroundings, in millimeters in the face's frame."""


def _build_cheek_weights() -> ComplexPoints:
    """Return (2, 16, 68) weights that map landmarks to 16 points on each cheek, above a beard and below glasses."""
    weights = np.zeros((2, 16, 68), complex)
    for side, nose_jaw_eye_indices in enumerate(([31, 2, 41], [35, 14, 46])):
        for index in range(16):
            outward = 0.12 + 0.17 * (index % 4)
            upward = 0.13 * (index // 4)
            weights[side, index, nose_jaw_eye_indices] = (1 - outward) * (1 - upward), outward * (1 - upward), upward
    return weights


_CHEEK_WEIGHTS = _build_cheek_weights()


@dataclass(frozen=True, slots=True)
class Lighting:
    """The imaging conditions that a mask must reproduce to match its photo."""

    level: float
    """The brightness of white fabric that faces the light, where 1 is the brightest value."""
    black_level: float
    """The value of the deepest shadows, 0 to 255."""
    tint: Rgb
    saturation: float
    """0 for a grayscale or toned photo, and 1 for a color one."""
    side_gain: float
    """How much brighter a surface is for facing right; negative when the light is on the left."""
    blur_sigma: float
    """The standard deviation of the blur, in pixels."""
    noise_std: float
    """The standard deviation of the noise, on the scale of 0 to 255."""

    def apply_to(self, color: Rgb) -> Rgb:
        """Return the RGB of fully lit fabric of this `color`, excluding `black_level`."""
        gray = (1 - self.saturation) * (0.3 * color[0] + 0.59 * color[1] + 0.11 * color[2])
        gain = self.level - self.black_level / 255
        red, green, blue = (
            (self.saturation * channel_value + gray) * channel_tint * gain
            for channel_value, channel_tint in zip(color, self.tint, strict=True)
        )
        return red, green, blue


def estimate_lighting(pixels: Pixels, landmarks: ComplexPoints, pose: FacePose) -> Lighting:
    """Estimate the lighting from the cheeks and the scene around them. The 68 `landmarks` are in image coordinates."""
    sample_points = np.concatenate([_CHEEK_WEIGHTS @ landmarks, pose.origin + pose.unit * _SCENE_SAMPLE_POINTS])
    max_coordinates = np.array(pixels.shape[1::-1]) - 1
    x, y = np.minimum(np.maximum(to_xy(sample_points).reshape(-1, 2).astype(int), 0), max_coordinates).T
    samples = pixels[y, x].astype(np.float32)
    left_cheek, right_cheek = (np.sort(samples[:32].reshape(2, 16, 3), axis=1)[:, 9] + 4).tolist()
    # The far cheek of a turned face may be background.
    frontal_weight = max(0.0, 1 - 1.5 * abs(pose.forward.real))
    near_cheek = left_cheek if pose.forward.real > 0 else right_cheek
    skin_color = [
        frontal_weight * (left + right) / 2 + (1 - frontal_weight) * near
        for left, right, near in zip(left_cheek, right_cheek, near_cheek, strict=True)
    ]
    green_values = np.sort(samples[:, 1])
    darkest, brightest = float(green_values[2]), float(green_values[-5])
    # Dark skin in good light must not dim the mask, so the scene's highlights count for more than the skin.
    level = min(272.0, max(0.6 * brightest + 0.4 * max(skin_color) + 34, 1.14 * max(skin_color))) / 255
    saturation = _estimate_saturation(samples)
    side_gain = max(-0.5, min(0.5, frontal_weight * 0.9 * math.log(sum(right_cheek) / sum(left_cheek))))
    eye, cheek = (landmarks[40], sample_points[0, 5]) if pose.forward.real > 0 else (landmarks[47], sample_points[1, 5])
    scale = abs(pose.unit)
    blur_sigma = _estimate_blur(_extract_patch(pixels, eye, 22 * scale))
    noise_std = _estimate_noise(_extract_patch(pixels, cheek, 9 * scale))
    noise_std = min(noise_std, 1 + 8 * scale, 9)  # on a small face, facial detail is mistaken for noise
    highlight_color = cv2.mean(samples[None, samples[:, 1] >= green_values[-20]])
    tint = _estimate_tint(skin_color, highlight_color, saturation)
    return Lighting(level, min(0.7 * darkest, 40), tint, 0.9 * saturation, side_gain, blur_sigma, noise_std)


def _estimate_saturation(samples: np.ndarray) -> float:
    """Return 0 if green linearly predicts red and blue, as in a grayscale or toned photo, and up to 1 otherwise."""
    centered_samples = samples - cv2.mean(samples[None])[:3]
    (rr, rg, _), (_, gg, gb), (_, _, bb) = (centered_samples.T @ centered_samples).tolist()
    residual_variance = (rr + bb - (rg * rg + gb * gb) / max(gg, 1e-6)) / len(samples)
    return max(0.0, min(1.0, (math.sqrt(max(residual_variance, 0)) - 2.5) / 5))


def _estimate_tint(skin_color: list[float], highlights: Sequence[float], saturation: float) -> Rgb:
    """Return the illuminant's RGB gains, at most 1. In a grayscale or toned photo they match the skin's tone."""
    gains = []
    for channel, reference_ratio in zip((0, 2), _SKIN_LOG_RATIOS, strict=True):
        skin_ratio = math.log(skin_color[channel] / skin_color[1])
        scene_ratio = math.log((highlights[channel] + 4) / (highlights[1] + 4))
        deviation = skin_ratio - reference_ratio
        # A tint that is too strong for a complexion, and that the highlights share, is the light's.
        scene_deviation = scene_ratio if deviation > 0 else -scene_ratio
        shared_deviation = math.copysign(max(0.0, min(abs(deviation) - 0.1, scene_deviation)), deviation)
        illuminant_ratio = _ILLUMINANT_WEIGHT * deviation + 0.1 * reference_ratio + 0.55 * shared_deviation
        illuminant_ratio = max(-0.5, min(0.35, illuminant_ratio))
        gains.append(math.exp(saturation * illuminant_ratio + (1 - saturation) * skin_ratio))
    max_gain = max(1, *gains)
    return gains[0] / max_gain, 1 / max_gain, gains[1] / max_gain


def _extract_patch(pixels: Pixels, center: complex, radius: float) -> np.ndarray:
    """Return the green channel of a square around `center`, without resampling."""
    half_size = int(min(max(radius, 4), 48))
    x = max(0, min(int(center.real) - half_size, pixels.shape[1] - 2 * half_size))
    y = max(0, min(int(center.imag) - half_size, pixels.shape[0] - 2 * half_size))
    return pixels[y : y + 2 * half_size, x : x + 2 * half_size, 1].astype(np.float32)


def _estimate_blur(eye_patch: np.ndarray) -> float:
    """Return the blur's sigma s: across a blurred edge, the squared slope sums to 2s² times the squared curvature."""
    slope = eye_patch[1:] - eye_patch[:-1]
    curvature = slope[1:] - slope[:-1]
    return min(4.0, math.sqrt(float(np.vdot(slope, slope)) / (2 * float(np.vdot(curvature, curvature)) + 1)))


def _estimate_noise(cheek_patch: np.ndarray) -> float:
    """Return the noise's standard deviation. Unit noise has a median absolute Laplacian of 3, and skin adds some."""
    magnitudes = np.sort(abs(cv2.Laplacian(cheek_patch, cv2.CV_32F)), axis=None)
    return float(magnitudes[len(magnitudes) // 2]) / 4
