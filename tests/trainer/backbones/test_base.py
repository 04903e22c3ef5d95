import pytest
import torch

from trainer.backbones.dlib import DlibBackbone
from trainer.backbones.fused import FusedNetwork
from trainer.backbones.resnet import ResNet


@pytest.mark.slow
@pytest.mark.usefixtures("seeded_torch")
@pytest.mark.parametrize(
    ("backbone_class", "arguments"),
    [(DlibBackbone, ()), (ResNet, ("small",)), (FusedNetwork, ("small", "both", "stable"))],
)
def test_backbone_compiles_without_graph_breaks(backbone_class, arguments):
    network = backbone_class(*arguments)
    images = torch.rand(4, 3, network.alignment.size, network.alignment.size)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = torch.compile(network, backend="aot_eager", fullgraph=True)(images)
        torch.testing.assert_close(outputs, network(images), atol=0.05, rtol=0.05)
