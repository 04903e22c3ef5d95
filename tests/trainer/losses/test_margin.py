import pytest
import torch
from torch.nn.functional import normalize

from tests.support.tensors import MARGINS, TARGETS, compute_reference_loss, make_unit_vectors
from trainer.losses.margin import compute_margin_logits, compute_margin_loss


@pytest.mark.parametrize("margin", MARGINS)
def test_margin_loss_matches_equation_1(margin):
    embeddings = make_unit_vectors(6)
    centers = make_unit_vectors(5)
    embeddings[0] = normalize(-centers[0] + 0.05, dim=0)  # its angle with the margin exceeds pi
    expected_losses = [
        compute_reference_loss(embedding, centers, target, margin)
        for embedding, target in zip(embeddings, TARGETS, strict=True)
    ]
    assert compute_margin_loss(embeddings, centers, TARGETS, margin) == pytest.approx(sum(expected_losses) / 6)


@pytest.mark.parametrize("margin", MARGINS)
def test_margin_logits_are_monotonic_penalties_with_finite_gradient(margin):
    cosines = torch.linspace(1, -1, 201)[:, None].requires_grad_()
    logits = compute_margin_logits(cosines, torch.zeros(201, dtype=torch.long), margin)
    logits.sum().backward()
    assert cosines.grad.isfinite().all()
    assert (logits.diff(dim=0) < 0).all()
    assert (logits <= margin.scale * cosines).all()
