from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from curation.faces import align, pipeline
from curation.faces.face import CONFIDENT_SCORE
from tests.support import requirements
from tests.support.face_photos import find_faces_in_pixels, read_pixels

pytestmark = pytest.mark.usefixtures("yunet")


def find_confident_faces(pixels):
    return [face for face in find_faces_in_pixels(pixels) if face.score >= CONFIDENT_SCORE]


def crop_first_face(pixels):
    return align.ARCFACE.crop_face(pixels, find_faces_in_pixels(pixels)[0]).astype(int)


def list_masked_photos():
    return sorted(requirements.require_shared_path("faces/rmfrd").iterdir())


def test_find_faces_detects_every_annotated_face_in_group_photos():
    directory = requirements.require_shared_path("faces/groups")
    box_count = 0
    for annotation_path in directory.glob("*.xml"):
        for image in ElementTree.parse(annotation_path).iter("image"):
            _, faces = pipeline.find_faces((directory / image.get("file")).read_bytes())
            centers = np.array([face.center for face in faces])
            for box in image.iter("box"):
                left, top, side = (int(box.get(name)) for name in ("left", "top", "width"))
                assert np.abs(centers - (left + side / 2, top + side / 2)).max(axis=1).min() < side / 2
                box_count += 1
    assert box_count == 43


def test_find_faces_detects_small_and_large_faces_in_24_megapixels(portrait_pixels):
    canvas = np.full((4000, 6000, 3), 128, np.uint8)
    canvas[300:3800, 100:3600] = cv2.resize(portrait_pixels, (3500, 3500))
    for top in range(200, 3800, 600):
        canvas[top : top + 250, 5000:5250] = portrait_pixels
    sizes = [face.size for face in find_confident_faces(canvas)]
    assert sum(70 < size < 130 for size in sizes) == 6
    assert max(sizes) > 1000


def test_find_faces_locates_points_of_36_pixel_faces(portrait_pixels):
    canvas = np.full((960, 1280, 3), 128, np.uint8)
    positions = [(30 + 151 * index, 100 + 93 * index) for index in range(8)]
    for left, top in positions:
        canvas[top : top + 95, left : left + 95] = cv2.resize(portrait_pixels, (95, 95), interpolation=cv2.INTER_AREA)
    full_size_face = find_faces_in_pixels(portrait_pixels)[0]
    faces = find_confident_faces(canvas)
    for position in positions:
        expected_points = full_size_face.scale_and_shift(95 / 250, position).points
        assert min(np.abs(face.points - expected_points).mean() for face in faces) < 2


def test_find_faces_detects_tight_crop(portrait_pixels):
    left, top, right, bottom = find_faces_in_pixels(portrait_pixels)[0].box.astype(int)
    assert len(find_faces_in_pixels(portrait_pixels[top + 10 : bottom - 5, left + 5 : right - 5].copy())) == 1


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_find_faces_aligns_rotated_photo_upright(portrait_pixels, quarter_turns):
    pixels = portrait_pixels[:, 20:].copy()
    assert np.abs(crop_first_face(pixels) - crop_first_face(np.rot90(pixels, quarter_turns).copy())).mean() < 8


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (300, 300)])
def test_find_faces_returns_nothing_for_blank_image(shape):
    assert find_faces_in_pixels(np.full((*shape, 3), 200, np.uint8)) == []


@pytest.mark.parametrize("scale", [0.3, 0.5, 0.75, 1, 1.5, 2, 2.5, 3])
def test_find_faces_gives_dogs_no_confident_score(scale):
    pixels = read_pixels(requirements.require_shared_path("faces/groups/dogs.jpg"))
    assert find_confident_faces(cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)) == []


def test_find_faces_raises_score_of_clearly_masked_face():
    paths = sorted(requirements.require_shared_path("faces/mfr2/images").glob("*/*"))[:40]
    photos = [path.read_bytes() for path in paths]
    low_score_photos = [data for data in photos if pipeline.decode_and_detect(data)[1][0].score < CONFIDENT_SCORE]
    assert len(low_score_photos) >= 5
    confident_count = sum(pipeline.find_faces(data)[1][0].score >= CONFIDENT_SCORE for data in low_score_photos)
    assert confident_count >= 0.8 * len(low_score_photos)


def test_refine_faces_stabilizes_masked_points_across_grayscale_copy():
    errors_by_detector = {None: [], "yunet": []}
    for path in list_masked_photos()[:40]:
        color_pixels = read_pixels(path)
        copies = [color_pixels, color_pixels[..., [1, 1, 1]].copy()]
        detections = [(pixels, face) for pixels in copies for face in pipeline.detect_faces(pixels)[:1]]
        if len(detections) < len(copies):
            continue
        for detector, errors in errors_by_detector.items():
            color_face, gray_face = pipeline.refine_faces(detections, detector)
            errors.append(np.abs(color_face.points - gray_face.points).mean() / color_face.size)
    assert np.median(errors_by_detector["yunet"]) < 0.8 * np.median(errors_by_detector[None])


def test_detect_occluded_faces_recovers_close_ups_with_low_score():
    """The inputs are real masked faces, darkened and cropped from the brows to the nose."""
    crops = [pixels[len(pixels) // 4 : len(pixels) * 7 // 10] // 2 for pixels in map(read_pixels, list_masked_photos())]
    missed_crops = [crop for crop in crops if not pipeline.detect_faces(crop)]
    detections = [(crop, face) for crop in missed_crops for face in pipeline.detect_occluded_faces(crop)]
    faces = pipeline.refine_faces(detections)
    assert len(faces) > len(missed_crops) / 5 > 2
    assert all(face.masked and face.score < CONFIDENT_SCORE for face in faces)


def test_detect_occluded_faces_returns_nothing_for_blank_image():
    assert pipeline.detect_occluded_faces(np.full((120, 90, 3), 90, np.uint8)) == []
