"""Fits a mask's mesh to 68 landmarks, and maps positions on the face to texture coordinates on the fabric.

Each half of the mask is a Coons patch between four curves: the center seam, the top edge, the side edge and the jaw.
Points are complex numbers in the face's upright frame, in millimeters.
"""

import math
from dataclasses import dataclass
from functools import cache
from random import Random

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Floats
from curation.faces.landmarks.mean_shape import ComplexPoints, to_xy
from curation.masks.styles.base import WRAP_RADIANS, MaskGeometry

ROW_COUNT = 17
HALF_COLUMN_COUNT = 13
"""Vertices across each half of the mask, including the shared seam."""
STRAP_VERTEX_COUNT = 7
_JAW_SUBDIVISIONS = 4
"""Points of the smoothed jaw for each landmark."""


def _build_spline_matrix(knots: list[float], positions: NDArray[np.float64]) -> ComplexPoints:
    """Return the matrix that maps values at `knots` to the natural cubic spline's values at `positions`."""
    knot_array = np.asarray(knots)

    def evaluate_basis(x: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.column_stack([abs(x[:, None] - knot_array) ** 3, np.ones_like(x), x])

    system = np.vstack([evaluate_basis(knot_array), np.pad(evaluate_basis(knot_array)[:, -2:].T, ((0, 0), (0, 2)))])
    return np.asarray(evaluate_basis(positions) @ np.linalg.inv(system)[:, :-2], complex)


_ROW_FRACTIONS = np.linspace(0, 1, ROW_COUNT)
_COLUMN_FRACTIONS = np.linspace(0, 1, HALF_COLUMN_COUNT)
_SEAM_SPLINE = _build_spline_matrix([0, 0.24, 0.55, 0.85, 1], _ROW_FRACTIONS)
_JAW_POSITIONS = np.linspace(0, 16, 16 * _JAW_SUBDIVISIONS + 1)
_JAW_SPLINE = _build_spline_matrix(list(range(17)), _JAW_POSITIONS)
_CHIN_WEIGHTS = np.exp(-((_JAW_POSITIONS - 8) ** 2) / 2)
"""Seen from the side, a mask's seam ends under the chin, behind its point."""
_STRAP_POSITIONS = np.linspace(0, 1, STRAP_VERTEX_COUNT)
_STRAP_BASIS = np.array(
    [1 - _STRAP_POSITIONS, _STRAP_POSITIONS, 4 * _STRAP_POSITIONS * (1 - _STRAP_POSITIONS)], complex
)
_UNDER_CHIN_WEIGHTS = (1 - abs(_JAW_POSITIONS / 8 - 1)) ** 2


@dataclass(frozen=True, slots=True)
class MaskMesh:
    """A mask's surface and straps, in the face's frame."""

    vertices: ComplexPoints
    """(ROW_COUNT, columns), from the top left."""
    column_u: NDArray[np.float64]
    """Each column's horizontal texture coordinate, 0 to 1. Fabric that faces away from the camera has no column."""
    straps: ComplexPoints
    """(n, STRAP_VERTEX_COUNT), from the mask outward."""
    outline: ComplexPoints

    def compute_uv_map(self, corner: complex, step: float, width: int, height: int) -> Floats:
        """Return the (height, width, 2) texture coordinates of a grid that starts at `corner` with spacing `step`.

        Two interpolation passes, down the mesh's columns and then along the grid's rows, replace a rasterizer. Each
        pass concatenates its lines, `line_spacing` apart, so that it needs one call to `np.interp`.
        """
        line_spacing = 4000.0
        columns = self.vertices.T
        line_offsets = line_spacing * np.arange(len(columns))[:, None]
        # Beyond the top and the bottom, columns run straight on.
        y = np.empty((len(columns), ROW_COUNT + 2))
        y[:, 1:-1] = np.maximum.accumulate(columns.imag, axis=1)
        y[:, 0] = y[:, 1] - 300
        y[:, -1] = y[:, -2] + 300
        x_and_v = np.empty(y.shape, complex)
        x_and_v[:, 1:-1] = columns.real + 1j * _ROW_FRACTIONS
        x_and_v[:, 0] = x_and_v[:, 1] - 3j
        x_and_v[:, -1] = x_and_v[:, -2] + 3j
        grid_y = corner.imag + step * np.arange(height)
        rows = np.interp(line_offsets + grid_y, (y + line_offsets).ravel(), x_and_v.ravel()).T
        line_offsets = line_spacing * np.arange(height)[:, None]
        x = np.maximum.accumulate(rows.real, axis=1) + line_offsets
        uv = self.column_u + 1j * rows.imag
        return to_xy(np.interp(line_offsets + (corner.real + step * np.arange(width)), x.ravel(), uv.ravel()))


def fit_mesh(landmarks: ComplexPoints, forward: complex, geometry: MaskGeometry, rng: Random) -> MaskMesh:
    """Fit a mesh to 68 `landmarks`. They and `forward` (see `FacePose`) are in the face's frame.

    `rng` varies the height on the nose, the slack and the tilt.
    """
    points: list[complex] = landmarks.tolist()
    height = rng.uniform(0.36, 0.68)
    slack = rng.random()
    tilt = rng.uniform(-2, 2)
    vertical_offset = rng.uniform(-3, 4)
    seam = _compute_seam(points, forward, geometry.nose_clearance + 3 * slack, height, geometry.lip_clearance)
    jaw = _JAW_SPLINE @ landmarks[:17]
    center = (points[33] + points[51]) / 2
    outward = jaw - center
    jaw_clearance = 1.5 + (3 + 2 * slack - 8 * min(0.0, forward.imag)) * _UNDER_CHIN_WEIGHTS
    jaw += outward * (jaw_clearance / (abs(outward) + 1e-6))
    jaw -= 9 * forward.real * abs(forward.real) * _CHIN_WEIGHTS
    seam[-1] = jaw[8 * _JAW_SUBDIVISIONS]
    corner_y = max(geometry.top_offset + vertical_offset - 20 * forward.imag, seam[0].imag + 5)
    halves = []
    straps = []
    column_u = []
    for side, half_jaw, eye in ((-1, jaw, points[41]), (1, jaw[::-1], points[46])):
        yaw_sine = side * forward.real
        top, bottom = _compute_corners(half_jaw, eye, side, forward, geometry, corner_y + side * tilt)
        half_mesh = _build_half_mesh(seam, top, bottom, side, yaw_sine, geometry)
        if yaw_sine > 0.15:
            # The seam becomes the outline as the far cheek goes behind it.
            seam_x = np.interp(half_mesh.imag, half_mesh[:, 0].imag, half_mesh[:, 0].real)
            half_mesh.real = side * np.maximum(side * half_mesh.real, side * seam_x + 2 * _COLUMN_FRACTIONS)
        if yaw_sine < 0.2 or geometry.inset * (1 - 2.5 * yaw_sine) > 3:
            straps += _compute_straps(half_mesh, half_jaw, side, forward, geometry)
        halves.append(half_mesh)
        column_u.append(0.5 + side / 2 * _compute_foreshortening(round(yaw_sine, 2)))
    grid = np.concatenate([halves[0][:, :0:-1], halves[1]], axis=1)
    outline = np.concatenate([grid[0], grid[1:, -1], grid[-1, -2::-1], grid[-2:0:-1, 0]])
    return MaskMesh(grid, np.concatenate([column_u[0][:0:-1], column_u[1]]), np.array(straps) @ _STRAP_BASIS, outline)


def _compute_seam(
    points: list[complex], forward: complex, nose_clearance: float, height: float, lip_clearance: float
) -> list[complex]:
    """Return five control points of the center seam. The fabric spans from nose tip to chin, clear of the lips."""
    bridge = points[30] - points[27]
    top = points[27] + bridge * max(height, min(0.75, 13 / max(bridge.imag, 1))) + 3 * forward
    tip = points[30] + (nose_clearance + 2) * forward + 3j
    chin = points[8] + 0.2 * (points[57] - points[8]) + (6 + nose_clearance / 3) * forward
    lips = (tip + chin) / 2 + (3 + lip_clearance) * forward
    return [top, tip, lips, chin, points[8]]


def _compute_corners(
    jaw: ComplexPoints, eye: complex, side: int, forward: complex, geometry: MaskGeometry, y: float
) -> tuple[complex, ComplexPoints]:
    """Return the top corner, at height `y`, and the bottom edge from the chin to the bottom corner.

    `side` is -1 for the left half and 1 for the right. `jaw` starts at that side's ear.
    """
    yaw_sine = side * forward.real
    near_weight = max(0.0, -yaw_sine)
    frontal_weight = max(0.0, 1 - 2.5 * max(0.0, yaw_sine))
    cheek = jaw[: 6 * _JAW_SUBDIVISIONS]
    y = max(y, eye.imag + 18)
    x = float(np.interp(y, cheek.imag, cheek.real))
    top = complex(x - side * (geometry.inset * frontal_weight + (19 + geometry.inset / 2) * near_weight), y)
    edge = np.interp(8 - _COLUMN_FRACTIONS * (8 - geometry.jaw_position - 0.3 * near_weight), _JAW_POSITIONS, jaw)
    edge -= _COLUMN_FRACTIONS**3 * (geometry.inset * frontal_weight * 0.6) * complex(side, 0.4)
    return top, edge


def _build_half_mesh(
    seam: list[complex], corner: complex, bottom: ComplexPoints, side: int, yaw_sine: float, geometry: MaskGeometry
) -> ComplexPoints:
    """Return (ROW_COUNT, HALF_COLUMN_COUNT) vertices, from the seam outward."""
    span = corner - seam[0]
    bow = geometry.side_curvature + (2.5 - geometry.side_curvature) * min(1, max(0, 5 * yaw_sine))
    control_points = np.concatenate([[*seam, span.real, 1j * span.imag, side * bow], bottom])
    vertices: ComplexPoints = _build_coons_matrix(geometry) @ control_points
    return vertices.reshape(ROW_COUNT, HALF_COLUMN_COUNT)


@cache
def _build_coons_matrix(geometry: MaskGeometry) -> ComplexPoints:
    """Return the matrix from the seam, the top corner's offsets, the side's bow and the bottom edge to vertices."""
    seam, (corner_dx,), (corner_dy,), (bow,), bottom = np.split(np.eye(8 + HALF_COLUMN_COUNT), [5, 6, 7, 8])
    v = _ROW_FRACTIONS[:, None, None]
    t = _COLUMN_FRACTIONS[:, None]
    slope = geometry.slope(_COLUMN_FRACTIONS)[:, None]
    top = seam[0] + corner_dx * t + corner_dy * slope
    seam_bow = (_SEAM_SPLINE @ seam)[:, None] - (seam[0] + (seam[-1] - seam[0]) * v)
    patch = top + (bottom - top) * v + seam_bow * (1 - t) + bow * 4 * v * (1 - v) * t
    # The nose lifts only the top of the fabric.
    patch += 1.6 * geometry.flattening * v * (1 - v) ** 2 * corner_dy * (1 - slope)
    return np.asarray(patch.reshape(ROW_COUNT * HALF_COLUMN_COUNT, -1), complex)


def _compute_straps(
    half_mesh: ComplexPoints, jaw: ComplexPoints, side: int, forward: complex, geometry: MaskGeometry
) -> list[tuple[complex, ...]]:
    """Return the start point, end point and sag of one side's upper and lower strap."""
    offset = side * (14 * max(0.0, -side * forward.real) - 1)
    upper, lower = (jaw[round(jaw_position * _JAW_SUBDIVISIONS)] + offset for jaw_position in geometry.strap_positions)
    return [(half_mesh[1, -1], upper, 1.6j), (half_mesh[-2, -1], lower, 1.2j)]


@cache
def _compute_foreshortening(yaw_sine: float) -> NDArray[np.float64]:
    """Return the fraction of a half's fabric at each evenly spaced column, for a cylinder rotated by the yaw."""
    yaw = 0.8 * math.asin(yaw_sine)
    start_sine = math.sin(yaw)
    end_sine = math.sin(min(yaw + WRAP_RADIANS, 1.35))
    return (np.arcsin(start_sine + (end_sine - start_sine) * _COLUMN_FRACTIONS) - yaw) / WRAP_RADIANS
