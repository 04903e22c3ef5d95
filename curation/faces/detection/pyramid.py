"""An image pyramid, whose levels are shared by every resize and crop of one image."""

from typing import cast

import cv2

from curation.arrays import Floats, Pixels
from curation.faces import align


class ImagePyramid:
    """An image and its successive halvings, each computed on first use."""

    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels
        self._levels = [pixels]

    def get_level(self, level: int) -> Pixels:
        """Return the image halved `level` times, or as many times as its shorter side allows."""
        while len(self._levels) <= level and min(self._levels[-1].shape[:2]) > 1:
            self._levels.append(align.downsample_by_two(self._levels[-1]))
        return self._levels[: level + 1][-1]

    def resize_to(self, side: int) -> Pixels:
        """Return the image with a longer side of `side` pixels.

        Halving and then resizing bilinearly is as smooth as area averaging, and several times as fast.
        """
        height, width = self.pixels.shape[:2]
        ratio = side / max(height, width)
        level = 0
        while max(height, width) >> level > 2 * side + 1:
            level += 1
        size = (max(1, round(width * ratio)), max(1, round(height * ratio)))
        return cast(Pixels, cv2.resize(self.get_level(level), size))

    def warp_region(self, matrix: Floats, size: int) -> Pixels:
        """Like `align.warp_image`, but starting from the best level that is already computed."""
        level = min(align.compute_pyramid_level(matrix), len(self._levels) - 1)
        return align.warp_image(self._levels[level], align.rescale_transform(matrix, level), size)
