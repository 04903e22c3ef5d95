"""95% intervals that resample people, since the pairs and queries of one person are not independent."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Bools, Ints
from curation.intervals import compute_wilson_interval

_RESAMPLE_COUNT = 1000
_MAX_BLOCK_SIZE = 1 << 22
"""Weights in memory at a time."""


@dataclass(frozen=True)
class Participants:
    """The ids of the two people in each comparison. They are equal for a same-person pair and for a query."""

    first: Ints
    second: Ints

    @classmethod
    def from_people(cls, people: Ints) -> "Participants":
        return cls(people, people)

    def __getitem__(self, selection: Bools | Ints) -> "Participants":
        return Participants(self.first[selection], self.second[selection])

    @property
    def person_count(self) -> int:
        return len(np.union1d(self.first, self.second))


@dataclass(frozen=True)
class Outcomes:
    """The success of each comparison, from 0 to 1, in an order that is the same for every model."""

    values: NDArray[Any]
    participants: Participants


def estimate_interval(
    values: NDArray[Any], participants: Participants | None, allow_for_unseen: bool = True
) -> tuple[float, float]:
    """The interval of the mean of `values`, which are from 0 to 1. It is never narrower than Wilson's.

    A bootstrap cannot show a kind of person that the sample lacks, and has no width at 100%. With `allow_for_unseen`,
    one more person joins each resample, always wrong for the lower limit and always right for the upper one. For one
    comparison a person, that gives the Clopper-Pearson interval. Without `participants`, `values` are independent.
    """
    low, high = compute_wilson_interval(round(float(values.sum())), len(values))
    if participants is None:
        return low, high
    rng = np.random.default_rng(0)
    sums, counts = _resample_totals(values, participants, rng)
    appearance_count = len(values) + (participants.first != participants.second).sum()
    unseen_count = appearance_count / participants.person_count if allow_for_unseen else 0
    unseen = unseen_count * rng.standard_exponential(_RESAMPLE_COUNT)
    return (
        min(low, float(np.quantile(sums / (counts + unseen), 0.025))),
        max(high, float(np.quantile((sums + unseen) / (counts + unseen), 0.975))),
    )


def estimate_margin(differences: NDArray[Any], participants: Participants) -> float:
    """Half the interval of the mean of paired `differences`, by Student's t with the bootstrap's standard error."""
    from scipy.special import stdtrit

    person_count = participants.person_count
    if person_count < 2:
        return 1.0
    sums, counts = _resample_totals(differences, participants, np.random.default_rng(0))
    small_sample_correction = np.sqrt((person_count + 1) / (person_count - 1))
    return float(stdtrit(person_count - 1, 0.975) * np.std(sums / counts) * small_sample_correction)


def _resample_totals(values: NDArray[Any], participants: Participants, rng: np.random.Generator) -> NDArray[Any]:
    """(2, resamples): the weighted sum and count of `values` under a Bayesian bootstrap of the people.

    A comparison has the weight of its person, or the product of the weights of its two people.
    """
    ids, indices = np.unique(np.concatenate([participants.first, participants.second]), return_inverse=True)
    lower, upper = np.sort(indices.reshape(2, -1), axis=0)
    cells, cell_indices = np.unique(lower * len(ids) + upper, return_inverse=True)
    totals = np.stack([np.bincount(cell_indices, values), np.bincount(cell_indices)]).astype(np.float32)
    first, second = np.divmod(cells, len(ids))
    second[first == second] = -1  # the row of ones
    block_size = max(1, _MAX_BLOCK_SIZE // len(cells))
    blocks = []
    for start in range(0, _RESAMPLE_COUNT, block_size):
        weights = rng.standard_exponential((len(ids) + 1, min(block_size, _RESAMPLE_COUNT - start)), np.float32)
        weights[-1] = 1
        blocks.append(totals @ (weights[first] * weights[second]))
    return np.hstack(blocks).astype(np.float64)
