"""A self-contained HTML report that compares models. It contains no photos or names of people."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from curation.errors import FacemillError
from curation.files import atomic
from trainer.evaluation import plots
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.result import BenchmarkResult, Metric, get_group_rate
from trainer.evaluation.suite import EvaluationResult

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("trainer.evaluation", "html"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.policies["json.dumps_kwargs"] = {}  # the first measure is the headline, so keys keep their order


@dataclass(frozen=True)
class _Section:
    """One test, for all models."""

    test: BenchmarkConfig
    result: BenchmarkResult
    """The first model's, for what all share."""
    mirrored_models: list[str]
    warnings: list[str]
    rows: list[list[object]]
    curve_plots: list[plots.Plot | None]
    group_plots: list[plots.Plot | None]


def validate_report_path(file: Path) -> None:
    """Raise FacemillError unless `file` is an HTML path in a writable directory."""
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise FacemillError(f"--report takes a file that ends with .html, not {file}.")
    directory = next(directory for directory in file.absolute().parents if directory.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise FacemillError(f"The report cannot be written in {directory}. Choose a writable directory.")


def write_page(file: Path, template_name: str, figures: object, **context: object) -> None:
    """Render a template of `html/`. `figures` goes into the page as JSON, in the element with the id `figures`."""
    page = _ENVIRONMENT.get_template(template_name).render(figures=figures, **context)
    atomic.write_bytes_atomically(file, page.encode("utf-8", "replace"))


def write_evaluation_report(file: Path, evaluations: Sequence[EvaluationResult]) -> None:
    """Write the HTML report to `file`. `evaluations` must have a result for every model on every test."""
    by_test: dict[str, list[EvaluationResult]] = {}
    for evaluation in evaluations:
        by_test.setdefault(evaluation.test.name, []).append(evaluation)
    overview: list[list[object]] = [["Test", "Measure", *dict.fromkeys(evaluation.model for evaluation in evaluations)]]
    for name, test_evaluations in by_test.items():
        headlines = [evaluation.result.headline for evaluation in test_evaluations]
        overview.append([name, headlines[0][0], *(measure for _, measure in headlines)])
    warnings = [_list_warnings(test_evaluations) for test_evaluations in by_test.values()]
    common_warnings = [warning for warning in warnings[0] if all(warning in others for others in warnings)]
    write_page(
        file,
        "evaluation.html",
        [evaluation.as_json() | {"problems": len(evaluation.result.problems)} for evaluation in evaluations],
        overview=overview,
        common_warnings=common_warnings,
        sections=[_build_section(test_evaluations, common_warnings) for test_evaluations in by_test.values()],
    )


def _list_warnings(evaluations: Sequence[EvaluationResult]) -> list[str]:
    return [f"{evaluation.model}: {warning}" for evaluation in evaluations for warning in evaluation.result.warnings]


def _build_section(evaluations: Sequence[EvaluationResult], common_warnings: list[str]) -> _Section:
    results = {evaluation.model: evaluation.result for evaluation in evaluations}
    rocs = {model: result.roc for model, result in results.items()}
    cmcs = {model: result.cmc for model, result in results.items()}
    return _Section(
        test=evaluations[0].test,
        result=evaluations[0].result,
        mirrored_models=[model for model, result in results.items() if result.mirrored],
        warnings=[warning for warning in _list_warnings(evaluations) if warning not in common_warnings],
        rows=_build_rows(evaluations[0].test, results),
        curve_plots=[
            plots.plot_curves("ROC: same-person pairs accepted", "false accept rate", rocs),
            plots.plot_curves("CMC: found within a rank", "rank", cmcs),
        ],
        group_plots=_plot_group_errors(results),
    )


def _build_rows(test: BenchmarkConfig, results: dict[str, BenchmarkResult]) -> list[list[object]]:
    """The header, then a row for each measure, with a column for each model."""
    first = next(iter(results.values()))
    columns = [
        result.measures | {f"{row['error'].lower()}, {row['group']}": get_group_rate(row) for row in result.groups}
        for result in results.values()
    ]
    rows: list[list[object]] = [["", *results]]
    for name in dict.fromkeys(name for column in columns for name in column):
        rows.append([name, *(column.get(name, "") for column in columns)])
    if first.threshold is not None:
        rows.append(["best threshold", *(f"{result.threshold:.4f}" for result in results.values())])
    rows.append([f"{first.unit} wrong for want of a face", *(f"{result.undetected:,}" for result in results.values())])
    if test.mask != "none":
        rows.append(["photos that no mask fits", *(f"{result.left_bare:,}" for result in results.values())])
    return rows


def _plot_group_errors(results: dict[str, BenchmarkResult]) -> list[plots.Plot | None]:
    rates_by_error: dict[str, dict[str, Metric]] = {}
    for model, result in results.items():
        for row in result.groups:
            label = f"{row['group']}, {model}" if len(results) > 1 else row["group"]
            rates_by_error.setdefault(row["error"], {})[label] = get_group_rate(row)
    return [
        plots.plot_intervals(f"{error} at the best threshold", dict(sorted(rates.items())))
        for error, rates in rates_by_error.items()
    ]
