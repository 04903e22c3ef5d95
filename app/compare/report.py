"""A comparison's figures, as text, JSON and a page."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from app.compare.plan import ComparisonPlan
from app.compare.runner import VariantResult
from curation.arrays import Floats
from trainer.evaluation import plots, report
from trainer.evaluation.resampling import Outcomes, estimate_interval, estimate_margin
from trainer.evaluation.result import Metric

_HEADER = ("Variant", "Mean", "Gain in points", "Over", "Verdict")


@dataclass(frozen=True)
class ComparisonRow:
    variant: str
    seeds: list[float]
    score: Metric
    against: str | None
    gain: Metric | None
    """Paired by seed."""

    @property
    def verdict(self) -> str | None:
        if self.gain is None:
            return None
        low, high = self.gain.interval or (0, 0)
        return "better" if low > 0 else "worse" if high < 0 else "unclear"

    def format_cells(self) -> list[str]:
        gain = f"{100 * self.gain.value:+.2f}" if self.gain else ""
        if self.gain and self.gain.interval:
            gain += f" ({100 * self.gain.interval[0]:+.1f} to {100 * self.gain.interval[1]:+.1f})"
        return [self.variant, str(self.score), gain, self.against or "", self.verdict or ""]


class ComparisonReport:
    def __init__(self, plan: ComparisonPlan, variant_results: list[VariantResult]) -> None:
        self._plan = plan
        self._results_by_variant = {variant_result.variant.name: variant_result for variant_result in variant_results}
        self.rows = {
            test_name: [self._build_row(variant_result, test_name) for variant_result in variant_results]
            for test_name in variant_results[0].scores
        }
        self._warnings = list(
            dict.fromkeys(
                f"{result.variant.name}: {warning}" for result in variant_results for warning in result.warnings
            )
        )
        self._caption = (
            f"Seeds: {plan.seeds}. Faces seen in each run: {plan.budget:,}. Brackets are 95% intervals over the seeds "
            "and the test's people."
        )

    def _build_row(self, variant_result: VariantResult, test_name: str) -> ComparisonRow:
        name = variant_result.variant.name
        seed_scores = variant_result.scores[test_name]
        baseline_name = variant_result.variant.against
        seed_outcomes = variant_result.pair_outcomes.get(test_name, [])
        score = estimate_score(seed_scores, seed_outcomes)
        if baseline_name is None or baseline_name == name:
            return ComparisonRow(name, seed_scores, score, None, None)
        baseline = self._results_by_variant[baseline_name]
        gain = estimate_gain(
            seed_scores, baseline.scores[test_name], seed_outcomes, baseline.pair_outcomes.get(test_name, [])
        )
        return ComparisonRow(name, seed_scores, score, baseline_name, gain)

    def __str__(self) -> str:
        blocks = []
        for test_name, rows in self.rows.items():
            cells = [list(_HEADER), *(row.format_cells() for row in rows)]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            lines = [test_name]
            for row_cells in cells:
                padded_cells = (cell.ljust(width) for cell, width in zip(row_cells, widths, strict=True))
                lines.append("  " + "  ".join(padded_cells).rstrip())
            blocks.append("\n".join(lines))
        footer_lines = [self._caption, *(f"Warning: {warning}" for warning in self._warnings)]
        return "\n\n".join([*blocks, "\n".join(footer_lines)])

    def as_json(self) -> dict[str, Any]:
        return {
            "seeds": self._plan.seeds,
            "budget": self._plan.budget,
            "variants": {
                name: {"dataset": entry.dataset_name, "runs": entry.run_names}
                for name, entry in self._results_by_variant.items()
            },
            "tests": {
                test_name: [asdict(row) | {"verdict": row.verdict} for row in entry]
                for test_name, entry in self.rows.items()
            },
            "warnings": self._warnings,
        }

    def write_report(self, path: Path) -> None:
        report.write_page(
            path,
            "comparison.html",
            self.as_json(),
            caption=self._caption,
            warnings=self._warnings,
            tables={
                test_name: [_HEADER, *(row.format_cells() for row in rows)] for test_name, rows in self.rows.items()
            },
            plots={test_name: _plot_rows(rows) for test_name, rows in self.rows.items()},
        )


def _plot_rows(rows: list[ComparisonRow]) -> list[plots.Plot | None]:
    return [
        plots.plot_intervals("Mean", {row.variant: row.score for row in rows}),
        plots.plot_intervals("Gain", {row.variant: row.gain for row in rows if row.gain}),
    ]


def estimate_score(seed_scores: Sequence[float], seed_outcomes: Sequence[Outcomes]) -> Metric:
    """Return the mean of `seed_scores`. Its interval covers the seeds and, with `seed_outcomes`, the test's people."""
    score = Metric.from_samples(seed_scores)
    if not seed_outcomes:
        return score
    low, high = estimate_interval(_average_outcomes(seed_outcomes), seed_outcomes[0].participants)
    return score.widen_interval(score.value - low, high - score.value)


def estimate_gain(
    seed_scores: Sequence[float],
    baseline_scores: Sequence[float],
    seed_outcomes: Sequence[Outcomes],
    baseline_outcomes: Sequence[Outcomes],
) -> Metric:
    """Return the mean gain over a baseline, paired by seed and by comparison, with an interval as `estimate_score`."""
    gain = Metric.from_samples(np.subtract(seed_scores, baseline_scores).tolist(), lower_bound=-1)
    if not (seed_outcomes and baseline_outcomes):
        return gain
    differences = _average_outcomes(seed_outcomes) - _average_outcomes(baseline_outcomes)
    margin = estimate_margin(differences, seed_outcomes[0].participants)
    return gain.widen_interval(margin, margin, floor=-1)


def _average_outcomes(seed_outcomes: Sequence[Outcomes]) -> Floats:
    """Return the success of each pair or query, averaged over the seeds."""
    return np.asarray(np.mean([entry.values for entry in seed_outcomes], axis=0))
