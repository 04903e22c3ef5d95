import pytest
import torch

from tests.support.tensors import count_parameters
from trainer.methods.vae import InstanceGenerator


def test_instance_generator_has_released_parameter_count():
    assert count_parameters(InstanceGenerator(512)) == 361_728


@pytest.mark.usefixtures("seeded_torch")
def test_instance_generator_samples_distinct_unit_vectors():
    instances, _, _ = InstanceGenerator(512)(torch.eye(2, 512), 5)
    torch.testing.assert_close(instances.norm(dim=2), torch.ones(2, 5))
    assert torch.pdist(instances[0]).min() > 0.01
