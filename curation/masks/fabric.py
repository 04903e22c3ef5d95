"""Samples a mask's design, and renders its flat fabric: cached shading layers, colored and lit for each face."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import cast

import cv2
import numpy as np
from PIL import Image, ImageOps

from curation.arrays import Pixels
from curation.errors import FacemillError, Unusable
from curation.files import images
from curation.masks import patterns, styles
from curation.masks.lighting import Lighting, Rgb
from curation.masks.registry import PATTERNS, PatternName, StyleName
from curation.masks.settings import MaskSettings, parse_color
from curation.masks.styles.base import FABRIC_HEIGHT_MM, FABRIC_WIDTH_MM, WRAP_RADIANS, FabricCanvas, compute_gaussian

COLOR_RESPONSE_SCALE = 200
"""The byte value of a color response of 1."""

_VARIANT_COUNT = 8
"""The number of random variants of each style and pattern."""
_FABRIC_WIDTHS = (24, 32, 44, 60, 80, 108, 144, 192, 288, 416, 576, 768)
"""The widths, in pixels, at which fabric is cached."""
_MIN_RENDER_WIDTH = 192
_FULL_LIGHT_VALUE = 200
"""The byte value of fully lit fabric in the shading layer. Higher values are highlights."""
_SIDE_LIGHT_GAIN = _FULL_LIGHT_VALUE / 127
_SHEEN = 0.2
"""The fraction of light that fibers scatter before the dye absorbs it. It makes the folds of a black mask visible."""
_SHEEN_BASELINE = 0.68
"""The shading at which the sheen adds no light."""
_PRINT_GAIN = 0.93


@dataclass(frozen=True, slots=True)
class MaskDesign:
    """The appearance of one mask, independent of the face and the lighting."""

    style: StyleName
    variant: int
    color: Rgb
    trim_color: Rgb
    strap_color: Rgb
    pattern: PatternName
    texture: str | None


def sample_design(settings: MaskSettings, rng: Random) -> MaskDesign:
    """Draw a random design from the options in `settings`."""
    style_name = rng.choice(settings.styles)
    style = styles.load_style(style_name)
    color = sample_color(settings, style_name, rng)
    default_patterns = PATTERNS[1:] if rng.random() < style.pattern_probability else PATTERNS[:1]
    is_dark = max(color) < 110
    strap_color = parse_color(rng.choice(style.strap_colors)) if style.strap_colors and not is_dark else color
    trim_color = color if is_dark and style.has_matching_dark_trim else parse_color(style.trim_color)
    pattern = rng.choice(settings.patterns or default_patterns)
    variant = rng.randrange(_VARIANT_COUNT)
    return MaskDesign(style_name, variant, color, trim_color, strap_color, pattern, settings.texture)


def sample_color(settings: MaskSettings, style_name: StyleName, rng: Random) -> Rgb:
    """Draw a random fabric color from `settings.colours`, or from the style's colors if that is empty."""
    brightness = 1 if settings.colours else rng.uniform(0.94, 1.02)
    red, green, blue = parse_color(rng.choice(settings.colours or styles.load_style(style_name).colors))
    return brightness * red, brightness * green, brightness * blue


def render_fabric(design: MaskDesign, light: Lighting, width: float) -> Pixels:
    """Return the flat RGB fabric under `light`, at the smallest cached size of at least `width` pixels, if any."""
    size = _select_fabric_width(width)
    layers = _render_layers(design.style, design.variant, size)
    print_pixels = _render_print(design, light, size)
    white = light.apply_to((255, 255, 255))
    if print_pixels is None:
        return _apply_shading(layers, light.apply_to(design.color), light.apply_to(design.trim_color), white, light)
    # A print interpolates between the shaded black fabric and a white one.
    black = _apply_shading(layers, (0, 0, 0), (0, 0, 0), white, light)
    side_gain = _SIDE_LIGHT_GAIN * light.side_gain
    shading = cv2.transform(layers, np.array([[1, side_gain, 0, -128 * side_gain]] * 3))
    return cast(Pixels, cv2.add(cv2.multiply(print_pixels, shading, scale=_PRINT_GAIN / _FULL_LIGHT_VALUE), black))


