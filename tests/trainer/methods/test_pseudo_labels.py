import math

import pytest
import torch

from trainer.methods.pseudo_labels import compute_pseudo_labels


@pytest.mark.parametrize(("min_cluster_size", "expected"), [(1, [0, 1, 0, 0, 2, 0, 1]), (2, [0, 1, 0, 0, -1, 0, 1])])
def test_pseudo_labels_are_connected_components_of_minimum_size(min_cluster_size, expected):
    angles = torch.tensor([0.0, 180, 60, 20, 270, 40, 190]).deg2rad()
    embeddings = torch.stack([angles.cos(), angles.sin()], 1)
    assert compute_pseudo_labels(embeddings, math.cos(math.radians(25)), min_cluster_size).tolist() == expected
