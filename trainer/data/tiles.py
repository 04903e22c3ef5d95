"""Renders tiles, the cached form of a face, from which each step resamples its crops.

A tile is an aligned crop with a margin, as a (4, size, size) uint8 array: red, green, blue, and the color response of
its synthetic mask. Adding the response times a color offset recolors the mask. Tile coordinates run from -1 to 1.
"""

import math
from dataclasses import replace
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from curation.arrays import Ints, Pixels
from curation.datasets.format import FrozenDataset, MaskKind
from curation.errors import Unusable
from curation.faces import align
from curation.faces.face import Face
from curation.faces.landmarks.mean_shape import ComplexPoints
from curation.faces.landmarks.predictor import estimate_corners
from curation.masks import fabric, render
from trainer.data.crops import compute_face_frame, sample_point_noise

NO_MASK_SEED = -1
"""In place of a mask seed, requests the sample as it is stored."""
CHANNEL_COUNT = 4
COLOR_COUNT = 16
"""The number of colors for each rendered mask."""
METADATA_DTYPE = np.dtype(
    [
        ("masked", bool),  # whether the tile has a synthetic mask
        ("center", np.complex64),  # with `horizontal_axis`, the face's frame in tile coordinates
        ("horizontal_axis", np.complex64),
        ("color_offsets", np.float32, (COLOR_COUNT, 3)),
    ]
)
type TileMetadata = NDArray[np.void]
"""(n,) records of METADATA_DTYPE."""

_MARGIN_FRACTION = 1 / 14
_MIN_REDUCED_SIZE = 160
_OVERSAMPLING = 1.25
_FIT_ATTEMPT_COUNT = 3


class TileRequest(NamedTuple):
    rows: Ints
    mask_seeds: Ints
    """For each row, a mask seed or NO_MASK_SEED."""


