import math

import pytest

from tests.support.tensors import MARGINS, compute_exponential_term, make_unit_vectors
from trainer.losses.baselines import compute_npair_loss, compute_rejection_loss


def test_rejection_loss_is_divergence_from_uniform():
    embeddings = make_unit_vectors(6)
    centers = make_unit_vectors(5)
    terms = [
        [compute_exponential_term(center, embedding, MARGINS[0]) for center in centers] for embedding in embeddings
    ]
    divergences = [sum(math.log(0.2 / (term / sum(row))) / 5 for term in row) for row in terms]
    assert compute_rejection_loss(embeddings, centers, 8) == pytest.approx(sum(divergences) / 6)


def test_npair_loss_matches_sohn_formula():
    anchors = make_unit_vectors(6)
    positives = make_unit_vectors(7)[1:]
    expected_losses = []
    for index, anchor in enumerate(anchors):
        negatives = [*positives[:index], *positives[index + 1 :]]
        terms = [math.exp(8 * (anchor @ negative - anchor @ positives[index])) for negative in negatives]
        expected_losses.append(math.log(1 + sum(terms)))
    assert compute_npair_loss(anchors, positives, 8) == pytest.approx(sum(expected_losses) / 6)
