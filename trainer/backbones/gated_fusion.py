"""The webly method's frequency stream for a pre-trained network, fused through gates that start at zero."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from curation.errors import FacemillError
from trainer.backbones import blocks
from trainer.backbones.base import Backbone
from trainer.backbones.dct import BlockDCT

_BLOCK_SIZE = 8
_WIDTH = 32
_STAGE_COUNT = 2
_MIN_MAP_SIZE = 4


class _FusionStage(nn.Module):
    """A residual block of the frequency stream, which exchanges its input and output with one spatial feature map."""

    def __init__(self, spatial_channels: int, stride: int) -> None:
        super().__init__()
        self.block = blocks.build_basic_block(_WIDTH, _WIDTH, stride)
        self.from_spatial = nn.Sequential(*blocks.build_conv_bn(spatial_channels, _WIDTH, 1))
        self.gate = nn.Conv2d(_WIDTH, spatial_channels, 1, bias=False)
        nn.init.zeros_(self.gate.weight)

    def forward(self, spatial_maps: Tensor, frequency_maps: Tensor) -> tuple[Tensor, Tensor]:
        frequency_maps = self.block(frequency_maps)
        if size_difference := spatial_maps.shape[2] - frequency_maps.shape[2]:
            padding = (size_difference // 2, size_difference - size_difference // 2)
            frequency_maps = functional.pad(frequency_maps, padding * 2)
        frequency_maps = (frequency_maps + self.from_spatial(spatial_maps)).relu()
        # Networks differ widely in the magnitude of their feature maps, so the gate's output is relative to it.
        squared_magnitudes = spatial_maps.detach().float().square().mean((1, 2, 3), keepdim=True)
        scaled_maps = frequency_maps * (squared_magnitudes.sqrt() / _WIDTH).to(frequency_maps.dtype)
        return spatial_maps + self.gate(scaled_maps), frequency_maps


class GatedFusionNetwork(Backbone):
    """`spatial` with a small DCT stream, which is mixed into its last feature map at each of its two lowest sizes.

    Until it is trained, its embeddings are exactly those of `spatial`. Its features are those of `spatial`, followed by
    the pooled frequency maps.
    """

    def __init__(self, spatial: Backbone) -> None:
        super().__init__()
        self.spatial = spatial
        self.alignment = spatial.alignment
        self.source_description = spatial.source_description
        self.embedding_dim = spatial.embedding_dim
        self.feature_dim = spatial.feature_dim + _WIDTH
        coefficient_count = 3 * _BLOCK_SIZE**2
        # A soft crop's high-frequency coefficients are near zero. eps=1 keeps the BatchNorm from amplifying them.
        self.stem = nn.Sequential(
            BlockDCT(_BLOCK_SIZE),
            nn.BatchNorm2d(coefficient_count, eps=1),
            *blocks.build_conv_bn(coefficient_count, _WIDTH, 1),
        )
        self.stages = nn.ModuleList()
        self._stage_indices: dict[str, int] = {}
        frequency_size = self.alignment.size // _BLOCK_SIZE
        for name, (channel_count, size) in _select_feature_maps(spatial).items():
            self._stage_indices[name] = len(self.stages)
            self.stages.append(_FusionStage(channel_count, stride=max(1, round(frequency_size / size))))
            frequency_size = size

    def get_pretrained_part(self) -> Backbone:
        return self.spatial

    def get_lr_scale(self, name: str) -> float:
        module_name, _, parameter_name = name.partition(".")
        if module_name == "spatial":
            return self.spatial.get_lr_scale(parameter_name)
        return 1

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        frequency_maps = self.stem(images)

        def fuse_map(name: str, spatial_maps: Tensor) -> Tensor:
            nonlocal frequency_maps
            if name in self._stage_indices:
                spatial_maps, frequency_maps = self.stages[self._stage_indices[name]](spatial_maps, frequency_maps)
            return spatial_maps

        embeddings, spatial_features = self.spatial.run_with_transform(images, fuse_map)
        # Each frequency feature has the magnitude of a spatial one, so that neither stream dominates.
        frequency_features = frequency_maps.float().mean((2, 3))
        magnitudes = spatial_features.detach().float().square().mean(1, keepdim=True).sqrt()
        return embeddings, torch.cat([spatial_features.float(), frequency_features * magnitudes], 1)


def _select_feature_maps(network: Backbone) -> dict[str, tuple[int, int]]:
    """Return the channel count and size, by name, of the last feature map at each of the lowest sizes."""
    maps_by_size: dict[int, tuple[str, int]] = {}

    def record_map(name: str, feature_maps: Tensor) -> Tensor:
        if feature_maps.dim() == 4 and feature_maps.shape[2] == feature_maps.shape[3] >= _MIN_MAP_SIZE:
            maps_by_size[feature_maps.shape[2]] = (name, feature_maps.shape[1])
        return feature_maps

    with torch.no_grad():
        network.eval().run_with_transform(network.create_probe_images(), record_map)
    if not maps_by_size:
        raise FacemillError("The network has no feature map to fuse a DCT stream with. Set webly.streams=spatial.")
    selected_maps = list(maps_by_size.items())[-_STAGE_COUNT:]
    return {name: (channel_count, size) for size, (name, channel_count) in selected_maps}
