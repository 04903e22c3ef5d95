"""The webly paper's spatial-frequency fusion network (Zheng et al., 2021, Eq. 1 and 2)."""

from typing import cast

import torch
from torch import Tensor, nn

from curation.faces import align
from trainer.backbones import blocks
from trainer.backbones.base import Backbone
from trainer.backbones.dct import BlockDCT
from trainer.backbones.resnet import RESNET_CONFIGS, SMALL_ALIGNMENT, SMALL_INPUT_SIZE, ResNetConfig, build_small_stem
from trainer.settings import Fusion, Streams

_INPUT_SIZE = 448


def fuse_blocks(
    first_block: blocks.ResidualBlock, second_block: blocks.ResidualBlock, x: Tensor, y: Tensor, fusion: Fusion
) -> tuple[Tensor, Tensor]:
    """Apply `first_block` to `x` and `second_block` to `y`, mixing their skip connections as `fusion` specifies.

    `literal` is Eq. 2: twice a stream's shortcut plus the other's. `stable` divides that by 3. `none` does not mix.
    """
    first_skip = first_block.shortcut(x)
    second_skip = second_block.shortcut(y)
    if fusion == "stable":
        first_skip, second_skip = first_skip.lerp(second_skip, 1 / 3), second_skip.lerp(first_skip, 1 / 3)
    elif fusion == "literal":
        first_skip, second_skip = 2 * first_skip + second_skip, 2 * second_skip + first_skip
    return first_block.apply_branch(x, first_skip), second_block.apply_branch(y, second_skip)


class _Stream(nn.Module):
    """The stem, residual blocks and pooling of one stream. `FusedNetwork.forward` calls them."""

    def __init__(self, config: ResNetConfig, stem: list[nn.Module], in_channels: int, is_small: bool) -> None:
        super().__init__()
        self.stem = nn.Sequential(*stem)
        self.blocks = nn.Sequential(
            *blocks.build_stages(config.build_block, in_channels, config.widths, config.depths, stride=1)
        )
        self.feature_dim = config.widths[-1]
        if is_small:  # so few blocks do not encode position in their channels, and average pooling would discard it
            linear_pool = nn.Linear(self.feature_dim * (SMALL_INPUT_SIZE // 16) ** 2, self.feature_dim, bias=False)
            self.pool = nn.Sequential(nn.Flatten(), linear_pool)
        else:
            self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _build_spatial_stream(name: str) -> _Stream:
    if name == "small":
        return _Stream(RESNET_CONFIGS[name], build_small_stem(), 32, is_small=True)
    # Halving the input gives feature maps of the same size as the frequency stream's.
    stem = [nn.AvgPool2d(2), *blocks.build_conv_bn(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    return _Stream(RESNET_CONFIGS[name], stem, 64, is_small=False)


def _build_frequency_stream(name: str) -> _Stream:
    block_size = 4 if name == "small" else 8
    # An upscaled crop's high-frequency coefficients are near zero. eps=1 keeps the BatchNorm from amplifying them.
    stem = [BlockDCT(block_size), nn.BatchNorm2d(3 * block_size**2, eps=1), _AutocastConverter()]
    return _Stream(RESNET_CONFIGS[name], stem, 3 * block_size**2, is_small=name == "small")


class _AutocastConverter(nn.Module):
    """Casts the float32 DCT coefficients to the autocast dtype, which the spatial stream has."""

    def forward(self, x: Tensor) -> Tensor:
        device_type = x.device.type
        return x.to(torch.get_autocast_dtype(device_type)) if torch.is_autocast_enabled(device_type) else x


class FusedNetwork(Backbone):
    """A spatial stream, a DCT stream or both, built from `RESNET_CONFIGS[name]`.

    Its features are the concatenation of the streams' pooled feature maps.
    """

    def __init__(self, name: str, streams: Streams, fusion: Fusion) -> None:
        super().__init__()
        self.alignment = SMALL_ALIGNMENT if name == "small" else align.ARCFACE.resize_to(_INPUT_SIZE)
        self.fusion = fusion
        self._streams: list[_Stream] = []  # a typed view of `self.streams`
        if streams != "dct":
            self._streams.append(_build_spatial_stream(name))
        if streams != "spatial":
            self._streams.append(_build_frequency_stream(name))
        self.streams = nn.ModuleList(self._streams)
        self.embedding_dim = RESNET_CONFIGS[name].embedding_dim
        self.feature_dim = sum(stream.feature_dim for stream in self._streams)
        self.projection = blocks.build_projection(self.feature_dim, self.embedding_dim)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if len(self._streams) == 1:
            (stream,) = self._streams
            features = stream.pool(stream.blocks(stream.stem(images)))
        else:
            features = self._run_fused_streams(images)
        return self.projection(features), features

    def _run_fused_streams(self, images: Tensor) -> Tensor:
        spatial, frequency = self._streams
        spatial_maps = spatial.stem(images)
        frequency_maps = frequency.stem(images)
        for spatial_block, frequency_block in zip(spatial.blocks, frequency.blocks, strict=True):
            spatial_maps, frequency_maps = fuse_blocks(
                cast(blocks.ResidualBlock, spatial_block),
                cast(blocks.ResidualBlock, frequency_block),
                spatial_maps,
                frequency_maps,
                self.fusion,
            )
        return torch.cat([spatial.pool(spatial_maps), frequency.pool(frequency_maps)], 1)
