import copy

import pytest
import torch
from torch import nn

from curation.faces.align import ARCFACE
from trainer.backbones import whitening
from trainer.backbones.base import Backbone
from trainer.backbones.whitening import InputWhitening

pytestmark = pytest.mark.usefixtures("seeded_torch")


class SequentialBackbone(Backbone):
    alignment = ARCFACE.resize_to(4)

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, images):
        embeddings = self.layers(images).flatten(1)
        return embeddings, embeddings


def run_step(network, images, targets):
    """Run one whitened SGD step on `network`, and return the change of its output."""
    input_whitening = InputWhitening(network)
    input_whitening.fit_statistics(network, images.split(100))
    outputs = network(images)[0]
    (outputs - targets).square().mean().backward()
    with input_whitening.transform_step():
        torch.optim.SGD(network.parameters(), 0.1).step()
    return (network(images)[0] - outputs).detach()


@pytest.mark.parametrize(
    "build_layer",
    [
        lambda: nn.Conv2d(6, 4, 3),
        lambda: nn.Conv2d(6, 4, 1, groups=2),
        lambda: nn.Conv2d(6, 12, 3, groups=6),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(96, 5)),
    ],
)
def test_input_whitening_step_ignores_scale_and_shift_of_inputs(monkeypatch, build_layer):
    monkeypatch.setattr(whitening, "_DAMPING", 0)
    normalization = nn.BatchNorm2d(6).requires_grad_(False)
    expansion = nn.Conv2d(3, 6, 1).requires_grad_(False)
    network = SequentialBackbone(expansion, nn.Tanh(), nn.PReLU().requires_grad_(False), normalization, build_layer())
    network.to(memory_format=torch.channels_last)
    images = 3 * torch.randn(400, 3, 4, 4)
    expected_outputs = network.eval()(images)[0].detach()

    # The same function, with the layer's inputs scaled and shifted.
    transformed = copy.deepcopy(network)
    weight, bias = transformed.layers[-1].parameters()
    with torch.no_grad():
        transformed.layers[3].weight.fill_(4)
        transformed.layers[3].bias.fill_(2)
        weight /= 4
        bias -= 2 * weight.flatten(1).sum(1)
    torch.testing.assert_close(transformed(images)[0], expected_outputs, atol=1e-4, rtol=0)

    targets = expected_outputs.roll(1, 1)
    change = run_step(network, images, targets)
    assert (change * (targets - expected_outputs)).sum() > 0
    assert (run_step(transformed, images, targets) - change).norm() < 0.01 * change.norm()


def test_input_whitening_standardizes_inputs_of_wide_layer_without_matrix():
    network = SequentialBackbone(nn.Upsample(32), nn.Flatten(), nn.Linear(3 * 32**2, 2, bias=False))
    assert max(buffer.numel() for buffer in InputWhitening(network).buffers()) == 3 * 32**2
    assert run_step(network, torch.randn(20, 3, 4, 4), torch.ones(20, 2)).mean() > 0
