"""Fabric patterns. Each function returns the ink coverage, 0 to 1, at every pixel of a canvas."""

from collections.abc import Callable

import numpy as np

from curation.faces.landmarks.mean_shape import ComplexPoints
from curation.masks.registry import PatternName
from curation.masks.styles.base import FabricCanvas, ScalarField, compute_soft_step


def _draw_stripes(canvas: FabricCanvas) -> ScalarField:
    period = canvas.rng.uniform(7, 13)
    angle = canvas.rng.choice((0, 0, 0.8, np.pi / 2))
    return _draw_bands(canvas.y * np.cos(angle) + canvas.x * np.sin(angle), period, 0.3)


def _draw_dots(canvas: FabricCanvas) -> ScalarField:
    period = canvas.rng.uniform(9, 15)
    return compute_soft_step(0.17 * period - abs(_compute_lattice_offsets(canvas, period)))


def _draw_checks(canvas: FabricCanvas) -> ScalarField:
    period = canvas.rng.uniform(12, 22)
    return 0.42 * (_draw_bands(canvas.x, period, 0.45) + _draw_bands(canvas.y, period, 0.45))


def _draw_camouflage(canvas: FabricCanvas) -> ScalarField:
    light_layer, dark_layer = (
        compute_soft_step(canvas.generate_noise(14, 9) + 0.3 * canvas.generate_noise(5, 4) - 0.3, 0.12)
        for _ in range(2)
    )
    ink: ScalarField = np.maximum(0.28 * light_layer, 0.6 * dark_layer)
    return ink


def _draw_flowers(canvas: FabricCanvas) -> ScalarField:
    period = canvas.rng.uniform(16, 24)
    offset = _compute_lattice_offsets(canvas, period)
    petal_radius = period * (0.22 + 0.08 * np.cos(5 * np.angle(offset) + 2 * canvas.generate_noise(30, 30)))
    return compute_soft_step(petal_radius - abs(offset)) * compute_soft_step(abs(offset) - 0.06 * period)


def _draw_bands(position: ScalarField, period: float, duty_cycle: float) -> ScalarField:
    return compute_soft_step(duty_cycle * period / 2 - abs(position % period - period / 2))


def _compute_lattice_offsets(canvas: FabricCanvas, period: float) -> ComplexPoints:
    """Return each pixel's complex offset from the nearest point of a staggered grid, in millimeters."""
    x = canvas.x + period / 2 * (canvas.y // period)
    offset: ComplexPoints = x % period - period / 2 + 1j * (canvas.y % period - period / 2)
    return offset


PATTERNS_BY_NAME: dict[PatternName, Callable[[FabricCanvas], ScalarField]] = {
    "stripes": _draw_stripes,
    "dots": _draw_dots,
    "checks": _draw_checks,
    "camouflage": _draw_camouflage,
    "flowers": _draw_flowers,
}
