"""The record of a detected face, and measures of its box."""

from dataclasses import dataclass

import numpy as np

from curation.arrays import Floats

CONFIDENT_SCORE = 0.85
"""A face with a lower score may be an animal's, or no face at all."""
MIN_FOREGROUND_PROMINENCE = 0.25
"""A face below this fraction of its photo's highest `compute_box_prominence` is not embedded until a tag needs it."""
MIN_DECISION_OVERLAP = 0.3
"""The IoU from which a decision's box refers to a face. Another detector may have drawn the box."""


@dataclass(frozen=True, slots=True)
class Face:
    """A detected face, in pixel coordinates of its image. Left and right are the image's, not the person's."""

    box: Floats
    """Left, top, right, bottom; from the hairline to the chin. It may reach past the image's edge."""
    score: float
    """The detector's confidence, 0 to 1."""
    points: Floats
    """(5, 2), ArcFace's landmarks: left eye, right eye, nose tip, left and right corners of the mouth."""
    corners: Floats
    """(5, 2), dlib's landmarks: the right eye's outer and inner corner, the left eye's, and the base of the nose."""
    masked: bool = False

    @property
    def size(self) -> float:
        """The box's width."""
        return float(self.box[2] - self.box[0])

    @property
    def center(self) -> Floats:
        return (self.box[:2] + self.box[2:]) / 2

    def scale_and_shift(self, scale: float, shift: tuple[float, float] = (0, 0)) -> "Face":
        """Return the face's coordinates after its image is resized by `scale` and then translated by `shift`."""
        offset = np.array((*shift, *shift), np.float32)
        points = self.points * scale + offset[:2]
        corners = self.corners * scale + offset[:2]
        return Face(self.box * scale + offset, self.score, points, corners, self.masked)


def compute_iou(box: Floats, other_boxes: Floats) -> Floats:
    """Return the intersection over union of `box` with each of the (n, 4) `other_boxes`."""
    overlap_sizes = np.minimum(box[2:], other_boxes[:, 2:]) - np.maximum(box[:2], other_boxes[:, :2])
    intersections = overlap_sizes.clip(0).prod(axis=1)
    areas = (box[2:] - box[:2]).prod() + (other_boxes[:, 2:] - other_boxes[:, :2]).prod(axis=1)
    return np.asarray(intersections / np.maximum(areas - intersections, 1e-9), np.float32)


def compute_box_prominence(boxes: Floats, image_size: Floats) -> Floats:
    """Score (n, 4) `boxes` as the subject of an image of `image_size` (width, height): large and central is high."""
    squared_offsets = ((boxes[:, :2] + boxes[:, 2:]) / 2 / image_size - 0.5) ** 2
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * np.exp(-12 * squared_offsets.sum(axis=1)), np.float32)