def render_color_response(design: MaskDesign, light: Lighting, width: float) -> Pixels:
    """Return the derivative of `render_fabric` by the lit `design.color`, times COLOR_RESPONSE_SCALE, as 1 channel."""
    size = _select_fabric_width(width)
    layers = _render_layers(design.style, design.variant, size)
    if design.texture:
        return np.zeros(layers.shape[:2], np.uint8)
    side_gain = _SIDE_LIGHT_GAIN * light.side_gain
    shading_row = np.array([[1, side_gain, 0, -128 * side_gain]]) / _FULL_LIGHT_VALUE
    if design.pattern == "plain":
        response_row = (1 - _SHEEN) * shading_row + (0, 0, -1 / 255, _SHEEN_BASELINE * _SHEEN)
        return cast(Pixels, cv2.transform(layers, COLOR_RESPONSE_SCALE * response_row))
    base_coverage = 255 - _render_pattern(design.pattern, design.variant, size)[..., 0]
    shading = cv2.transform(layers, COLOR_RESPONSE_SCALE * _PRINT_GAIN * shading_row)
    return cast(Pixels, cv2.multiply(shading, base_coverage, scale=1 / 255))


def _select_fabric_width(min_width: float) -> int:
    return next((width for width in _FABRIC_WIDTHS if width >= min_width), _FABRIC_WIDTHS[-1])


def _apply_shading(layers: Pixels, base_color: Rgb, trim_color: Rgb, white: Rgb, light: Lighting) -> Pixels:
    """Convert the output of `_render_layers` to RGB, with one affine color transform."""
    matrix_rows = []
    for value, trim_value, white_value in zip(base_color, trim_color, white, strict=True):
        sheen = _SHEEN * (white_value - value)
        gain = (value + sheen) / _FULL_LIGHT_VALUE
        side_gain = gain * _SIDE_LIGHT_GAIN * light.side_gain
        offset = light.black_level - 128 * side_gain - _SHEEN_BASELINE * sheen
        matrix_rows.append([gain, side_gain, (trim_value - value) / 255, offset])
    return cast(Pixels, cv2.transform(layers, np.array(matrix_rows)))


def _render_print(design: MaskDesign, light: Lighting, size: int) -> Pixels | None:
    """Return the unshaded RGB of the texture or pattern under `light`, or None for a plain fabric."""
    if design.texture:
        matrix = np.array([light.apply_to(primary) for primary in ((1, 0, 0), (0, 1, 0), (0, 0, 1))], np.float32).T
        return cast(Pixels, cv2.transform(load_texture(design.texture, size), matrix))
    if design.pattern == "plain":
        return None
    ink_color = (228, 224, 214) if sum(design.color) < 450 else (44, 54, 84)
    matrix_rows = [
        [(ink_value - base_value) / 255, 0, 0, base_value]
        for base_value, ink_value in zip(light.apply_to(design.color), light.apply_to(ink_color), strict=True)
    ]
    ink_coverage = _render_pattern(design.pattern, design.variant, size)
    return cast(Pixels, cv2.transform(ink_coverage, np.array(matrix_rows, np.float32)))


def load_texture(path: str, size: int = _FABRIC_WIDTHS[-1]) -> Pixels:
    """Return the image at `path`, center-cropped to the fabric's aspect ratio and resized to `size` pixels wide.

    The result is cached until the file changes. Raises FacemillError if the file cannot be read or decoded.
    """
    try:
        file = Path(path).expanduser()
        file_stat = file.stat()
        return _decode_texture(file, (file_stat.st_size, file_stat.st_mtime_ns), size)
    except (OSError, RuntimeError, Unusable) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise FacemillError(f"The mask texture {path} cannot be used: {cause}. Specify a JPEG or PNG file.") from error


