import pytest
import torch
from torch import nn

from curation.errors import FacemillError
from trainer.backbones import arcface_torch, fine_tuning
from trainer.backbones.resnet import ResNet


class ReferenceBlock(nn.Module):
    """`IBasicBlock` of arcface_torch, with its attribute names."""

    def __init__(self, in_channels, out_channels, stride):
        super().__init__()
        self.bn1 = nn.BatchNorm2d(in_channels)
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.prelu = nn.PReLU(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, stride, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(out_channels)
        layers = [nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)]
        self.downsample = nn.Sequential(*layers if stride > 1 else [])

    def forward(self, x):
        return self.bn3(self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))) + self.downsample(x)


def build_reference_network():
    """Return arcface_torch's `iresnet18` in evaluation mode, with random statistics."""
    modules = {"conv1": nn.Conv2d(3, 64, 3, 1, 1, bias=False), "bn1": nn.BatchNorm2d(64), "prelu": nn.PReLU(64)}
    for stage, (in_channels, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        modules[f"layer{stage}"] = nn.Sequential(ReferenceBlock(in_channels, width, 2), ReferenceBlock(width, width, 1))
    modules |= {"bn2": nn.BatchNorm2d(512), "flatten": nn.Flatten(), "fc": nn.Linear(512 * 49, 512)}
    network = nn.Sequential()
    for name, module in (modules | {"features": nn.BatchNorm1d(512)}).items():
        network.add_module(name, module)
    for tensor in network.state_dict().values():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1)
    return network.eval()


@torch.no_grad()
def test_arcface_torch_weights_give_same_embeddings_when_loaded_and_saved(tmp_path, seeded_torch):
    reference = build_reference_network()
    torch.save({f"module.{key}": value for key, value in reference.state_dict().items()}, tmp_path / "model.pt")
    images = torch.randn(1, 3, 112, 112)
    expected = reference(images)
    network = ResNet(arcface_torch.detect_backbone(tmp_path / "model.pt")).eval()
    arcface_torch.load_weights(tmp_path / "model.pt", network)
    torch.testing.assert_close(network(images)[0], expected, atol=1e-4, rtol=1e-4)

    arcface_torch.save_weights(tmp_path / "backbone.pth", network)
    reference.load_state_dict(torch.load(tmp_path / "backbone.pth"))
    torch.testing.assert_close(reference(images), expected, atol=1e-4, rtol=1e-4)

    fine_tuning.prepare_network(network, 0.5)
    assert not any(module.training for module in network.train().modules())
    assert not any(parameter.requires_grad for parameter in network.body[:6].parameters())
    assert all(parameter.requires_grad for parameter in network.projection.parameters())


class DirectoryCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_detect_backbone_executes_no_code(tmp_path):
    torch.save({"conv1.weight": DirectoryCreator(tmp_path / "created")}, tmp_path / "model.pt")
    with pytest.raises(FacemillError, match="would execute code"):
        arcface_torch.detect_backbone(tmp_path / "model.pt")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot be read"), (b"", "damaged"), (b"<html>", "damaged"), ({"a": torch.ones(1)}, "ONNX"), ([1], "ONNX")],
)
def test_detect_backbone_explains_unusable_file(tmp_path, content, message):
    path = tmp_path / "backbone.pth"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        torch.save(content, path)
    with pytest.raises(FacemillError, match=message):
        arcface_torch.detect_backbone(path)
