"""dlib's face descriptor network (Davis King, public domain) as a trainable PyTorch module."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from curation.faces import model_registry
from curation.faces.embedding import dlib_reader

EMBEDDING_DIM = 128

_BLOCKS = (
    *((32, 1), (32, 1), (32, 1)),
    *((64, 2), (64, 1), (64, 1), (64, 1)),
    *((128, 2), (128, 1), (128, 1)),
    *((256, 2), (256, 1), (256, 1), (256, 2)),
)
"""The output channels and the stride of each residual block."""


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.first = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1 if stride == 1 else 0)
        self.second = nn.Conv2d(out_channels, out_channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x).relu_())
        if self.stride == 2:
            # dlib adds tensors of different shapes by padding the smaller with zeros at its end.
            x = functional.avg_pool2d(x, 2)
            y = functional.pad(y, (0, x.shape[3] - y.shape[3], 0, x.shape[2] - y.shape[2]))
            x = functional.pad(x, (0, 0, 0, 0, 0, y.shape[1] - x.shape[1]))
        return y.add_(x).relu_()


class DlibResNet(nn.Module):
    """Maps (n, 3, 150, 150) RGB, 0 to 255, in the `DLIB` alignment to (n, 128) unnormalized descriptors."""

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(1, 3, 1, 1))
        self.stem = nn.Conv2d(3, 32, 7, 2)
        input_channels = [32] + [out_channels for out_channels, _ in _BLOCKS[:-1]]
        self.blocks = nn.Sequential(
            *(_ResidualBlock(in_channels, *block) for in_channels, block in zip(input_channels, _BLOCKS, strict=True))
        )
        self.projection = nn.Linear(256, EMBEDDING_DIM, bias=False)

    def forward(self, rgb: Tensor) -> Tensor:
        x = (rgb - self.mean).div_(256).to(self.stem.weight.dtype)
        x = self.blocks(functional.max_pool2d(self.stem(x), 3, 2).relu_())
        descriptors: Tensor = self.projection(x.to(self.projection.weight.dtype).mean(dim=(2, 3)))
        return descriptors

    @classmethod
    def from_pretrained(cls) -> "DlibResNet":
        """Return the network with dlib's published weights."""
        weights = dlib_reader.read_descriptor_weights(model_registry.locate_model(model_registry.DESCRIPTOR))
        network = cls()
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
        for layer, convolution in zip(layers, weights.convolutions, strict=True):
            layer.weight = nn.Parameter(torch.from_numpy(convolution.filters))
            layer.bias = nn.Parameter(torch.from_numpy(convolution.bias))
        network.projection.weight = nn.Parameter(torch.from_numpy(weights.projection))
        network.mean.copy_(torch.from_numpy(weights.mean).view(1, 3, 1, 1))
        return network
