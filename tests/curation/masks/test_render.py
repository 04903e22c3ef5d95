import subprocess
import sys
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from curation.enums import Reason
from curation.errors import Unusable
from curation.faces import align
from curation.faces.face import Face
from curation.faces.landmarks import mean_shape
from curation.masks.registry import PATTERNS, STYLES
from curation.masks.render import fit_mask, wear
from curation.masks.settings import MaskSettings
from tests.support import requirements
from tests.support.face_photos import RED_MASK, WHITE_MASK, analyze_photo, measure_lip_color, sample_pixels

EYES = slice(36, 48)


def transform_face(photo, matrix):
    """Return the face and landmarks of `photo` under the (2, 3) `matrix`."""
    face = replace(
        photo.face,
        box=np.sort(align.transform_points(matrix, photo.face.box.reshape(2, 2)), axis=0).ravel(),
        points=align.transform_points(matrix, photo.face.points),
        corners=align.transform_points(matrix, photo.face.corners),
    )
    return face, align.transform_points(matrix, photo.landmarks)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("style", STYLES)
def test_wear_covers_mouth_but_not_eyes(gray_photo, style, pattern):
    pixels, face, landmarks = gray_photo
    settings = MaskSettings((style,), patterns=(pattern,))
    black_mouth_pixels = cv2.fillConvexPoly(pixels.copy(), landmarks[48:60].astype(np.int32), (0, 0, 0))
    masked_pixels = wear(pixels, face, landmarks, 1, settings)
    expected_color = measure_lip_color(wear(black_mouth_pixels, face, landmarks, 1, settings), landmarks)
    assert np.abs(measure_lip_color(masked_pixels, landmarks) - expected_color).max() < 10
    assert np.array_equal(sample_pixels(masked_pixels, landmarks[EYES]), sample_pixels(pixels, landmarks[EYES]))


def test_wear_differs_by_style_pattern_and_seed(gray_photo):
    all_settings = [MaskSettings((style,), ("grey",), (pattern,)) for style in STYLES for pattern in PATTERNS]
    assert len({wear(*gray_photo, 0, settings).tobytes() for settings in all_settings}) == len(all_settings)
    assert len({wear(*gray_photo, seed, WHITE_MASK).tobytes() for seed in range(20)}) == 20


def test_wear_is_deterministic_and_does_not_modify_input(gray_photo):
    photo = gray_photo._replace(pixels=gray_photo.pixels.copy())
    assert len({wear(*photo, seed).tobytes() for seed in [7] * 8 + [np.int64(7)]}) == 1
    assert np.array_equal(photo.pixels, gray_photo.pixels)


@pytest.mark.parametrize("seed", range(12))
def test_wear_preserves_pixels_far_from_jaw(color_photo, seed):
    pixels, face, landmarks = color_photo
    jaw_region = cv2.fillConvexPoly(np.zeros(pixels.shape[:2], np.uint8), landmarks[:17].astype(np.int32), 1)
    is_far = cv2.distanceTransform(1 - jaw_region, cv2.DIST_L2, 3) > 0.15 * face.size
    assert np.array_equal(wear(*color_photo, seed)[is_far], pixels[is_far])


@pytest.mark.parametrize("degrees", [0, 35, 90, 180])
@pytest.mark.parametrize("scale", [0.35, 1, 6])
def test_wear_follows_roll_and_scale(color_photo, degrees, scale):
    matrix = (cv2.getRotationMatrix2D((125, 125), degrees, 1) * scale).astype(np.float32)
    pixels = cv2.warpAffine(color_photo.pixels, matrix, (int(250 * scale),) * 2)
    face, landmarks = transform_face(color_photo, matrix)
    masked_pixels = wear(pixels, face, landmarks, 3, RED_MASK)
    red, green, _ = sample_pixels(masked_pixels, landmarks[[33, 48, 54, 57]]).T
    assert (red > 2 * green).all()
    assert np.abs(sample_pixels(masked_pixels, landmarks[EYES]) - sample_pixels(pixels, landmarks[EYES])).max() <= 8


@pytest.mark.parametrize("alignment", [align.ARCFACE, align.DLIB])
@pytest.mark.parametrize("has_landmarks", [True, False])
def test_wear_masks_aligned_crop(color_photo, alignment, has_landmarks):
    crop = alignment.crop_face(color_photo.pixels, color_photo.face)
    face, landmarks = transform_face(color_photo, alignment.compute_matrix(color_photo.face))
    masked_crop = wear(crop, face, landmarks if has_landmarks else None, 0, RED_MASK)
    red, green, _ = measure_lip_color(masked_crop, landmarks)
    assert red > 3 * green


