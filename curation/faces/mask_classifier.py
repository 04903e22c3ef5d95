"""Classifies a face as masked or bare, with the small network that `scripts/fit_mask_detector.py` trains."""

import math
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces import align, onnx_sessions
from curation.faces.face import Face

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

WEIGHTS_PATH = Path(__file__).with_name("masked.onnx")
INPUT_SIZE = 48

MASK_THRESHOLD = -1
"""The logit above which a face is masked. Chosen on the training script's held-out people and their hard negatives."""
CONFIDENT_MASK_THRESHOLD = 2.5
"""Above this logit, the mask also confirms that the face is human. An animal's muzzle can exceed `MASK_THRESHOLD`."""
_CROP_RATIO = 0.9
"""The crop's side divided by the longer side of the face's box."""


def is_masked(pixels: Pixels, face: Face) -> bool:
    return predict_mask_logit(pixels, face) > MASK_THRESHOLD


def predict_mask_logit(pixels: Pixels, face: Face) -> float:
    """Return the classifier's logit for `face`. A higher value means that a mask is more likely."""
    crop = align.warp_image(pixels, compute_crop_matrix(face), INPUT_SIZE)
    return float(_load_session().run(None, {"crop": standardize_crop(crop)[None]})[0].item())


def compute_crop_matrix(face: Face) -> Floats:
    """Return the (2, 3) transform to an upright crop from the brows to the chin. Its scale is independent of yaw."""
    left_eye, right_eye, nose, left_lip, right_lip = (complex(x, y) for x, y in face.points.tolist())
    left, top, right, bottom = face.box.tolist()
    vertical_axis = left_lip + right_lip - left_eye - right_eye or 1j
    crop_side = _CROP_RATIO * max(right - left, bottom - top, 1)
    scaled_rotation = 1j * abs(vertical_axis) / vertical_axis * INPUT_SIZE / crop_side
    point_sum = left_eye + right_eye + nose + left_lip + right_lip
    translation = INPUT_SIZE * (0.5 + 0.47j) - scaled_rotation * point_sum / 5
    return align.build_similarity_matrix(scaled_rotation, translation)


def standardize_crop(crop: Pixels) -> Floats:
    """Return (3, INPUT_SIZE, INPUT_SIZE) floats, standardized by the brightness and contrast of the crop's center."""
    means, stds = cv2.meanStdDev(crop[8:-8, 12:-12])
    mean = sum(means.ravel().tolist()) / 3
    std = math.hypot(*stds.ravel().tolist()) / 1.7 + 8
    return (crop.transpose(2, 0, 1).astype(np.float32, order="C") - mean) / std


@cache
def _load_session() -> "InferenceSession":
    return onnx_sessions.create_session(WEIGHTS_PATH)
