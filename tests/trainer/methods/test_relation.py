import math

import pytest
import torch

from tests.support.tensors import count_parameters
from trainer.methods.relation import RelationNetwork

pytestmark = pytest.mark.usefixtures("seeded_torch")


def compute_reference_logit(relation, support, query):
    """Evaluate `relation` as one MLP over the concatenation of two standardized feature vectors."""
    first_weight = torch.cat([relation.support.weight, relation.query.weight], 1)
    hidden = first_weight @ torch.cat([support, query]) + relation.support.bias
    for layer in relation.later:
        hidden = layer.weight @ hidden.clamp(min=0) / math.sqrt(len(hidden)) + layer.bias
    return hidden[0]


def test_relation_network_matches_equation_3():
    relation = RelationNetwork(6, (16, 8, 4)).eval()
    features = torch.randn(3, 4, 6)
    for parameter in list(relation.parameters())[2:]:  # all but the BatchNorm's
        parameter.data += 0.3 * torch.randn_like(parameter)
    standardized = features / features.norm(dim=2, keepdim=True) / math.sqrt(1 + 1e-3)
    supports = standardized[:, :2].mean(1)
    expected_rows = [
        torch.stack([compute_reference_logit(relation, support, query) for support in supports])
        for query in standardized[:, 2:].flatten(0, 1)
    ]
    torch.testing.assert_close(relation(features, shots=2), torch.stack(expected_rows))

    first, second = standardized[:2, 0]
    expected = (compute_reference_logit(relation, first, second) + compute_reference_logit(relation, second, first)) / 2
    torch.testing.assert_close(relation.compute_logits(features[0, :1], features[1, :1])[0], expected)


def test_relation_network_initially_prefers_nearest_support():
    features = torch.randn(5, 1, 64) + 0.5 * torch.randn(5, 2, 64)
    assert RelationNetwork(64, (256, 8))(features, shots=1).argmax(1).tolist() == [0, 1, 2, 3, 4]


def test_relation_network_has_documented_parameter_count():
    with torch.device("meta"):
        assert round(count_parameters(RelationNetwork(4096, (8192, 1024, 8))) / 1e6, 1) == 75.5
