import cv2
import numpy as np
import pytest
import torch

from trainer.backbones.dct import BlockDCT


@pytest.mark.parametrize("block_size", [4, 8])
def test_block_dct_matches_opencv(block_size):
    rgb = np.random.default_rng(0).uniform(0, 255, (16, 24, 3))
    red, green, blue = rgb.transpose(2, 0, 1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    planes = [luma - 128, (blue - luma) / 1.772, (red - luma) / 1.402]
    coefficients = BlockDCT(block_size)(torch.from_numpy(rgb / 127.5 - 1).float().permute(2, 0, 1)[None])[0]
    for row, column in np.ndindex(16 // block_size, 24 // block_size):
        blocks = [plane[row * block_size :, column * block_size :][:block_size, :block_size] for plane in planes]
        expected = np.concatenate([cv2.dct(block.copy()).ravel() for block in blocks])
        np.testing.assert_allclose(coefficients[:, row, column], expected, atol=2e-3)
