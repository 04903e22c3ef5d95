"""Fits a synthetic mask to a face, and composites it onto the image."""

import math
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import cast

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.enums import Reason
from curation.errors import Unusable
from curation.faces import align
from curation.faces.face import Face
from curation.faces.landmarks import mean_shape
from curation.faces.landmarks.mean_shape import ComplexPoints, FacePose, to_complex_points, to_xy
from curation.masks import fabric, fit_validation, lighting, mesh, styles
from curation.masks.settings import MaskSettings

MIN_FACE_WIDTH = 16
"""In pixels. The landmarks of a narrower face are unreliable."""
_MEAN_FACE_WIDTH_MM = 150

_DEFAULT_SETTINGS = MaskSettings()
_SHADOW_OPACITY = 0.38
_SHADOW_WIDTH_MM = 5.0
_SHADOW_OFFSET_MM = 1.6
_FRACTIONAL_BITS = 4
"""Bits of the fixed-point coordinates that OpenCV draws with."""
_NOISE_TILE_SIZE = 256


@dataclass(frozen=True, slots=True)
class FittedMask:
    """A mask that is fitted to one face and has passed validation."""

    design: fabric.MaskDesign
    mesh: mesh.MaskMesh
    pose: FacePose
    landmarks: ComplexPoints
    seed: int

    @property
    def outline(self) -> Floats:
        """The (n, 2) polygon of the mask without its straps, in image coordinates."""
        return to_xy(self.pose.origin + self.pose.unit * self.mesh.outline)


def wear(
    pixels: Pixels, face: Face, landmarks: Floats | None, seed: int, settings: MaskSettings = _DEFAULT_SETTINGS
) -> Pixels:
    """Return a masked copy of `pixels`. `seed` selects the style, color and fit from `settings`.

    `landmarks` is the (68, 2) result of `predictor.predict_landmarks_68`, in the same coordinates as `face`. With None
    the fit is coarser. Raises Unusable if the face is already masked or too small, or if the mask fails validation.
    """
    fitted_mask = fit_mask(face, landmarks, seed, settings, pixels.shape[:2])
    masked_pixels = pixels.copy()
    draw_mask(masked_pixels, fitted_mask)
    return masked_pixels


def fit_mask(
    face: Face, landmarks: Floats | None, seed: int, settings: MaskSettings, image_shape: tuple[int, ...]
) -> FittedMask:
    """Sample, fit and validate a mask for an image of `image_shape` (height, width), without drawing it.

    The other parameters and the exceptions are those of `wear`.
    """
    if face.masked:
        raise Unusable(Reason.ALREADY_MASKED)
    if not np.isfinite(face.points).all() or (landmarks is not None and not np.isfinite(landmarks).all()):
        raise Unusable(Reason.POOR_MASK_FIT, "its landmarks are not numbers")
    chin_point = np.array([face.center[0], face.box[3]], np.float32)
    points = to_complex_points(mean_shape.fit_mean_shape(face.points, chin_point) if landmarks is None else landmarks)
    pose = mean_shape.estimate_pose(points)
    if abs(pose.unit) * _MEAN_FACE_WIDTH_MM < MIN_FACE_WIDTH:
        raise Unusable(Reason.FACE_TOO_SMALL)
    nose = points[33]
    margin = 20 * abs(pose.unit)
    if not (0 <= nose.imag < image_shape[0] and -margin <= nose.real < image_shape[1] + margin):
        raise Unusable(Reason.POOR_MASK_FIT, "the nose is outside the picture")
    rng = Random(int(seed))
    design = fabric.sample_design(settings, rng)
    geometry = styles.load_style(design.style).geometry
    mask_mesh = mesh.fit_mesh((points - pose.origin) / pose.unit, pose.forward, geometry, rng)
    if landmarks is None:
        fit_validation.validate_against_corners(mask_mesh.outline, pose, face)
    else:
        fit_validation.validate_against_points(mask_mesh.outline, pose, face)
    return FittedMask(design, mask_mesh, pose, points, rng.getrandbits(32))


