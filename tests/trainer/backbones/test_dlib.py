import pytest
import torch

from curation.faces.embedding.dlib_network import DlibResNet
from trainer.backbones.dlib import DlibBackbone


@pytest.mark.usefixtures("seeded_torch")
def test_dlib_backbone_initially_matches_descriptor():
    pixels = torch.rand(2, 3, 150, 150) * 255
    embeddings, _ = DlibBackbone()(pixels / 127.5 - 1)
    torch.testing.assert_close(embeddings, DlibResNet.from_pretrained()(pixels), atol=1e-5, rtol=0)
