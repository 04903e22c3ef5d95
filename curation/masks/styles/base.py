"""The records that define a mask style, and the drawing primitives that styles share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

type ScalarField = NDArray[np.floating[Any]]

WRAP_RADIANS = 1.05
"""Radians around the face from the middle of a mask to its side."""
FABRIC_WIDTH_MM = 170.0
FABRIC_HEIGHT_MM = 110.0
_TEXT_PIXELS_PER_MM = 1152 / FABRIC_WIDTH_MM


@dataclass(frozen=True)
class MaskGeometry:
    """How a style sits on a face. Lengths are in millimeters."""

    top_offset: float
    """The top corners' distance below the eyes."""
    inset: float
    """The top corners' distance from the face's outline, in a frontal view."""
    jaw_position: float
    """The jaw landmark at the bottom corners, from 0 at the ear to 8 at the chin."""
    slope: Callable[[ScalarField], ScalarField]
    """Maps the fraction of the way from the nose to a corner to the fraction of the top edge's drop."""
    side_curvature: float
    """How far the side edges curve outwards."""
    nose_clearance: float
    """The fabric's distance from the nose tip."""
    lip_clearance: float = 0
    """The fabric's additional distance from the lips."""
    flattening: float = 0
    """How soon lines across the fabric stop following the top edge's peak, from 0 to 1."""
    strap_positions: tuple[float, float] = (0.35, 2.4)
    """The jaw landmarks where the upper and the lower strap go out of sight."""
    strap_width: float = 2.3


class FabricCanvas:
    """The layers of a flat fabric. `x` is in millimeters from the center, and `y` in millimeters from the top."""

    def __init__(self, width: int, height: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.x: ScalarField = np.linspace(-FABRIC_WIDTH_MM / 2, FABRIC_WIDTH_MM / 2, width, dtype=np.float32)[None]
        self.y: ScalarField = np.linspace(0, FABRIC_HEIGHT_MM, height, dtype=np.float32)[:, None]
        self.side_distance: ScalarField = FABRIC_WIDTH_MM / 2 - abs(self.x)
        """Distance from the nearer side edge."""
        self.edge_distance: ScalarField = np.minimum(self.side_distance, np.minimum(self.y, FABRIC_HEIGHT_MM - self.y))
        """Distance from the nearest edge."""
        self.height_map: ScalarField = np.zeros((height, width), np.float32)
        """Millimeters above the smooth surface."""
        self.albedo: ScalarField = np.ones((height, width), np.float32)
        """The fraction of light reflected, which creases and printed text reduce."""
        self.trim_alpha: ScalarField = np.zeros((height, width), np.float32)
        """The opacity of the trim's color over the fabric's."""

    def generate_noise(self, cell_width: float, cell_height: float) -> ScalarField:
        """Return smooth noise of about unit variance, with cell sizes in millimeters. Resolution does not affect it."""
        grid_shape = (int(FABRIC_HEIGHT_MM / cell_height) + 2, int(FABRIC_WIDTH_MM / cell_width) + 2)
        coarse_noise = self.rng.standard_normal(grid_shape, np.float32)
        noise = cv2.resize(coarse_noise, self.height_map.shape[::-1], interpolation=cv2.INTER_CUBIC)
        return np.asarray(noise, np.float32)

    def draw_text(self, text: str, x: float, y: float, font_size: float) -> None:
        """Print `text` in gray, centered on (`x`, `y`). The position and `font_size` are in millimeters."""
        image_size = (int(FABRIC_WIDTH_MM * _TEXT_PIXELS_PER_MM), int(FABRIC_HEIGHT_MM * _TEXT_PIXELS_PER_MM))
        canvas = Image.new("L", image_size)
        position = ((x + FABRIC_WIDTH_MM / 2) * _TEXT_PIXELS_PER_MM, y * _TEXT_PIXELS_PER_MM)
        ImageDraw.Draw(canvas).text(position, text, 255, ImageFont.load_default(font_size * _TEXT_PIXELS_PER_MM), "mm")
        self.albedo *= 1 - cv2.resize(np.asarray(canvas), self.albedo.shape[::-1], interpolation=cv2.INTER_AREA) / 420

    def add_folds(self, depth: float) -> None:
        """Add the nose's bulge and the folds that the straps pull into soft fabric. `depth` scales the folds."""
        self.height_map += 7 * compute_gaussian(self.x, 17) * compute_gaussian(self.y - 24, 24)
        for _ in range(7):
            side, y, slope, width, amplitude = self.rng.uniform((-1, 12, -0.35, 2, 0.4), (1, 100, 0.35, 5, 1)).tolist()
            signed_x = self.x * (1 if side > 0 else -1)
            fold_distance = self.y - y - (slope + (y - 45) / -250) * (signed_x - 55)
            cross_section = depth * amplitude * width / 3 * compute_gaussian(fold_distance, width)
            self.height_map += cross_section * compute_gaussian(signed_x - 58, 30)
        self.height_map += depth * 0.7 * self.generate_noise(28, 16)


def compute_gaussian(distance: ScalarField, width: float) -> ScalarField:
    """Return a bell curve that is 1 where `distance` is 0, and 1/e where it is `width`."""
    return np.exp(-np.minimum((distance / width) ** 2, 30))


def compute_soft_step(margin: ScalarField, softness: float = 0.8) -> ScalarField:
    """Return 1 where `margin` is positive and 0 where it is negative, with a linear ramp of width `softness`."""
    return np.clip(margin / softness + 0.5, 0, 1)


def draw_dashes(position: ScalarField, period: float) -> ScalarField:
    """Return a wave between 0 and 1 along `position`, for stitches and welds."""
    return compute_soft_step(np.sin(position * (2 * np.pi / period)), 1)


@dataclass(frozen=True)
class MaskStyle:
    """A style's shape, fabric and default colors. Each style module defines one, named `STYLE`."""

    geometry: MaskGeometry
    draw_fabric: Callable[[FabricCanvas], None]
    colors: tuple[str, ...]
    """The default fabric colors. Common ones are repeated, which makes them more likely."""
    trim_color: str
    strap_colors: tuple[str, ...]
    """The strap colors of a light mask. If empty, and on a dark mask, the straps match the fabric."""
    pattern_probability: float = 0
    """The probability of a pattern when the settings list none."""
    has_matching_dark_trim: bool = False
    """Whether a dark mask's trim has the fabric's color instead of `trim_color`."""
