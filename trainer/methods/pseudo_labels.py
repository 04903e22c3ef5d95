"""Pseudo-labels for the clustering baseline."""

import numpy as np
import torch
from torch import Tensor

from curation.arrays import Ints
from curation.datasets.format import UNLABELED_LABEL

MAX_SIMILARITY_ELEMENTS = 2**25
"""The size limit for one chunk of a similarity matrix."""

_NEIGHBOR_COUNT = 5


def compute_pseudo_labels(embeddings: Tensor, min_cosine: float, min_cluster_size: int) -> Ints:
    """Cluster (n, d) unit `embeddings`, and return (n,) cluster indices numbered from 0.

    Clusters are the connected components of the 5-nearest-neighbor graph, without its edges below `min_cosine`.
    Members of a cluster smaller than `min_cluster_size` get UNLABELED_LABEL.
    """
    roots = _find_component_roots(_find_neighbors(embeddings, min_cosine))
    _, cluster_indices, sizes = np.unique(roots.cpu().numpy(), return_inverse=True, return_counts=True)
    is_retained = sizes >= min_cluster_size
    cluster_labels = np.where(is_retained, np.cumsum(is_retained) - 1, UNLABELED_LABEL)
    return cluster_labels[cluster_indices]


def _find_neighbors(embeddings: Tensor, min_cosine: float) -> Tensor:
    """Return (n, k) indices of each row's nearest neighbors, with its own index for those below `min_cosine`."""
    face_count = len(embeddings)
    indices = torch.arange(face_count, device=embeddings.device)
    neighbor_chunks = []
    for rows in torch.split(indices, max(1, MAX_SIMILARITY_ELEMENTS // face_count)):
        cosines, nearest_indices = (embeddings[rows] @ embeddings.T).topk(min(face_count, _NEIGHBOR_COUNT + 1))
        neighbor_chunks.append(torch.where(cosines >= min_cosine, nearest_indices, rows[:, None]))
    return torch.cat(neighbor_chunks)


def _find_component_roots(neighbors: Tensor) -> Tensor:
    """Return the smallest index in each node's connected component, by label propagation with pointer jumping."""
    roots = torch.arange(len(neighbors), device=neighbors.device)
    while True:
        # Edges are directed, so propagate along them and then against them.
        min_roots = torch.minimum(roots, roots[neighbors].amin(1))
        edge_roots = min_roots.repeat_interleave(neighbors.shape[1])
        min_roots = min_roots.scatter_reduce(0, neighbors.flatten(), edge_roots, "amin")
        if torch.equal(min_roots, roots):
            return roots
        roots = min_roots[min_roots]
