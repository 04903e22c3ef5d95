"""Angular-margin softmax: VirFace's Eq. 1, with SphereFace's, CosFace's or ArcFace's margin."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from trainer.settings import MarginSettings

_DEFAULT_MARGINS = {"arcface": 0.5, "cosface": 0.35, "sphereface": 1.35}
_MAX_COSINE = 1 - 1e-6
"""Cosines are clamped to this, because the derivative of acos is infinite at 1."""


def compute_margin_logits(cosines: Tensor, targets: Tensor, margin: MarginSettings) -> Tensor:
    """Convert (n, classes) `cosines` to scaled logits, applying `margin` to each row's class in (n,) `targets`."""
    target_cosines = cosines.gather(1, targets[:, None])
    return (cosines * margin.scale).scatter_(1, targets[:, None], _apply_margin(target_cosines, margin) * margin.scale)


def compute_margin_loss(embeddings: Tensor, centers: Tensor, targets: Tensor, margin: MarginSettings) -> Tensor:
    """Return the mean cross-entropy of (n, d) unit `embeddings` against (classes, d) unit `centers`."""
    return functional.cross_entropy(compute_margin_logits(embeddings @ centers.T, targets, margin), targets)


def _apply_margin(cosine: Tensor, margin: MarginSettings) -> Tensor:
    """Return the penalized `cosine`. It decreases monotonically with the angle, even where the margin passes pi."""
    margin_size = _DEFAULT_MARGINS[margin.kind] if margin.size is None else margin.size
    if margin.kind == "cosface":
        return cosine - margin_size
    angle = cosine.clamp(-_MAX_COSINE, _MAX_COSINE).acos()
    if margin.kind == "arcface":
        is_monotonic = angle <= math.pi - margin_size
        return torch.where(is_monotonic, (angle + margin_size).cos(), cosine - margin_size * math.sin(margin_size))
    half_periods = (margin_size * angle.detach() / math.pi).floor()
    return (1 - 2 * (half_periods % 2)) * (margin_size * angle).cos() - 2 * half_periods