class TileRenderer:
    """Renders the tiles for crops of `alignment`, with the dataset's mask settings.

    If the crops are larger than nearly all faces in `rows`, tiles are smaller than crops, and resampling enlarges them.
    """

    def __init__(self, dataset: FrozenDataset, rows: Ints, alignment: align.Alignment) -> None:
        self._dataset = dataset
        self._mask_settings = dataset.load_mask_settings()
        for column in ("shard", "offset", "length", "box", "points", "corners", "landmarks", "mask"):
            dataset.read_column(column)  # read once here, and shared with forked workers
        inner_size = _select_inner_size(dataset, rows, alignment)
        margin = round(inner_size * _MARGIN_FRACTION)
        self.tile_size = inner_size + 2 * margin
        template = tuple((x + margin, y + margin) for x, y in alignment.resize_to(inner_size).template)
        self._alignment = replace(alignment, size=self.tile_size, template=template)
        self._crop_scale = inner_size / self.tile_size
        self._crop_offset = (1 + 1j) * (1 - inner_size / alignment.size) / self.tile_size

    def render_tiles(self, request: TileRequest) -> tuple[Pixels, TileMetadata]:
        """Return (n, 4, size, size) tiles and their metadata. A face that cannot be masked is returned as stored."""
        tiles = np.zeros((len(request.rows), CHANNEL_COUNT, self.tile_size, self.tile_size), np.uint8)
        metadata = np.zeros(len(request.rows), METADATA_DTYPE)
        for row in np.unique(request.rows).tolist():
            pixels = self._dataset.read_pixels(row)
            for index in np.flatnonzero(request.rows == row):
                self._render_tile(row, pixels, int(request.mask_seeds[index]), tiles[index], metadata[index])
        return tiles, metadata

    def compute_crop_matrices(self, metadata: TileMetadata, rng: np.random.Generator | None) -> NDArray[np.float32]:
        """Return (n, 3, 2) matrices that map a crop's (x, y, 1), from -1 to 1, to tile coordinates.

        With `rng`, tiles that have a synthetic mask are misaligned by `sample_point_noise`.
        """
        factors: ComplexPoints = np.ones(len(metadata), complex)
        offsets: ComplexPoints = np.zeros(len(metadata), complex)
        if rng is not None:
            noise = sample_point_noise(metadata["center"], metadata["horizontal_axis"], rng)
            factors, offsets = np.where(metadata["masked"], noise, (factors, offsets))
        rows = (factors * self._crop_scale, 1j * factors * self._crop_scale, factors * self._crop_offset + offsets)
        return np.stack(rows, 1).astype(np.complex64).view(np.float32).reshape(-1, 3, 2)

    def _render_tile(self, row: int, pixels: Pixels, mask_seed: int, tile: Pixels, metadata: np.void) -> None:
        """Fill `tile` and `metadata` in place, from the `pixels` of `row`."""
        face = self._dataset.read_face(row)
        fitted_mask = None if mask_seed == NO_MASK_SEED else self._fit_mask(row, face, mask_seed, pixels.shape[:2])
        is_masked = fitted_mask is not None or self._dataset.read_column("mask")[row] == MaskKind.SYNTHETIC
        if is_masked and self._alignment.landmarks == "corners":
            face = replace(face, corners=estimate_corners(face.points))  # as for a face with a real mask
        matrix = self._alignment.compute_matrix(face)
        if is_masked:
            center, horizontal_axis = compute_face_frame(align.transform_points(matrix, face.points))
            metadata["masked"] = True
            metadata["center"] = (2 * center + 1 + 1j) / self.tile_size - (1 + 1j)
            metadata["horizontal_axis"] = 2 * horizontal_axis / self.tile_size
        if fitted_mask is not None:
            pixels = self._draw_mask(pixels, fitted_mask, metadata)
        warped_pixels = align.warp_image(pixels, matrix, self.tile_size)
        cv2.split(warped_pixels, list(tile[: pixels.shape[2]]))

    def _fit_mask(self, row: int, face: Face, seed: int, image_shape: tuple[int, ...]) -> render.FittedMask | None:
        """Return the first of a few masks that fits, as a face keeps its mask for the whole run, or None."""
        landmarks = self._dataset.read_landmarks(row)
        for attempt_seed in range(seed * _FIT_ATTEMPT_COUNT, (seed + 1) * _FIT_ATTEMPT_COUNT):
            try:
                return render.fit_mask(face, landmarks, attempt_seed, self._mask_settings, image_shape)
            except Unusable:
                continue
        return None

    def _draw_mask(self, pixels: Pixels, fitted_mask: render.FittedMask, metadata: np.void) -> Pixels:
        """Return masked `pixels` with the color response as a fourth channel, and set the offsets in `metadata`."""
        masked_pixels = pixels.copy()
        color_response = np.zeros(pixels.shape[:2], np.uint8)
        light = render.draw_mask(masked_pixels, fitted_mask, color_response)
        design = fitted_mask.design
        rng = Random(fitted_mask.seed)
        colors = [fabric.sample_color(self._mask_settings, design.style, rng) for _ in range(COLOR_COUNT - 1)]
        lit_colors = np.array([light.apply_to(color) for color in (design.color, *colors)])
        metadata["color_offsets"] = (lit_colors - lit_colors[0]) / fabric.COLOR_RESPONSE_SCALE
        result = np.asarray(cv2.cvtColor(masked_pixels, cv2.COLOR_RGB2RGBA), np.uint8)
        result[..., 3] = color_response
        return result


def _select_inner_size(dataset: FrozenDataset, rows: Ints, alignment: align.Alignment) -> int:
    """Return a tile's size without its margin: `alignment.size`, or less if that keeps the detail of 95% of `rows`."""
    if alignment.size <= _MIN_REDUCED_SIZE or not len(rows):
        return alignment.size
    landmark_spreads = np.sqrt(dataset.read_column(alignment.landmarks)[rows].var(1).sum(1))
    template_spread = math.sqrt(np.var(alignment.template, 0).sum())
    native_size = alignment.size * float(np.nanpercentile(landmark_spreads, 95)) / template_spread
    return min(alignment.size, max(_MIN_REDUCED_SIZE, math.ceil(_OVERSAMPLING * native_size)))
