import cv2
import numpy as np
import pytest
from PIL import Image, ImageFilter

from curation.faces import pipeline, quality
from tests.support import requirements
from tests.support.face_photos import find_faces_in_pixels

pytestmark = pytest.mark.usefixtures("yunet")


def compute_median_yaw(directory):
    faces = [pipeline.find_faces(path.read_bytes())[1][0] for path in directory.iterdir()]
    return np.median([abs(quality.estimate_pose_angles(face.points)[0]) for face in faces])


def test_measure_quality_reflects_blur_exposure_and_roll(portrait_pixels):
    face = find_faces_in_pixels(portrait_pixels)[0]
    baseline = quality.measure_quality(portrait_pixels, face)
    blurred = quality.measure_quality(cv2.GaussianBlur(portrait_pixels, (0, 0), 4), face)
    assert blurred.sharpness < baseline.sharpness / 2
    darkened = quality.measure_quality(portrait_pixels // 2, face)
    assert darkened.exposure == pytest.approx(baseline.exposure / 2, abs=0.01)
    rotated_pixels = cv2.warpAffine(portrait_pixels, cv2.getRotationMatrix2D((125, 125), -20, 1), (250, 250))
    rotated = quality.measure_quality(rotated_pixels, find_faces_in_pixels(rotated_pixels)[0])
    assert rotated.roll == pytest.approx(baseline.roll + 20, abs=7)


def detect_and_measure_blur(image):
    pixels = np.asarray(image)
    return quality.measure_blur(pixels, pipeline.select_main_face(find_faces_in_pixels(pixels), pixels))


@pytest.mark.parametrize(("scale", "blur_radius"), [(0.5, 2), (1, 2), (1, 3), (4, 2)])
def test_measure_blur_finds_visible_blur_at_any_face_size(scale, blur_radius):
    for directory in sorted(requirements.require_shared_path("faces/lfw/deep").iterdir())[:6]:
        image = Image.open(min(directory.iterdir())).resize((int(250 * scale),) * 2, Image.Resampling.LANCZOS)
        blurred_image = image.filter(ImageFilter.GaussianBlur(blur_radius * scale))
        assert detect_and_measure_blur(image) < quality.BLUR_THRESHOLD < detect_and_measure_blur(blurred_image)


def test_measure_blur_finds_motion_blur_and_ignores_noise_and_borders(portrait_pixels):
    face = find_faces_in_pixels(portrait_pixels)[0]
    blurred_pixels = cv2.GaussianBlur(portrait_pixels, (0, 0), 2.5)
    noise = np.random.default_rng(0).normal(0, 4, (250, 250, 1))
    variants = {
        "motion": cv2.blur(portrait_pixels, (11, 1)),
        "noise": (blurred_pixels + noise).clip(0, 255).astype(np.uint8),
        "border": blurred_pixels[:, : int(face.points[1, 0])].copy(),
        "uniform": np.zeros_like(portrait_pixels),
    }
    for name, pixels in variants.items():
        assert quality.BLUR_THRESHOLD < quality.measure_blur(pixels, face) <= 1, name
    assert quality.measure_blur(portrait_pixels // 3, face) < quality.BLUR_THRESHOLD


def test_estimate_pose_angles_separates_profiles_from_frontal_faces():
    directory = requirements.require_shared_path("faces/cfp/Data/Images/009")
    assert compute_median_yaw(directory / "frontal") < 15
    assert compute_median_yaw(directory / "profile") > 35
