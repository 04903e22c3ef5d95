import pytest
import torch

from trainer.data.augment import BatchAugmenter, augment_batch, to_network_input
from trainer.settings import DataSettings

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_augment_batch_only_flips_at_zero_strength():
    crops = torch.randint(256, (32, 16, 16, 3), dtype=torch.uint8)
    augmented_images = to_network_input(augment_batch(crops, DataSettings(jitter=0)))
    comparisons = {
        (augmented.allclose(original, atol=1e-4), augmented.allclose(original.flip(2), atol=1e-4))
        for augmented, original in zip(augmented_images, to_network_input(crops), strict=True)
    }
    assert comparisons == {(True, False), (False, True)}


@pytest.mark.parametrize("setting_name", ["jitter", "colour", "blur", "erase"])
def test_augment_batch_changes_pixels_and_preserves_mean(setting_name):
    left_halves = torch.randint(256, (8, 64, 32, 3), dtype=torch.uint8)
    symmetric_crops = torch.cat([left_halves, left_halves.flip(2)], 2)
    original_images = to_network_input(symmetric_crops)
    images = to_network_input(augment_batch(symmetric_crops, DataSettings(**{"jitter": 0, setting_name: 0.25})))
    assert (images - original_images).mean().abs() < 0.1
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert not images.allclose(original_images, atol=0.05)


def test_augment_batch_borders_spare_eyes_and_nose():
    crops = augment_batch(torch.full((64, 112, 112, 3), 200, dtype=torch.uint8), DataSettings(borders=0.5))
    assert 16 < (crops == 0).flatten(1).any(1).sum() < 48
    assert (crops[:, 45:75, 35:77] == 200).all()


def test_print_masks_changes_only_masks():
    images = torch.full((64, 3, 32, 32), 100.0)
    color_responses = torch.zeros(64, 1, 32, 32, dtype=torch.uint8)
    color_responses[:, :, 16:] = 200
    BatchAugmenter(DataSettings(prints=0.5), None).print_masks(images, color_responses)
    assert (images[:, :, :16] == 100).all()
    assert 16 < (images != 100).flatten(1).any(1).sum() < 48
    assert 0 <= images.min() <= images.max() <= 255
