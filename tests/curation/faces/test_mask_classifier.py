import numpy as np
import pytest

from curation.faces import mask_classifier, pipeline
from curation.faces.landmarks import predictor
from tests.support import requirements
from tests.support.face_photos import read_pixels

pytestmark = pytest.mark.usefixtures("yunet")


def iter_main_faces(glob_pattern, step):
    for path in sorted(requirements.require_shared_path("faces").glob(glob_pattern))[::step]:
        image, faces = pipeline.find_faces(path.read_bytes())
        if faces:
            yield pipeline.select_main_face(faces, image.pixels)


def test_classifier_marks_real_masks_and_keeps_estimated_corners():
    faces = list(iter_main_faces("rof/*/masked_*", 2))
    masked_faces = [face for face in faces if face.masked]
    assert len(masked_faces) >= 0.9 * len(faces) > 0
    assert all(np.allclose(face.corners, predictor.estimate_corners(face.points), atol=0.01) for face in masked_faces)


@pytest.mark.parametrize(
    ("glob_pattern", "step"), [("utkface/*/*.jpg", 8), ("lfw/test/*/*.jpg", 10), ("cfp/**/profile/*", 1)]
)
def test_classifier_rarely_marks_bare_faces(glob_pattern, step):
    faces = list(iter_main_faces(glob_pattern, step))
    assert len(faces) >= 80
    assert sum(face.masked for face in faces) <= 1


def test_is_masked_rejects_dogs():
    pixels = read_pixels(requirements.require_shared_path("faces/groups/dogs.jpg"))
    faces = pipeline.detect_faces(pixels)
    assert faces
    assert not any(mask_classifier.is_masked(pixels, face) for face in faces)
