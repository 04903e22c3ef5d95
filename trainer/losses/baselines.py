"""The baseline losses on unlabeled faces that the VirFace paper compares with. All vectors have unit length."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def compute_rejection_loss(unlabeled: Tensor, centers: Tensor, scale: float) -> Tensor:
    """Return the unknown identity rejection (UIR) loss of (u, d) `unlabeled` against (classes, d) `centers`.

    It is the mean KL divergence from the uniform distribution to each face's softmax.
    """
    return -(scale * unlabeled @ centers.T).log_softmax(1).mean() - math.log(len(centers))


def compute_npair_loss(anchors: Tensor, positives: Tensor, scale: float) -> Tensor:
    """Return the N-pair loss of (u, d) `anchors`. Row i of `positives` is anchor i's positive; the rest, negatives."""
    return functional.cross_entropy(scale * anchors @ positives.T, torch.arange(len(anchors), device=anchors.device))
