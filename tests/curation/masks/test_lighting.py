import cv2
import numpy as np

from curation.masks.render import wear
from curation.masks.settings import MaskSettings
from tests.support.face_photos import WHITE_MASK, measure_lip_color, sample_pixels


def test_lighting_follows_brightness_and_color_cast(color_photo):
    pixels, face, landmarks = color_photo

    def measure_mask_color(gains):
        masked_pixels = wear(cv2.transform(pixels, np.diag(gains)), face, landmarks, 0, WHITE_MASK)
        return measure_lip_color(masked_pixels, landmarks)

    baseline_color = measure_mask_color([1.0, 1, 1])
    assert measure_mask_color([0.4, 0.4, 0.4]).mean() < 0.6 * baseline_color.mean()
    red, _, blue = measure_mask_color([0.7, 0.9, 1.2])
    assert blue / red > 1.1 * baseline_color[2] / baseline_color[0]


def test_lighting_follows_side_light(gray_photo):
    pixels, face, landmarks = gray_photo

    def measure_right_to_left_ratio(gains):
        masked_pixels = wear((pixels * gains).astype(np.uint8), face, landmarks, 0, WHITE_MASK)
        left, right = sample_pixels(masked_pixels, landmarks[[48, 54]])[:, 0]
        return right / left

    ramp = np.linspace(0.3, 1.1, pixels.shape[1])[:, None]
    assert measure_right_to_left_ratio(ramp) > 1.1 * measure_right_to_left_ratio(ramp[::-1])


def test_lighting_follows_blur_and_noise(color_photo):
    pixels, face, landmarks = color_photo
    x, y = landmarks[62].astype(int)

    def measure_detail(input_pixels, settings):
        patch = wear(input_pixels, face, landmarks, 0, settings)[y - 8 : y + 8, x - 14 : x + 14, 1]
        return cv2.Laplacian(patch, cv2.CV_32F).std()

    noisy_pixels = (pixels + np.random.default_rng(0).normal(0, 10, (250, 250, 1))).clip(0, 255).astype(np.uint8)
    assert measure_detail(noisy_pixels, WHITE_MASK) > 1.5 * measure_detail(pixels, WHITE_MASK)
    blurred_pixels = cv2.GaussianBlur(pixels, (0, 0), 2.5)
    checkered_mask = MaskSettings(("cloth",), ("black",), ("checks",))
    assert measure_detail(blurred_pixels, checkered_mask) < 0.7 * measure_detail(pixels, checkered_mask)


def test_lighting_keeps_grayscale_photo_gray(gray_photo):
    assert all(np.ptp(wear(*gray_photo, seed), axis=2).max() == 0 for seed in range(30))
