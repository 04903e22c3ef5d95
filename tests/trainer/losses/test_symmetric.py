import math

import pytest
import torch

from tests.support.tensors import TARGETS, make_unit_vectors
from trainer.losses.symmetric import compute_score_loss, compute_semi_hard_mask, compute_symmetric_cross_entropy


@pytest.mark.parametrize(("reverse_weight", "log_zero"), [(0, -4), (1, -4), (0.5, -9.21)])
def test_symmetric_cross_entropy_matches_equation_4(reverse_weight, log_zero):
    logits = 4 * make_unit_vectors(6) @ make_unit_vectors(5).T
    expected_sum = 0
    for row, target in zip(logits.tolist(), TARGETS, strict=True):
        probabilities = [math.exp(logit) / sum(map(math.exp, row)) for logit in row]
        reverse_entropy = -sum(probabilities[index] * log_zero for index in range(5) if index != target)
        expected_sum += -math.log(probabilities[target]) + reverse_weight * reverse_entropy
    assert compute_symmetric_cross_entropy(logits, TARGETS, reverse_weight, log_zero) == pytest.approx(expected_sum / 6)


@pytest.mark.parametrize(("kind", "expected"), [("l1", (0.2 + 0.6) / 2), ("l2", (0.04 + 0.36) / 2), ("cosine", 0.2)])
def test_score_loss_matches_closed_form(kind, expected):
    scores = torch.tensor([[0.8, 0.6, 0.9]])
    loss_mask = torch.tensor([[True, True, False]])
    assert compute_score_loss(scores, torch.tensor([0]), kind, loss_mask) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("kind", "expected"), [("l1", 0.4), ("l2", 0.08), ("cosine", 1 - 0.8 / 0.68**0.5)])
def test_score_loss_without_mask_sums_over_classes(kind, expected):
    scores = torch.tensor([[0.8, 0.2, 0], [0, 0.2, 0.8]])
    assert compute_score_loss(scores, torch.tensor([0, 2]), kind) == pytest.approx(expected, abs=1e-6)


def test_semi_hard_mask_selects_negatives_within_margin_or_all():
    logits = torch.tensor([[5.0, 6, 4, 0], [9, 0, 1, 2]])
    loss_mask = compute_semi_hard_mask(logits, torch.tensor([0, 0]), margin=3)
    assert loss_mask.tolist() == [[True, False, True, False], [True] * 4]
