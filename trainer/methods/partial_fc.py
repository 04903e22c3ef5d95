"""The class centers of a margin softmax, optionally sampled in each step (An et al., "Partial FC")."""

import numpy as np
import torch
from torch import Tensor, nn

from curation.arrays import Ints

OPTIMIZER_STATE_KEYS = {"sgd": ("momentum_buffer",), "adamw": ("exp_avg", "exp_avg_sq")}


class PartialFC(nn.Module):
    """Holds `capacity` class centers, of which `sampled_count` are in the parameter `active` at a time.

    If that is fewer than `capacity`, each step copies its rows and their optimizer state from and to `table`. The cost
    of the softmax, the gradient, its all-reduce and the update then depends on `sampled_count` alone.
    """

    table: Tensor

    def __init__(self, capacity: int, embedding_dim: int, sampled_count: int, optimizer: str) -> None:
        super().__init__()
        self.class_count = capacity
        """The number of rows in use. The remaining rows are reserved for pseudo-labels."""
        self.is_sampled = sampled_count < capacity
        self._state_keys = OPTIMIZER_STATE_KEYS[optimizer] if self.is_sampled else ()
        self._rows = torch.empty(0, dtype=torch.long)
        initial_centers = nn.init.xavier_uniform_(torch.empty(capacity, embedding_dim))
        self.active = nn.Parameter(initial_centers[:sampled_count].clone())
        if self.is_sampled:
            self.register_buffer("table", initial_centers)
        for name in self._state_keys:
            self.register_buffer(name, torch.zeros_like(initial_centers))

    @property
    def all_centers(self) -> Tensor:
        """A writable (capacity, embedding_dim) view of all centers, unnormalized."""
        return self.table if self.is_sampled else self.active.data

    def forward(self) -> Tensor:
        """Return the normalized centers of this step's classes."""
        return nn.functional.normalize(self.active[: self.class_count])

    def sample_classes(self, positive_classes: Ints, rng: np.random.Generator) -> Ints:
        """Return a step's classes in ascending order: all `positive_classes`, and random negatives to fill `active`."""
        sampled_count = min(len(self.active), self.class_count)
        positive_classes = np.unique(positive_classes)
        random_classes = rng.choice(self.class_count, sampled_count, replace=False)
        negative_classes = random_classes[~np.isin(random_classes, positive_classes)]
        return np.sort(np.concatenate([positive_classes, negative_classes])[:sampled_count])

    @torch.no_grad()
    def load_rows(self, rows: Tensor, optimizer: torch.optim.Optimizer) -> None:
        """Copy `rows` of the table into `active`, and their state into `optimizer`. Call it before the forward pass."""
        self._rows = rows
        for table, active in self._get_tensor_pairs(optimizer):
            torch.index_select(table, 0, rows, out=active)

    @torch.no_grad()
    def store_rows(self, optimizer: torch.optim.Optimizer) -> None:
        """Copy the loaded rows and their optimizer state back to the table. Call it after `optimizer.step()`."""
        for table, active in self._get_tensor_pairs(optimizer):
            table.index_copy_(0, self._rows, active)

    def _get_tensor_pairs(self, optimizer: torch.optim.Optimizer) -> list[tuple[Tensor, Tensor]]:
        """Return (full table, loaded rows) for the centers and for each optimizer state tensor that exists so far."""
        state = optimizer.state.get(self.active, {})
        pairs = [(self.get_buffer(name), state[name]) for name in self._state_keys if state.get(name) is not None]
        return [(table, active[: len(self._rows)]) for table, active in [(self.table, self.active.data), *pairs]]
