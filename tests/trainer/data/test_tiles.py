from dataclasses import replace

import numpy as np
import pytest
import torch

from curation.faces.align import ARCFACE, DLIB
from curation.masks import fabric, render
from curation.masks.settings import MaskSettings
from trainer.data import augment
from trainer.data.crops import crop_sample
from trainer.data.tiles import NO_MASK_SEED, TileRenderer, TileRequest


@pytest.mark.parametrize("alignment", [ARCFACE, DLIB])
def test_crop_matrices_equal_alignment_by_perturbed_landmarks(dataset, alignment):
    masked_copy_row = 1
    rows = np.array([masked_copy_row])
    renderer = TileRenderer(dataset, rows, alignment)
    tiles, metadata = renderer.render_tiles(TileRequest(rows, np.array([NO_MASK_SEED])))
    matrices = renderer.compute_crop_matrices(metadata, np.random.default_rng(masked_copy_row))
    images = augment.resample_images(torch.from_numpy(tiles[:, :3]).float(), torch.from_numpy(matrices), alignment.size)
    expected = crop_sample(dataset, masked_copy_row, alignment)
    assert np.abs(augment.to_crops(images)[0].numpy().astype(int) - expected).mean() < 1.5


@pytest.mark.parametrize("pattern", ["plain", "dots"])
def test_color_response_predicts_rendering_in_another_color(dataset, pattern):
    pixels = dataset.read_pixels(0)
    settings = MaskSettings(colours=("#404040",), patterns=(pattern,))
    fitted_mask = render.fit_mask(dataset.read_face(0), dataset.read_landmarks(0), 1, settings, pixels.shape)
    other_mask = replace(fitted_mask, design=replace(fitted_mask.design, color=(140, 140, 140)))
    original, expected = pixels.copy(), pixels.copy()
    response = np.zeros(pixels.shape[:2], np.uint8)
    light = render.draw_mask(original, fitted_mask, response)
    render.draw_mask(expected, other_mask)
    offset = np.subtract(light.apply_to(other_mask.design.color), light.apply_to(fitted_mask.design.color))
    recolored = original + response[..., None] * offset / fabric.COLOR_RESPONSE_SCALE
    assert np.abs(recolored - expected).sum() < 0.06 * np.abs(original.astype(int) - expected).sum()
