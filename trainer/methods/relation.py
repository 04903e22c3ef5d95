"""The webly paper's relation network (Eq. 3): a learned similarity of two faces' features."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_OUTPUT_GAIN = 20


class RelationNetwork(nn.Module):
    """An MLP with hidden `widths` over the concatenated features of a support face and a query face.

    The first layer is split into `support` and `query`, so it runs once per face instead of once per pair. Each layer
    divides its input by the square root of its width, so that one learning rate suits widths from 8 to 8,192.
    """

    def __init__(self, feature_dim: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(feature_dim, eps=1e-3)
        self.support = nn.Linear(feature_dim, widths[0])
        self.query = nn.Linear(feature_dim, widths[0], bias=False)
        head_layers = [nn.Linear(in_features, out_features) for in_features, out_features in pairwise((*widths, 1))]
        self.later = nn.ModuleList(head_layers)
        # With a standard initialization, the network needs thousands of episodes to learn to subtract its inputs.
        # This one makes it a decreasing function of their distance from the start.
        with torch.no_grad():
            self.query.weight.copy_(-self.support.weight.normal_())
            for layer in (self.support, *head_layers):
                layer.bias.zero_()
            for layer in head_layers:
                layer.weight.normal_(1, 0.5).div_(math.sqrt(layer.in_features))
            head_layers[-1].weight.mul_(-_OUTPUT_GAIN)
            head_layers[-1].bias.fill_(_OUTPUT_GAIN / 2)

    def forward(self, features: Tensor, shots: int) -> Tensor:
        """Map an episode's (ways, shots + queries, feature_dim) `features` to (ways * queries, ways) logits."""
        normalized_features = self._normalize_features(features.flatten(0, 1)).view(features.shape)
        supports = normalized_features[:, :shots].mean(1)
        queries = normalized_features[:, shots:].flatten(0, 1)
        return self._apply_head(self.query(queries)[:, None] + self.support(supports))

    def compute_logits(self, first: Tensor, second: Tensor) -> Tensor:
        """Return (n,) logits for n pairs of features, averaged over both orders. The relation score is the sigmoid."""
        first = self._normalize_features(first)
        second = self._normalize_features(second)
        forward_logits = self._apply_head(self.support(first) + self.query(second))
        reverse_logits = self._apply_head(self.support(second) + self.query(first))
        return (forward_logits + reverse_logits) / 2

    def shift_bias(self, threshold_logit: float) -> None:
        """Shift the output so that `threshold_logit` becomes a score of 0.5. The softmax loss ignores this offset."""
        self.get_parameter(f"later.{len(self.later) - 1}.bias").data -= threshold_logit

    def _normalize_features(self, features: Tensor) -> Tensor:
        scale = math.sqrt(self.query.in_features)
        standardized_features: Tensor = self.standardise(functional.normalize(features.float()) * scale)
        return standardized_features / scale

    def _apply_head(self, hidden: Tensor) -> Tensor:
        for layer in self.later:
            hidden = layer(hidden.relu() / math.sqrt(int(hidden.shape[-1])))
        return hidden[..., 0]
