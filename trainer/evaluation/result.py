"""A model's metrics on one benchmark."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from curation.text import names
from trainer.evaluation.resampling import Outcomes, Participants, estimate_interval

type ScorerName = Literal["cosine", "relation"]


@dataclass(frozen=True)
class Metric:
    value: float
    interval: tuple[float, float] | None
    """The 95% confidence interval, if there is one."""

    @classmethod
    def from_outcomes(cls, values: NDArray[Any], participants: Participants | None) -> "Metric":
        """The mean of `values`, which are from 0 to 1. The interval resamples `participants`."""
        return cls(float(values.mean()), estimate_interval(values, participants)) if len(values) else cls(0, None)

    @classmethod
    def from_samples(cls, samples: Sequence[float], lower_bound: float = 0) -> "Metric":
        """Return the mean of `samples` with Student's t interval, clipped to [`lower_bound`, 1]."""
        from scipy.special import stdtrit

        mean = float(np.mean(samples))
        count = len(samples)
        if count < 2:
            return cls(mean, None)
        half_width = float(stdtrit(count - 1, 0.975) * np.std(samples, ddof=1) / np.sqrt(count))
        return cls(mean, (max(lower_bound, mean - half_width), min(1, mean + half_width)))

    def widen_interval(self, below: float, above: float, floor: float = 0) -> "Metric":
        """With the margins `below` and `above` of an independent source of error added in quadrature."""
        if self.interval is None:
            return self
        low = self.value - float(np.hypot(self.value - self.interval[0], below))
        high = self.value + float(np.hypot(self.interval[1] - self.value, above))
        return Metric(self.value, (max(floor, low), min(1, high)))

    def __str__(self) -> str:
        return f"{self.value:.2%}" + (f" ({self.interval[0]:.1%} to {self.interval[1]:.1%})" if self.interval else "")


class GroupErrorRate(TypedDict):
    """One group's rate of one kind of `error` among `pairs` pairs, with its 95% interval from `low` to `high`."""

    group: str
    error: str
    rate: float
    low: float
    high: float
    pairs: int


def get_group_rate(row: GroupErrorRate) -> Metric:
    """Return the rate and interval of `row` as a Metric."""
    return Metric(row["rate"], (row["low"], row["high"]))


@dataclass(frozen=True)
class BenchmarkResult:
    measures: dict[str, Metric]
    """The first is the benchmark's headline."""
    pairs: int
    unit: str = "pairs"
    """What `pairs` counts."""
    threshold: float | None = None
    undetected: int = 0
    """Pairs with a photo that gave no face. They count as wrong."""
    roc: list[tuple[float, float]] = field(default_factory=list)
    cmc: list[tuple[int, float]] = field(default_factory=list)
    groups: list[GroupErrorRate] = field(default_factory=list)
    left_bare: int = 0
    problems: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    mirrored: bool = False
    """Each face was averaged with its mirror image, by the model or by the evaluation."""
    kept_start: bool = False
    """The model is a run that kept its starting weights."""
    scorer: ScorerName = "cosine"
    outcomes: Outcomes | None = field(default=None, compare=False, repr=False)
    """Those of the headline, for paired comparisons. They are no part of the JSON."""

    @property
    def headline(self) -> tuple[str, Metric]:
        return next(iter(self.measures.items()))

    def as_json(self) -> dict[str, Any]:
        name, metric = self.headline
        fields = asdict(replace(self, outcomes=None))
        del fields["outcomes"]
        return {"headline": name, "accuracy": metric.value, "interval": metric.interval} | fields

    def __str__(self) -> str:
        (name, headline_metric), *other_metrics = self.measures.items()
        line = f"{name[0].upper()}{name[1:]}: {headline_metric.value:.2%} on {self.pairs:,} {self.unit}"
        line += (
            f" (95% interval {headline_metric.interval[0]:.1%} to {headline_metric.interval[1]:.1%})."
            if headline_metric.interval
            else "."
        )
        if self.threshold is not None:
            score_name = "cosine" if self.scorer == "cosine" else "relation score"
            line += f" Best threshold: a {score_name} of {self.threshold:.4f}."
        lines = [line]
        lines += [f"  {name}: {metric}" for name, metric in other_metrics]
        for row in self.groups:
            lines.append(f"  {row['error'].lower()}, {row['group']}: {get_group_rate(row)} of {row['pairs']:,} pairs")
        if self.scorer == "relation":
            lines.append("Pairs were scored by the relation model.")
        if self.mirrored:
            lines.append("Each face was averaged with its mirror image.")
        if self.undetected:
            lines.append(
                f"{self.unit.capitalize()} that count as wrong because a photo gave no face: {self.undetected:,}"
            )
        elif self.problems:
            lines.append(f"Photos left out because they gave no face: {len(self.problems):,}")
        lines += [f"  {photo}: {problem}" for photo, problem in list(self.problems.items())[:5]]
        if self.left_bare:
            lines.append(f"Photos scored bare because no mask fits them: {self.left_bare:,}")
        return "\n".join(map(names.escape_for_terminal, lines + [f"Warning: {warning}" for warning in self.warnings]))
