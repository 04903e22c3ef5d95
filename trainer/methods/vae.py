"""VirFace's variational autoencoder, which generates virtual instances of the person in an embedding."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_HIDDEN_DIM = 256
_LATENT_DIM = 128


class InstanceGenerator(nn.Module):
    """A VAE over embeddings, with the layer sizes of the authors' code."""

    def __init__(self, embedding_dim: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(embedding_dim, _HIDDEN_DIM), nn.ReLU(), nn.Linear(_HIDDEN_DIM, 2 * _LATENT_DIM)
        )
        self.decoder = nn.Sequential(
            nn.Linear(_LATENT_DIM, _HIDDEN_DIM), nn.ReLU(), nn.Linear(_HIDDEN_DIM, embedding_dim)
        )

    def forward(self, embeddings: Tensor, instances_per_face: int) -> tuple[Tensor, Tensor, Tensor]:
        """Sample (n, instances_per_face, d) unit instances from (n, d) unit `embeddings`.

        Also returns the (n, 128) mean and log variance of the latent distribution.
        """
        mean, log_variance = self.encoder(embeddings * math.sqrt(embeddings.shape[1])).chunk(2, dim=1)
        noise = torch.randn(len(mean), instances_per_face, _LATENT_DIM, device=mean.device)
        instances = self.decoder(mean[:, None] + noise * (log_variance[:, None] / 2).exp())
        return functional.normalize(instances, dim=2), mean, log_variance
