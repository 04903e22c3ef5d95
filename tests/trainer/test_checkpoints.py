import pytest
import torch
from torch import nn

from curation.errors import FacemillError
from trainer import checkpoints


def build_network_and_optimizer(output_size):
    network = nn.Linear(2, output_size)
    return network, torch.optim.SGD(network.parameters())


def test_restore_checkpoint_accepts_only_matching_tensors(tmp_path):
    checkpoint_path = tmp_path / "checkpoint"
    checkpoints.save_checkpoint(checkpoint_path, 7, *build_network_and_optimizer(3))
    assert checkpoints.restore_checkpoint(checkpoint_path, *build_network_and_optimizer(3)) == 7
    weights_path = tmp_path / "weights"
    checkpoints.write_tensors(weights_path, nn.Linear(2, 4).state_dict())
    for path in (checkpoint_path, weights_path):
        with pytest.raises(FacemillError, match="is not this run's checkpoint"):
            checkpoints.restore_checkpoint(path, *build_network_and_optimizer(4))


def test_load_network_names_missing_source(tmp_path):
    with pytest.raises(FacemillError, match=r"nothing at .*first to start from"):
        checkpoints.load_network(tmp_path / "first", nn.Linear(2, 3))
