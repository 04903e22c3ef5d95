"""Residual blocks. Shortcut and branch can be called separately, so that two streams can mix their shortcuts."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn


def build_conv_bn(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, padding: int | None = None
) -> list[nn.Module]:
    """Return a He-initialized convolution and its BatchNorm. `padding` defaults to half of `kernel_size`."""
    if padding is None:
        padding = kernel_size // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return [convolution, nn.BatchNorm2d(out_channels)]


def build_projection(feature_dim: int, embedding_dim: int) -> nn.Sequential:
    """Return the linear layer and BatchNorm that map features to an embedding."""
    return nn.Sequential(nn.Linear(feature_dim, embedding_dim, bias=False), nn.BatchNorm1d(embedding_dim))


class ResidualBlock(nn.Module):
    """Computes `activation(branch(x) + shortcut(x))`. The shortcut is a 1x1 projection if the shape changes."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, branch: list[nn.Module], activation: nn.Module
    ) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        needs_projection = in_channels != out_channels or stride > 1
        shortcut_layers = build_conv_bn(in_channels, out_channels, 1, stride) if needs_projection else []
        self.shortcut = nn.Sequential(*shortcut_layers)
        self.after = activation

    def forward(self, x: Tensor) -> Tensor:
        return self.apply_branch(x, self.shortcut(x))

    def apply_branch(self, x: Tensor, skip: Tensor) -> Tensor:
        """Return the block's output for `x`, with `skip` in place of `shortcut(x)`."""
        result: Tensor = self.after(self.branch(x).add_(skip))
        return result


def build_basic_block(in_channels: int, out_channels: int, stride: int) -> ResidualBlock:
    """Return ResNet's block of two 3x3 convolutions."""
    branch = [
        *build_conv_bn(in_channels, out_channels, 3, stride),
        nn.ReLU(inplace=True),
        *build_conv_bn(out_channels, out_channels, 3),
    ]
    return ResidualBlock(in_channels, out_channels, stride, branch, nn.ReLU(inplace=True))


def build_bottleneck_block(in_channels: int, out_channels: int, stride: int) -> ResidualBlock:
    """Return ResNet's block of 1x1, 3x3 and 1x1 convolutions, whose inner width is a quarter of `out_channels`."""
    inner_channels = out_channels // 4
    branch = [
        *build_conv_bn(in_channels, inner_channels, 1),
        nn.ReLU(inplace=True),
        *build_conv_bn(inner_channels, inner_channels, 3, stride),
        nn.ReLU(inplace=True),
        *build_conv_bn(inner_channels, out_channels, 1),
    ]
    return ResidualBlock(in_channels, out_channels, stride, branch, nn.ReLU(inplace=True))


def build_iresnet_block(in_channels: int, out_channels: int, stride: int) -> ResidualBlock:
    """Return InsightFace's IResNet block, which has a leading BatchNorm, a PReLU and no final activation."""
    branch = [
        nn.BatchNorm2d(in_channels),
        *build_conv_bn(in_channels, out_channels, 3),
        nn.PReLU(out_channels),
        *build_conv_bn(out_channels, out_channels, 3, stride),
    ]
    return ResidualBlock(in_channels, out_channels, stride, branch, nn.Identity())


def build_stages(
    build_block: Callable[[int, int, int], ResidualBlock],
    in_channels: int,
    widths: Sequence[int],
    depths: Sequence[int],
    stride: int,
) -> list[ResidualBlock]:
    """Return the blocks of all stages, where stage i has `depths[i]` blocks of `widths[i]` channels.

    The first stage downsamples by `stride`, and each later one by 2.
    """
    blocks = []
    for width, depth in zip(widths, depths, strict=True):
        for _ in range(depth):
            blocks.append(build_block(in_channels, width, stride))
            in_channels = width
            stride = 1
        stride = 2
    return blocks
