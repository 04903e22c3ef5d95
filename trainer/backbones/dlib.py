"""dlib's pre-trained descriptor as a backbone."""

import torch
from torch import Tensor
from torch.nn import functional

from curation.faces import align, model_registry
from curation.faces.embedding.dlib_network import EMBEDDING_DIM, DlibResNet
from trainer.backbones.base import Backbone, MapTransform

_FROZEN_BLOCK_COUNT = 3


class DlibBackbone(Backbone):
    """dlib's ResNet. The stem and the first blocks are frozen: they are 1% of the weights and a third of the work."""

    alignment = align.DLIB
    embedding_dim = feature_dim = EMBEDDING_DIM
    source_description = f"dlib's descriptor (Davis King, {model_registry.DESCRIPTOR.license})"

    def __init__(self) -> None:
        super().__init__()
        pretrained_network = DlibResNet.from_pretrained()
        self.stem = pretrained_network.stem
        self.blocks = pretrained_network.blocks
        self.projection = pretrained_network.projection
        with torch.no_grad():
            # The stem has no padding, so dlib's scaling of the input folds into it exactly.
            assert self.stem.bias is not None
            self.stem.bias += (self.stem.weight * (127.5 - pretrained_network.mean) / 256).sum(dim=(1, 2, 3))
            self.stem.weight *= 127.5 / 256
        for layer in (self.stem, *self.blocks[:_FROZEN_BLOCK_COUNT]):
            layer.requires_grad_(False)
        self.use_relative_lr()  # the layers are not normalized, so their magnitudes differ widely

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.run_with_transform(images, lambda _, feature_maps: feature_maps)

    def run_with_transform(self, images: Tensor, transform_map: MapTransform) -> tuple[Tensor, Tensor]:
        feature_maps = functional.max_pool2d(self.stem(images), 3, 2).relu_()
        for name, block in self.blocks.named_children():
            feature_maps = transform_map(name, block(feature_maps))
        with torch.autocast(images.device.type, enabled=False):
            descriptors = self.projection(feature_maps.float().mean(dim=(2, 3)))
        return descriptors, descriptors
