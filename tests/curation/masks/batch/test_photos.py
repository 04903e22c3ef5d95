import numpy as np

from curation.enums import Reason
from curation.masks.batch import photos
from curation.masks.settings import MaskSettings
from tests.support import requirements
from tests.support.face_photos import read_pixels


def mask_images(*images):
    coroutines = [photos.create_photo_coroutine(pixels, 0, MaskSettings(), "yunet") for pixels in images]
    return photos.run_interleaved(coroutines)


def test_photo_coroutine_masks_every_face_in_group_once(yunet):
    (result,) = mask_images(read_pixels(requirements.require_shared_path("faces/groups/2008_004176.jpg")))
    assert len(result.masks) == 7
    (error,) = mask_images(result.pixels)
    assert error.reason is Reason.ALREADY_MASKED


def test_run_interleaved_matches_separate_runs(gray_photo, color_photo):
    blank_pixels = np.zeros((64, 64, 3), np.uint8)
    gray_result, error, color_result = mask_images(gray_photo.pixels, blank_pixels, color_photo.pixels)
    assert error.reason is Reason.NO_FACE
    assert np.array_equal(gray_result.pixels, mask_images(gray_photo.pixels)[0].pixels)
    assert np.array_equal(color_result.pixels, mask_images(color_photo.pixels)[0].pixels)
