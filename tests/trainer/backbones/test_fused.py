import pytest
import torch

from trainer.backbones.blocks import build_bottleneck_block, build_iresnet_block
from trainer.backbones.fused import FusedNetwork, fuse_blocks

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_fuse_blocks_matches_equations_1_and_2():
    first_block = build_iresnet_block(8, 8, 1).eval()
    second_block = build_iresnet_block(8, 8, 1).eval()
    x, y = torch.randn(2, 1, 8, 5, 5)
    spatial = first_block.branch(x)
    frequency = second_block.branch(y)
    expected_by_fusion = {
        "none": (spatial + x, frequency + y),
        "literal": ((spatial + x) + (y + x), (frequency + y) + (y + x)),
        "stable": (spatial + (2 * x + y) / 3, frequency + (2 * y + x) / 3),
    }
    for fusion, expected in expected_by_fusion.items():
        torch.testing.assert_close(fuse_blocks(first_block, second_block, x, y, fusion), expected)


def test_fuse_blocks_overflows_float16_only_in_literal_form():
    max_activations = {}
    for fusion in ("stable", "literal"):
        x, y = torch.randn(2, 4, 16, 4, 4)
        for _ in range(16):
            x, y = fuse_blocks(build_bottleneck_block(16, 16, 1), build_bottleneck_block(16, 16, 1), x, y, fusion)
        max_activations[fusion] = x.max()
    assert max_activations["stable"] < 50
    assert max_activations["literal"] > torch.finfo(torch.float16).max


def test_fused_network_has_published_dimensions():
    with torch.device("meta"):
        network = FusedNetwork("resnet50", "both", "stable")
    assert (network.alignment.size, network.feature_dim) == (448, 4096)