def draw_mask(pixels: Pixels, fitted_mask: FittedMask, color_response: Pixels | None = None) -> lighting.Lighting:
    """Composite `fitted_mask` onto `pixels` in place, matching the photo's lighting, blur and noise, which it returns.

    `color_response`, a zeroed (height, width) array, receives `fabric.render_color_response` in image coordinates.
    """
    pose = fitted_mask.pose
    scale = abs(pose.unit)
    illumination = lighting.estimate_lighting(pixels, fitted_mask.landmarks, pose)
    outline = pose.origin + pose.unit * fitted_mask.mesh.outline
    straps = pose.origin + pose.unit * fitted_mask.mesh.straps
    x, y, width, height = cv2.boundingRect(to_xy(np.concatenate([outline, straps[:, -1]])))
    margin = math.ceil((_SHADOW_WIDTH_MM + _SHADOW_OFFSET_MM) * scale + 2 * illumination.blur_sigma)
    left, top = max(0, x - margin), max(0, y - margin)
    region_slices = np.s_[top : max(0, y + height + margin), left : max(0, x + width + margin)]
    region = pixels[region_slices]
    if not region.size:
        return illumination
    corner = complex(left, top)
    size = (region.shape[1], region.shape[0])
    strap_width = styles.load_style(fitted_mask.design.style).geometry.strap_width * scale
    alpha = _render_alpha(outline - corner, straps - corner, strap_width, size)
    colors = _warp_fabric(fitted_mask, illumination, corner, size, color_response is not None)
    strap_color = [
        illumination.black_level + 0.8 * value for value in illumination.apply_to(fitted_mask.design.strap_color)
    ]
    _draw_polylines(colors, _to_fixed_point(straps - corner), strap_color, strap_width + 1.5)
    # Drawing and resampling have blurred the mask by about half a pixel already.
    sigma = math.sqrt(max(0.0, illumination.blur_sigma**2 - 0.45))
    if sigma > 0.3:
        kernel_size = 2 * math.ceil(1.6 * sigma) + 1
        colors = cast(Pixels, cv2.GaussianBlur(colors, (kernel_size, kernel_size), sigma))
        alpha = cast(Pixels, cv2.GaussianBlur(alpha, (kernel_size, kernel_size), sigma))
    if color_response is not None:
        color_response[region_slices] = cv2.multiply(cv2.extractChannel(colors, 3), alpha, scale=1 / 255)
        colors = cast(Pixels, cv2.cvtColor(colors, cv2.COLOR_RGBA2RGB))
    noise = _sample_noise(fitted_mask.seed, size)
    colors = cast(Pixels, cv2.addWeighted(colors, 1, noise, illumination.noise_std / 32, -4 * illumination.noise_std))
    _blend_mask(region, colors, alpha, _render_shadow(alpha, pose.unit))
    return illumination


