"""The interface of a backbone, and its adapter to the `Embedder` protocol."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from curation.arrays import Floats, Pixels
from curation.faces.align import Alignment
from trainer.data.augment import to_network_input
from trainer.distributed import DistributedContext

type MapTransform = Callable[[str, Tensor], Tensor]
"""Takes the name and the value of an intermediate feature map, and returns the value to use instead."""

_EMBEDDING_BATCH_SIZE = 32


class Backbone(nn.Module):
    """The base class of embedding networks. A subclass sets the three attributes below and implements `forward`.

    `forward` takes (n, 3, size, size) RGB images in [-1, 1], where size is `alignment.size`. It returns unnormalized
    (n, embedding_dim) embeddings, and the (n, feature_dim) features that they are projected from.
    """

    alignment: Alignment
    embedding_dim: int
    feature_dim: int
    source_description: str | None = None
    """For a network that is constructed with trained weights, their origin and terms."""
    has_frozen_statistics = False
    """Whether BatchNorm uses its running statistics in training too."""
    _lr_scales: dict[str, float] | None = None

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.has_frozen_statistics)

    def get_lr_scale(self, name: str) -> float:
        """Return the learning-rate multiplier of the parameter `name`."""
        return 1 if self._lr_scales is None else self._lr_scales[name]

    def use_relative_lr(self) -> None:
        """Make each parameter's current RMS its learning-rate multiplier."""
        self._lr_scales = {
            name: float(parameter.detach().square().mean().sqrt()) for name, parameter in self.named_parameters()
        }

    def get_pretrained_part(self) -> "Backbone":
        """Return the part of the network that a single-stream model initializes."""
        return self

    def create_probe_images(self) -> Tensor:
        """Return a batch of one gray image on the CPU, for a pass that discovers the network's shapes."""
        return torch.zeros(1, 3, self.alignment.size, self.alignment.size)

    def run_with_transform(self, images: Tensor, transform_map: MapTransform) -> tuple[Tensor, Tensor]:
        """Run `forward` with `transform_map` applied to intermediate feature maps. By default, there are none."""
        outputs: tuple[Tensor, Tensor] = self.forward(images)
        return outputs

    def embed_images(self, images: Tensor, mirror: bool) -> tuple[Tensor, Tensor]:
        """Return float32 unit embeddings and features. With `mirror`, average them with those of the flipped images.

        This calls `forward` directly, which bypasses `torch.compile`.
        """
        embeddings, features = self.forward(images)
        if mirror:
            mirrored_embeddings, mirrored_features = self.forward(images.flip(3))
            embeddings = embeddings.float() + mirrored_embeddings
            features = (features + mirrored_features) / 2
        return nn.functional.normalize(embeddings.float()), features.float()


class TorchEmbedder:
    """Adapts `network` to the `Embedder` protocol. With `return_features`, it returns features, not embeddings."""

    def __init__(
        self, network: Backbone, context: DistributedContext, mirror: bool, return_features: bool = False
    ) -> None:
        self.alignment = network.alignment
        self._network = network
        self._context = context
        self._mirror = mirror
        self._return_features = return_features

    def embed_batch(self, crops: Tensor) -> Tensor:
        """Embed (n, size, size, 3) uint8 `crops` that are on the device. Leaves the network in evaluation mode."""
        self._network.eval()
        with torch.no_grad(), self._context.autocast():
            embeddings, features = self._network.embed_images(to_network_input(crops), self._mirror)
        return features if self._return_features else embeddings

    def __call__(self, crops: Pixels) -> Floats:
        batches = torch.split(torch.from_numpy(crops).to(self._context.device), _EMBEDDING_BATCH_SIZE)
        return np.concatenate([self.embed_batch(batch).cpu().numpy() for batch in batches])
