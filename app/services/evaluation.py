"""Evaluates models on benchmarks, inside or outside a project."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from app.services.models import resolve_model_path
from app.settings import load_settings
from curation.errors import FacemillError
from curation.faces.embedding.gpu_server import serve_embedders
from curation.layout import DATASETS_DIRECTORY, list_datasets
from trainer.evaluation import report, suite
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.result import ScorerName


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    model_names: Sequence[str]
    """Run names, paths of ONNX files, or built-in names such as "dlib"."""
    benchmark: BenchmarkConfig
    tests_path: Path | None = None
    """A TOML file of several benchmarks. With it, `benchmark` must have only default values."""
    mirror: bool = False
    scorer: ScorerName = "cosine"
    report_path: Path | None = None

    def __post_init__(self) -> None:
        if self.tests_path and self.benchmark != BenchmarkConfig():
            raise FacemillError(f"--tests takes the place of the options of one test. Put those in {self.tests_path}.")

    @property
    def has_multiple_results(self) -> bool:
        return self.tests_path is not None or len(set(self.model_names)) > 1


def evaluate_models(root: Path, request: EvaluationRequest) -> Iterator[suite.EvaluationResult]:
    """Yield the result of each model on each benchmark, and then write the HTML report if one is requested.

    A project in `root` supplies the detector, the runs, and the datasets that are checked for leakage.
    """
    if request.report_path:
        report.validate_report_path(request.report_path)
    model_paths = {name: resolve_model_path(root, name) for name in request.model_names}
    dataset_directories = list_datasets(root / DATASETS_DIRECTORY)
    detector = load_settings(root).curate.detector
    benchmarks = suite.read_tests_file(request.tests_path) if request.tests_path else [request.benchmark]
    evaluation_suite = suite.EvaluationSuite(
        benchmarks, detector, dataset_directories, cache_crops=request.has_multiple_results
    )
    results = []
    with serve_embedders():
        for result in evaluation_suite.measure_models(model_paths, request.mirror, request.scorer):
            results.append(result)
            yield result
    if request.report_path:
        report.write_evaluation_report(request.report_path, results)
