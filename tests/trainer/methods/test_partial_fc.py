import numpy as np
import pytest
import torch

from tests.support.tensors import count_parameters
from trainer.methods.partial_fc import PartialFC

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_partial_fc_matches_one_parameter_per_row():
    centers = PartialFC(10, 3, 4, "sgd")
    optimizer = torch.optim.SGD(centers.parameters(), 0.1, momentum=0.9)
    reference_rows = [row.clone().requires_grad_() for row in centers.all_centers]
    reference_optimizer = torch.optim.SGD(reference_rows, 0.1, momentum=0.9)
    rng = np.random.default_rng(0)
    for step in range(8):
        classes = centers.sample_classes(np.array([step, 9, 9]), rng)
        assert {step, 9} <= set(classes)
        assert len(set(classes)) == 4
        gradients = torch.randn(4, 3)

        centers.load_rows(torch.from_numpy(classes), optimizer)
        centers().backward(gradients)
        optimizer.step()
        optimizer.zero_grad()
        centers.store_rows(optimizer)

        for class_index, gradient in zip(classes, gradients, strict=True):
            row = reference_rows[class_index]
            (row / row.norm()).backward(gradient)
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    torch.testing.assert_close(centers.all_centers, torch.stack(reference_rows))


def test_partial_fc_updates_only_sampled_rows_of_million():
    centers = PartialFC(1_000_000, 4, 1000, "sgd")
    optimizer = torch.optim.SGD(centers.parameters(), 0.1, momentum=0.9)
    initial_centers = centers.all_centers.clone()
    classes = centers.sample_classes(np.array([5, 999_999]), np.random.default_rng(0))
    centers.load_rows(torch.from_numpy(classes), optimizer)
    centers().sum().backward()
    optimizer.step()
    centers.store_rows(optimizer)
    assert count_parameters(centers) == 4000
    assert (centers.all_centers != initial_centers).any(1).nonzero().ravel().tolist() == classes.tolist()