def _warp_fabric(
    fitted_mask: FittedMask,
    illumination: lighting.Lighting,
    corner: complex,
    size: tuple[int, int],
    with_response: bool,
) -> Pixels:
    """Return the lit fabric, warped onto the mesh and extended past its edges, in the region of `size` at `corner`.

    If `with_response` is true, a fourth channel holds the color response.
    """
    pose = fitted_mask.pose
    x, y, width, height = cv2.boundingRect(to_xy(fitted_mask.mesh.outline))
    step = max(width, height) / min(96, 18 + 14 * abs(pose.unit))
    start = complex(x - step, y - step)
    uv_map = fitted_mask.mesh.compute_uv_map(start, step, int(width / step) + 4, int(height / step) + 4)
    fabric_width = _MEAN_FACE_WIDTH_MM * abs(pose.unit)
    fabric_pixels = fabric.render_fabric(fitted_mask.design, illumination, fabric_width)
    matrix = align.build_similarity_matrix(pose.unit * step, pose.origin + pose.unit * start - corner, np.float64)
    map_x, map_y = (
        cv2.warpAffine(uv_map[..., axis] * (length - 1), matrix, size, borderMode=cv2.BORDER_REPLICATE)
        for axis, length in enumerate(fabric_pixels.shape[1::-1])
    )
    rgba_pixels = cv2.cvtColor(fabric_pixels, cv2.COLOR_RGB2RGBA)  # four channels are resampled twice as fast as three
    if with_response:
        rgba_pixels[..., 3] = fabric.render_color_response(fitted_mask.design, illumination, fabric_width)
    warped_pixels = cv2.remap(rgba_pixels, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cast(Pixels, warped_pixels if with_response else cv2.cvtColor(warped_pixels, cv2.COLOR_RGBA2RGB))


def _render_alpha(outline: ComplexPoints, straps: ComplexPoints, strap_width: float, size: tuple[int, int]) -> Pixels:
    """Return the coverage of the mask and its straps, 0 to 255, antialiased by supersampling."""
    supersampling = 4 if max(size) < 400 else 2
    canvas = np.zeros((size[1] * supersampling, size[0] * supersampling), np.uint8)
    offset = (supersampling - 1) / 2 * (1 + 1j)
    lines = _to_fixed_point(straps * supersampling + offset)
    # A strap fades as it goes behind the ear or under the hair.
    for vertex_count in range(mesh.STRAP_VERTEX_COUNT, 2, -1 if strap_width > 3 else -3):
        fade = ((vertex_count - 3) / (mesh.STRAP_VERTEX_COUNT - 3)) ** 2
        line_width = strap_width * supersampling * (1 - 0.15 * fade)
        _draw_polylines(canvas, lines[:, :vertex_count], [235 - 165 * fade], line_width)
    cv2.fillPoly(canvas, [_to_fixed_point(outline * supersampling + offset)], [255], shift=_FRACTIONAL_BITS)
    while canvas.shape[1] > size[0]:
        canvas = cast(Pixels, cv2.resize(canvas, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return canvas


def _draw_polylines(canvas: Pixels, lines: np.ndarray, color: list[float], width: float) -> None:
    cv2.polylines(canvas, list(lines), False, color, max(1, int(width)), shift=_FRACTIONAL_BITS)


def _to_fixed_point(points: ComplexPoints) -> np.ndarray:
    return to_xy(points * (1 << _FRACTIONAL_BITS)).astype(np.int32)


def _render_shadow(alpha: Pixels, unit: complex) -> Pixels:
    """Return the contact shadow: `alpha`, blurred and shifted toward the chin. `unit` is `FacePose.unit`."""
    kernel_size = int(_SHADOW_WIDTH_MM * abs(unit)) // 2 * 2 + 3
    offset = _SHADOW_OFFSET_MM * 1j * unit
    anchor = (kernel_size // 2 + round(offset.real), kernel_size // 2 + round(offset.imag))
    blurred_alpha = cv2.blur(alpha, (kernel_size, kernel_size), anchor=anchor)
    if kernel_size >= 7:
        blurred_alpha = cv2.blur(blurred_alpha, (kernel_size // 2 | 1, kernel_size // 2 | 1))
    return cast(Pixels, blurred_alpha)


def _blend_mask(region: Pixels, colors: Pixels, alpha: Pixels, shadow: Pixels) -> None:
    """Blend `colors` into `region` in place. Pixels where both `alpha` and `shadow` are 0 keep their exact values."""
    shadow_transmittance = cv2.convertScaleAbs(shadow, alpha=-_SHADOW_OPACITY, beta=255)
    transmittance = cv2.multiply(255 - alpha, shadow_transmittance, scale=1 / 255)
    background = cv2.multiply(region, cv2.cvtColor(transmittance, cv2.COLOR_GRAY2RGB), scale=1 / 255)
    region[:] = cv2.add(background, cv2.multiply(colors, cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB), scale=1 / 255))


def _sample_noise(seed: int, size: tuple[int, int]) -> Pixels:
    """Return gray noise of `size` (width, height), with mean 128 and standard deviation 32."""
    x, y = seed % 64, seed // 64 % 64
    tile = _generate_noise_tile()
    if max(size) + 64 > _NOISE_TILE_SIZE:
        tile = np.tile(tile, ((size[1] + y) // _NOISE_TILE_SIZE + 1, (size[0] + x) // _NOISE_TILE_SIZE + 1, 1))
    return tile[y : y + size[1], x : x + size[0]]


@cache
def _generate_noise_tile() -> Pixels:
    white_noise = np.random.default_rng(0).standard_normal((_NOISE_TILE_SIZE, _NOISE_TILE_SIZE))
    noise = cv2.GaussianBlur(white_noise, (3, 3), 0.55)
    gray_noise: Pixels = (128 + 32 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    return np.repeat(gray_noise[..., None], 3, axis=2)