def test_wear_blends_edges_without_bright_fringe():
    landmarks = (mean_shape.MEAN_SHAPE[:, :2] + (100, 50)).astype(np.float32)
    points = (mean_shape.FIVE_POINT_WEIGHTS @ landmarks).astype(np.float32)
    face = Face(np.float32([25, -20, 175, 171]), 1, points, landmarks[:5])
    black_mask = MaskSettings(("cloth",), ("black",), ("plain",))
    masked_pixels = wear(np.full((220, 200, 3), 120, np.uint8), face, landmarks, 0, black_mask)
    assert masked_pixels.max() == 120
    shadow_values = {value for value in masked_pixels[165:195, 100, 0] if 88 < value < 120}
    assert len(shadow_values) >= 3


def test_wear_does_not_mirror_texture(color_photo, tmp_path):
    texture = np.zeros((60, 90, 3), np.uint8)
    texture[:, :45, 0] = 255
    texture[:, 45:, 2] = 255
    Image.fromarray(texture).save(tmp_path / "texture.png")
    for seed in range(4):
        masked_pixels = wear(*color_photo, seed, MaskSettings(texture=str(tmp_path / "texture.png")))
        assert sample_pixels(masked_pixels, color_photo.landmarks[[48, 54]]).argmax(axis=1).tolist() == [0, 2]


def test_wear_reports_reason_for_unusable_face(gray_photo):
    pixels, face, landmarks = gray_photo
    for arguments, expected_reason in (
        ((pixels, replace(face, masked=True), landmarks), Reason.ALREADY_MASKED),
        ((pixels, face.scale_and_shift(0.1), landmarks * 0.1), Reason.FACE_TOO_SMALL),
        ((pixels, face, landmarks * 0), Reason.FACE_TOO_SMALL),
        ((pixels, face, landmarks * np.nan), Reason.POOR_MASK_FIT),
        ((pixels[:40], face, landmarks), Reason.POOR_MASK_FIT),
    ):
        with pytest.raises(Unusable) as error_info:
            wear(*arguments, 0)
        assert error_info.value.reason is expected_reason


def test_wear_masks_or_rejects_any_crop_and_noisy_landmarks(gray_photo):
    outcome_counts = Counter()

    @given(st.integers(0, 2**32), st.floats(0, 25), st.integers(1, 120), st.integers(1, 120), st.booleans())
    def check_example(seed, noise_std, height, width, has_landmarks):
        rng = np.random.default_rng(seed)
        left, top = (gray_photo.face.points[2] - rng.random(2) * (width, height)).clip(0).astype(int)
        crop = gray_photo.pixels[top : top + height, left : left + width]
        face = gray_photo.face.scale_and_shift(1, (-left, -top))
        landmarks = (gray_photo.landmarks - (left, top) + rng.normal(0, noise_std, (68, 2))).astype(np.float32)
        try:
            masked_crop = wear(crop, face, landmarks if has_landmarks else None, seed)
        except Unusable as error:
            outcome_counts[error.reason] += 1
            return
        assert (masked_crop.shape, masked_crop.dtype) == (crop.shape, np.uint8)
        outcome_counts["unchanged" if np.array_equal(masked_crop, crop) else "masked"] += 1

    check_example()
    assert outcome_counts["masked"] >= 10, outcome_counts
    assert set(outcome_counts) <= {"masked", "unchanged", Reason.POOR_MASK_FIT, Reason.FACE_TOO_SMALL}


def test_fit_mask_covers_mouth_of_most_profiles(yunet):
    paths = sorted(requirements.require_shared_path("faces/cfp").glob("Data/Images/*/profile/01.jpg"))
    covered_count = 0
    for seed, path in enumerate(paths):
        pixels, face, landmarks = analyze_photo(path)
        try:
            outline = fit_mask(face, landmarks, seed, RED_MASK, pixels.shape[:2]).outline
        except Unusable:
            continue
        covered_count += cv2.pointPolygonTest(outline, face.points[3:].mean(axis=0).tolist(), False) > 0
    assert covered_count >= 0.7 * len(paths) > 0


def test_render_imports_no_heavy_library():
    code = """
import sys
from curation.masks import registry, render, styles
for name in registry.STYLES:
    styles.load_style(name)
print(*{"dlib", "onnxruntime", "sqlalchemy", "torch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
