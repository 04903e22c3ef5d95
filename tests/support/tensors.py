"""Inputs and slow reference implementations for the tests of losses and networks."""

import math

import torch
from torch.nn.functional import normalize

from trainer.settings import MarginSettings

MARGINS = [MarginSettings(kind, scale=8) for kind in ("arcface", "cosface", "sphereface")]
TARGETS = torch.tensor([0, 4, 2, 2, 1, 3])
"""The classes of 6 faces, out of 5."""


def make_unit_vectors(*shape):
    """Return (*shape, 3) random unit vectors, seeded by the sum of `shape`."""
    generator = torch.Generator().manual_seed(sum(shape))
    return normalize(torch.randn(*shape, 3, generator=generator).double(), dim=-1)


def compute_exponential_term(center, embedding, margin, is_target=False):
    """Return the VirFace paper's "cosine exponential term", with the margin if `is_target`."""
    angle = math.acos(max(-1, min(1, float(center @ embedding))))
    if not is_target:
        cosine = math.cos(angle)
    elif margin.kind == "cosface":
        cosine = math.cos(angle) - 0.35
    elif margin.kind == "arcface":
        cosine = math.cos(angle + 0.5) if angle + 0.5 <= math.pi else math.cos(angle) - 0.5 * math.sin(0.5)
    else:
        cosine = math.cos(1.35 * angle) if 1.35 * angle <= math.pi else -math.cos(1.35 * angle) - 2
    return math.exp(margin.scale * cosine)


def compute_reference_loss(embedding, centers, target, margin):
    """Return the margin softmax loss of one `embedding` whose class is `centers[target]`."""
    terms = [
        compute_exponential_term(center, embedding, margin, is_target=index == target)
        for index, center in enumerate(centers)
    ]
    return -math.log(terms[target] / sum(terms))


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def flatten_state(module):
    return torch.cat([tensor.flatten() for tensor in module.state_dict().values()])