def read_texture_file(path: str) -> bytes:
    """Return the file's content. Raises FacemillError unless it is a usable texture."""
    load_texture(path)
    return Path(path).expanduser().read_bytes()


@lru_cache(32)
def _decode_texture(file: Path, version: tuple[int, int], size: int) -> Pixels:
    """`version` only invalidates the cache."""
    if size < _FABRIC_WIDTHS[-1]:
        return _resize_fabric(_decode_texture(file, version, _FABRIC_WIDTHS[-1]), size)
    image = images.decode_image(file.read_bytes(), get_min_side=lambda _: 2 * size)
    return np.asarray(ImageOps.fit(Image.fromarray(image.pixels), _compute_fabric_size(size)))


@lru_cache(512)
def _render_layers(style: StyleName, variant: int, size: int) -> Pixels:
    """Return three channels: shading under soft overhead light, the surface normal's x component, and trim coverage."""
    render_width = _get_render_width(size)
    if size != render_width:
        return _resize_fabric(_render_layers(style, variant, render_width), size)
    canvas = _create_canvas(style, variant, size)
    styles.load_style(style).draw_fabric(canvas)
    if size > _MIN_RENDER_WIDTH:
        canvas.albedo *= 1 + 0.012 * canvas.generate_noise(0.45, 0.45) + 0.006 * canvas.generate_noise(2, 1.2)  # fibers
    gradient_y, gradient_x = np.gradient(canvas.height_map, FABRIC_WIDTH_MM / size)
    face_slope_y = np.interp(canvas.y, (0, 22, 40, 75, 95, FABRIC_HEIGHT_MM), (-0.45, -0.4, -0.05, 0.2, 0.6, 1.3))
    slope_x = np.tan(canvas.x * (1.8 * WRAP_RADIANS / FABRIC_WIDTH_MM)) - gradient_x
    slope_y = face_slope_y.astype(np.float32) - gradient_y
    normal_z = 1 / np.sqrt(1 + slope_x * slope_x + slope_y * slope_y)
    key_light = np.maximum(normal_z * (0.86 - 0.5 * slope_y), 0)
    shading = canvas.albedo * (0.53 + 0.55 * key_light) * (1 - 0.08 * compute_gaussian(canvas.edge_distance, 1.5))
    side_shading = 127.5 + 127 * slope_x * normal_z * shading
    channels = [_FULL_LIGHT_VALUE * shading, side_shading, 255 * canvas.trim_alpha * shading]
    return np.asarray(np.dstack(channels).clip(0, 255).round(), np.uint8)


@lru_cache(256)
def _render_pattern(pattern: PatternName, variant: int, size: int) -> Pixels:
    """Return the ink coverage, 0 to 255, repeated in three channels, on which OpenCV is fastest."""
    render_width = _get_render_width(size)
    if size != render_width:
        return _resize_fabric(_render_pattern(pattern, variant, render_width), size)
    ink_coverage = patterns.PATTERNS_BY_NAME[pattern](_create_canvas(pattern, variant, size))
    return np.dstack([255 * ink_coverage] * 3).astype(np.uint8)


def _create_canvas(name: str, variant: int, size: int) -> FabricCanvas:
    """Return a blank canvas, seeded by `variant` and the `name` of a style or pattern."""
    return FabricCanvas(*_compute_fabric_size(size), np.random.default_rng([variant, *name.encode()]))


def _get_render_width(size: int) -> int:
    """Small sizes are downsampled from one larger rendering, so that fine lines do not alias."""
    return max(size, _MIN_RENDER_WIDTH)


def _compute_fabric_size(size: int) -> tuple[int, int]:
    return size, math.ceil(size * FABRIC_HEIGHT_MM / FABRIC_WIDTH_MM)


def _resize_fabric(image: Pixels, size: int) -> Pixels:
    return cast(Pixels, cv2.resize(image, _compute_fabric_size(size), interpolation=cv2.INTER_AREA))
