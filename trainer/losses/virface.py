"""VirFace's losses (Li et al., CVPR 2021). All embeddings and centers have unit length.

Shapes use n labeled faces, u unlabeled faces, s instances per face and d dimensions. The optional (u,) `usable_mask`
excludes the unlabeled faces for which it is false.
"""

import torch
from torch import Tensor
from torch.nn import functional

from trainer.losses.margin import compute_margin_logits
from trainer.settings import MarginSettings

_MASKED_LOGIT = -1e4
"""A logit whose softmax probability is 0. Negative infinity would make an excluded row's gradient NaN."""


def compute_virclass_loss(
    labeled: Tensor,
    targets: Tensor,
    centers: Tensor,
    virtual_centers: Tensor,
    margin: MarginSettings,
    usable_mask: Tensor | None = None,
) -> Tensor:
    """Eq. 2 and 3: the margin loss of (n, d) `labeled`, with (u, d) `virtual_centers` as extra negative classes."""
    logits = _compute_extended_logits(labeled, targets, centers, virtual_centers, margin, usable_mask)
    return functional.cross_entropy(logits, targets)


def compute_virinstance_loss(
    instances: Tensor,
    centers: Tensor,
    virtual_centers: Tensor,
    margin: MarginSettings,
    usable_mask: Tensor | None = None,
) -> Tensor:
    """Eq. 4 and 5: the margin loss of (u, s, d) `instances` for their virtual classes. Sums over s, averages over u."""
    face_count, instances_per_face, _ = instances.shape
    face_indices = torch.arange(face_count * instances_per_face, device=instances.device) // instances_per_face
    targets = len(centers) + face_indices
    logits = _compute_extended_logits(instances.flatten(0, 1), targets, centers, virtual_centers, margin, usable_mask)
    losses = functional.cross_entropy(logits, targets, reduction="none").view(face_count, instances_per_face).sum(1)
    return losses.mean() if usable_mask is None else (losses * usable_mask).sum() / usable_mask.sum().clamp(min=1)


def compute_generator_losses(
    instances: Tensor, centers: Tensor, mean: Tensor, log_variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Eq. 6: the mean squared distance of (n, d) `instances` to `centers`, and the mean KL divergence to N(0, I)."""
    kl_divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
    return (instances - centers).square().sum(1).mean(), kl_divergence.mean()


def detect_overlaps(unlabeled: Tensor, centers: Tensor, scale: float, threshold: float) -> Tensor:
    """Section 3.4: a (u,) mask of the faces whose largest softmax probability over `centers` exceeds `threshold`."""
    return (scale * unlabeled @ centers.T).softmax(1).amax(1) > threshold


def _compute_extended_logits(
    embeddings: Tensor,
    targets: Tensor,
    centers: Tensor,
    virtual_centers: Tensor,
    margin: MarginSettings,
    usable_mask: Tensor | None,
) -> Tensor:
    """Return the margin logits of `embeddings` over `centers` followed by `virtual_centers`."""
    cosines = torch.cat([embeddings @ centers.T, embeddings @ virtual_centers.T], 1)
    logits = compute_margin_logits(cosines, targets, margin)
    if usable_mask is None:
        return logits
    return logits.masked_fill(functional.pad(~usable_mask, (len(centers), 0)), _MASKED_LOGIT)
