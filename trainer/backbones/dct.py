"""The block DCT that feeds the frequency stream (Xu et al., "Learning in the Frequency Domain")."""

import math

import torch
from torch import Tensor, nn

_RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


class BlockDCT(nn.Module):
    """Maps (n, 3, h, w) RGB in [-1, 1] to (n, 3 * block_size², h / block_size, w / block_size) JPEG coefficients.

    These are the orthonormal DCT-II of full-range YCbCr minus 128: Y, then Cb, then Cr, each with its frequencies in
    row-major order. The color conversion and the transform are linear, so one strided convolution computes both.
    """

    filters: Tensor
    offsets: Tensor

    def __init__(self, block_size: int = 8) -> None:
        super().__init__()
        self.block_size = block_size
        indices = torch.arange(block_size, dtype=torch.float64)
        basis = torch.cos(indices[:, None] * (2 * indices + 1) * math.pi / (2 * block_size)) * math.sqrt(2 / block_size)
        basis[0] /= math.sqrt(2)
        color_matrix = torch.tensor(_RGB_TO_YCBCR, dtype=torch.float64) * 127.5
        filters = torch.einsum("kc,uy,vx->kuvcyx", color_matrix, basis, basis)
        offsets = torch.zeros(3 * block_size**2)
        offsets[0] = -0.5 * block_size  # an input of 0 is the pixel value 127.5, not 128
        self.register_buffer("filters", filters.flatten(0, 2).float(), persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        # In bfloat16, the pixels' rounding error would be as large as the high-frequency coefficients.
        with torch.autocast(images.device.type, enabled=False):
            return nn.functional.conv2d(images, self.filters, self.offsets, stride=self.block_size)
