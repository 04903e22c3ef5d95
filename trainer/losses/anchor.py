"""The contrastive form of the anchor loss, which needs no labels."""

import torch
from torch import Tensor
from torch.nn import functional

_MAX_NEGATIVE_COUNT = 4096
_SCALE = 16
_MARGIN = 0.3
_SAME_PERSON_SIMILARITY = 0.35
"""On a scale from the mean similarity of anchors (0) to identity (1)."""


def compute_contrastive_loss(embeddings: Tensor, anchors: Tensor, all_anchors: Tensor) -> Tensor:
    """Return the mean cross-entropy of choosing, for (n, d) unit `embeddings`, their own (n, d) `anchors`.

    The negatives are evenly spaced rows of (faces, d) `all_anchors`, without those that may show the same person. A
    cosine distance alone pulls all masked faces towards their mean, which makes different people look alike.
    """
    negatives = all_anchors[:: -(-len(all_anchors) // _MAX_NEGATIVE_COUNT)]
    anchor_similarities = anchors @ negatives.T
    mean_similarities = anchor_similarities.mean(1, keepdim=True)
    is_same_person = anchor_similarities - mean_similarities > _SAME_PERSON_SIMILARITY * (1 - mean_similarities)
    positive_cosines = (embeddings * anchors).sum(1, keepdim=True) - _MARGIN
    negative_cosines = (embeddings @ negatives.T).masked_fill(is_same_person, -torch.inf)
    logits = _SCALE * torch.cat([positive_cosines, negative_cosines], 1)
    return -functional.log_softmax(logits, 1)[:, 0].mean()
