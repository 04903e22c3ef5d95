"""Single-stream residual networks that end in a fully connected layer over the whole feature map."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from curation.faces import align
from trainer.backbones import blocks
from trainer.backbones.base import Backbone, MapTransform


@dataclass(frozen=True)
class ResNetConfig:
    """A network's block type, and the channel count (`widths`) and block count (`depths`) of each stage."""

    build_block: Callable[[int, int, int], blocks.ResidualBlock]
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    embedding_dim: int = 512


RESNET_CONFIGS = {
    "small": ResNetConfig(blocks.build_basic_block, (32, 64, 128), (1, 1, 1), 128),
    "resnet50": ResNetConfig(blocks.build_bottleneck_block, (256, 512, 1024, 2048), (3, 4, 6, 3)),
    "resnet101": ResNetConfig(blocks.build_bottleneck_block, (256, 512, 1024, 2048), (3, 4, 23, 3)),
    "iresnet18": ResNetConfig(blocks.build_iresnet_block, (64, 128, 256, 512), (2, 2, 2, 2)),
    "iresnet34": ResNetConfig(blocks.build_iresnet_block, (64, 128, 256, 512), (3, 4, 6, 3)),
    "iresnet50": ResNetConfig(blocks.build_iresnet_block, (64, 128, 256, 512), (3, 4, 14, 3)),
    "iresnet100": ResNetConfig(blocks.build_iresnet_block, (64, 128, 256, 512), (3, 13, 30, 3)),
    "iresnet200": ResNetConfig(blocks.build_iresnet_block, (64, 128, 256, 512), (6, 26, 60, 6)),
}
SMALL_INPUT_SIZE = 64
SMALL_ALIGNMENT = align.Alignment(
    "close", 150, "corners", tuple((1.35 * x - 24.6, 1.35 * y - 10.1) for x, y in align.DLIB.template)
).resize_to(SMALL_INPUT_SIZE)
"""A tight crop aligned by dlib's landmarks. At this size and with few people, it gains two accuracy points on LFW."""


def build_small_stem() -> list[nn.Module]:
    """Return layers that map an RGB image to 32 channels at a quarter of its resolution."""
    return [*blocks.build_conv_bn(3, 32, 5, 2), nn.MaxPool2d(2), nn.ReLU(inplace=True)]


class ResNet(Backbone):
    """The network `RESNET_CONFIGS[name]`. The ResNets follow VirFace, and the IResNets InsightFace.

    Except for `small`, the input is 112 pixels and the last feature map is 7x7.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        config = RESNET_CONFIGS[name]
        final_layers: list[nn.Module] = []
        if name == "small":
            self.alignment = SMALL_ALIGNMENT
            stem = build_small_stem()
            stages = blocks.build_stages(config.build_block, 32, config.widths, config.depths, stride=1)
        else:
            self.alignment = align.ARCFACE
            if config.build_block is blocks.build_iresnet_block:
                stem = [*blocks.build_conv_bn(3, 64, 3), nn.PReLU(64)]
                final_layers.append(nn.BatchNorm2d(config.widths[-1]))
            else:
                stem = [*blocks.build_conv_bn(3, 64, 7, padding=1), nn.ReLU(inplace=True)]
            stages = blocks.build_stages(config.build_block, 64, config.widths, config.depths, stride=2)
        map_size = self.alignment.size // 16
        self.embedding_dim = config.embedding_dim
        self.feature_dim = config.widths[-1] * map_size**2
        self.body = nn.Sequential(*stem, *stages, *final_layers)
        self.projection = blocks.build_projection(self.feature_dim, self.embedding_dim)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.run_with_transform(images, lambda _, feature_maps: feature_maps)

    def run_with_transform(self, images: Tensor, transform_map: MapTransform) -> tuple[Tensor, Tensor]:
        feature_maps = images
        for name, layer in self.body.named_children():
            feature_maps = transform_map(name, layer(feature_maps))
        features = feature_maps.permute(0, 2, 3, 1).flatten(1)  # no copy, as channels are last in memory
        return self.projection(features), features
