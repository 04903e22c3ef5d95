from dataclasses import replace

import numpy as np
import pytest

from curation.enums import Reason
from curation.errors import Unusable
from curation.masks.render import wear


@pytest.mark.parametrize(
    ("shift", "detail"), [((0, 0.4), "nose would show"), ((0, -0.22), "would"), ((0.6, 0), "would show")]
)
def test_validation_rejects_shifted_landmarks(color_photo, shift, detail):
    pixels, face, landmarks = color_photo
    with pytest.raises(Unusable, match=detail) as error_info:
        wear(pixels, face, landmarks + np.float32(shift) * face.size, 0)
    assert error_info.value.reason is Reason.POOR_MASK_FIT


def test_validation_rejects_mask_over_eye(color_photo):
    pixels, face, landmarks = color_photo
    points = face.points.copy()
    points[0] = landmarks[31]
    with pytest.raises(Unusable, match="an eye would be covered"):
        wear(pixels, replace(face, points=points), landmarks, 0)
