import math

import pytest
import torch

from trainer.losses.anchor import compute_contrastive_loss


def test_contrastive_loss_counts_only_other_people_as_negatives():
    other_anchors = torch.eye(10)[1:]
    anchor = torch.eye(10)[:1]
    all_anchors = torch.cat([anchor, anchor, other_anchors])
    expected = math.log(1 + 9 * math.exp(-16 * (1 - 0.3)))
    assert float(compute_contrastive_loss(anchor, anchor, all_anchors)) == pytest.approx(expected, rel=0.01)
    assert compute_contrastive_loss(other_anchors[:1], anchor, all_anchors) > 16
