import pytest
import torch

from tests.support.tensors import count_parameters
from trainer.backbones.resnet import ResNet


@pytest.mark.parametrize(
    ("name", "expected_millions"),
    [("resnet50", 74.9), ("resnet101", 93.9), ("iresnet18", 24.0), ("iresnet50", 43.6), ("iresnet100", 65.2)],
)
def test_resnet_has_published_parameter_count(name, expected_millions):
    with torch.device("meta"):
        network = ResNet(name)
        embeddings, _ = network(torch.empty(2, 3, 112, 112))
    assert embeddings.shape == (2, 512)
    assert round(count_parameters(network) / 1e6, 1) == expected_millions
