import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from tests.support.tensors import MARGINS, TARGETS, compute_exponential_term, compute_reference_loss, make_unit_vectors
from trainer.losses.virface import (
    compute_generator_losses,
    compute_virclass_loss,
    compute_virinstance_loss,
    detect_overlaps,
)

LABELED = make_unit_vectors(6)
CENTERS = make_unit_vectors(5)
UNLABELED = make_unit_vectors(4)
INSTANCES = make_unit_vectors(4, 3)
USABLE_MASK = torch.tensor([True, False, True, True])


@pytest.mark.parametrize("margin", MARGINS)
def test_virclass_loss_matches_equations_2_and_3(margin):
    expected_losses = [
        compute_reference_loss(embedding, [*CENTERS, *UNLABELED], target, margin)
        for embedding, target in zip(LABELED, TARGETS, strict=True)
    ]
    loss = compute_virclass_loss(LABELED, TARGETS, CENTERS, UNLABELED, margin)
    assert loss == pytest.approx(sum(expected_losses) / 6)


@pytest.mark.parametrize("margin", MARGINS)
def test_virinstance_loss_matches_equations_4_and_5(margin):
    expected_losses = [
        compute_reference_loss(instance, [*UNLABELED, *CENTERS], face_index, margin)
        for face_index, face_instances in enumerate(INSTANCES)
        for instance in face_instances
    ]
    assert compute_virinstance_loss(INSTANCES, CENTERS, UNLABELED, margin) == pytest.approx(sum(expected_losses) / 4)


def test_virclass_loss_ignores_unusable_faces():
    expected = compute_virclass_loss(LABELED, TARGETS, CENTERS, UNLABELED[USABLE_MASK], MARGINS[0])
    loss = compute_virclass_loss(LABELED, TARGETS, CENTERS, UNLABELED, MARGINS[0], USABLE_MASK)
    assert loss == pytest.approx(expected)


def test_virinstance_loss_ignores_unusable_faces():
    expected = compute_virinstance_loss(INSTANCES[USABLE_MASK], CENTERS, UNLABELED[USABLE_MASK], MARGINS[0])
    assert compute_virinstance_loss(INSTANCES, CENTERS, UNLABELED, MARGINS[0], USABLE_MASK) == pytest.approx(expected)
    assert compute_virinstance_loss(INSTANCES, CENTERS, UNLABELED, MARGINS[0], torch.zeros_like(USABLE_MASK)) == 0


def test_generator_losses_match_equation_6():
    instances = make_unit_vectors(6)
    centers = instances.flip(0)
    mean = make_unit_vectors(7)[1:]
    log_variance = make_unit_vectors(8)[2:]
    distance, divergence = compute_generator_losses(instances, centers, mean, log_variance)
    squared_distances = [math.dist(instance, center) ** 2 for instance, center in zip(instances, centers, strict=True)]
    assert distance == pytest.approx(sum(squared_distances) / 6)
    assert divergence == pytest.approx(kl_divergence(Normal(mean, log_variance.exp().sqrt()), Normal(0, 1)).sum() / 6)


def test_detect_overlaps_thresholds_largest_softmax_probability():
    embeddings = make_unit_vectors(40)
    terms = [
        [compute_exponential_term(center, embedding, MARGINS[0]) for center in CENTERS] for embedding in embeddings
    ]
    expected = [max(row) / sum(row) > 0.8 for row in terms]
    assert 5 < sum(expected) < 35
    assert detect_overlaps(embeddings, CENTERS, MARGINS[0].scale, 0.8).tolist() == expected
