"""Evaluates any number of models on the same benchmarks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from curation.config import loader
from curation.config.settings import DetectorName
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from curation.runtime.worker_process import count_cpus
from trainer.evaluation import protocols, relation, roc
from trainer.evaluation.embedding_provider import AlignedCropCache, EmbeddingProvider, MaskMode
from trainer.evaluation.leakage import LeakageChecker
from trainer.evaluation.mirroring import is_mirror_invariant
from trainer.evaluation.models import read_origin
from trainer.evaluation.protocols import lfw
from trainer.evaluation.protocols.base import Benchmark, BenchmarkConfig, PairwiseBenchmark
from trainer.evaluation.protocols.lfw_pairs_file import LfwPairs
from trainer.evaluation.result import BenchmarkResult, ScorerName
from trainer.runs import KEPT_START_CAVEAT

_PATH_KEYS = ("pairs", "images", "groups", "distractors", "distractor_images", "noise")


@dataclass(frozen=True)
class EvaluationResult:
    model: str
    test: BenchmarkConfig
    result: BenchmarkResult

    def as_json(self) -> dict[str, Any]:
        test_fields = {"test": self.test.name, "protocol": self.test.protocol, "mask": self.test.mask}
        return {"model": self.model} | test_fields | self.result.as_json()


class EvaluationSuite:
    def __init__(
        self,
        tests: Sequence[BenchmarkConfig],
        detector: DetectorName = "yunet",
        dataset_directories: Sequence[Path] = (),
        cache_crops: bool = True,
    ) -> None:
        """Reads every test's lists now. With `cache_crops`, aligned faces are kept for the next model.

        `dataset_directories` are the directories in which to look for what a model was trained on.
        """
        self._tests = [replace(test, protocol=protocols.resolve_protocol_name(test), name=test.title) for test in tests]
        self._detector = detector
        self.dataset_directories = dataset_directories
        self._crop_cache = AlignedCropCache() if cache_crops else None
        self._benchmarks = [protocols.read_benchmark(test) for test in self._tests]
        self._checkers = [LeakageChecker(benchmark, detector, self._crop_cache) for benchmark in self._benchmarks]

    def measure_models(
        self, models: Mapping[str, str], mirror: bool = False, scorer: ScorerName = "cosine"
    ) -> Iterator[EvaluationResult]:
        """As `evaluate_model`, for each name and model. If one model averages with mirror images, all are made to."""
        self.validate_scorer(scorer)
        if scorer == "relation":
            for model in models.values():
                relation.load_relation_scorer(model)  # fails before any model is evaluated
        if len(models) > 1 and not mirror:
            mirror = any(is_mirror_invariant(embedders.load_embedder(model)) for model in models.values())
        for name, model in models.items():
            yield from self.evaluate_model(name, model, mirror, scorer)

    def validate_scorer(self, scorer: ScorerName) -> None:
        """Raise FacemillError if one of the tests cannot use `scorer`."""
        for test, benchmark in zip(self._tests, self._benchmarks, strict=True):
            if scorer == "relation" and not isinstance(benchmark, PairwiseBenchmark):
                raise FacemillError(
                    f"The protocol {test.protocol} makes too many comparisons for the relation model. "
                    "Use the scorer cosine."
                )

    def evaluate_model(
        self, name: str, model: str, mirror: bool = False, scorer: ScorerName = "cosine"
    ) -> Iterator[EvaluationResult]:
        """Yield the result of `model` ("dlib" or an ONNX path) on each test, labeled `name`.

        With `mirror`, each embedding is averaged with that of the mirrored face. `scorer` must pass `validate_scorer`.
        """
        origin = read_origin(model)
        for test, benchmark, checker in zip(self._tests, self._benchmarks, self._checkers, strict=True):
            provider = EmbeddingProvider(model, self._detector, self._crop_cache, mirror, scorer == "relation")
            with threadpool_limits(count_cpus(), "blas"):  # scoring multiplies large matrices
                result = _apply_scorer(benchmark, model, scorer).compute_metrics(
                    provider, MaskMode(test.mask), test.far
                )
            warnings = [KEPT_START_CAVEAT] if origin.kept_start else []
            warnings += checker.find_warnings(origin, self.dataset_directories)
            warnings += [
                f"Too few different-person pairs gave a face to measure {metric_name}."
                for metric_name in map(roc.format_rate_label, test.far)
                if metric_name not in result.measures
            ]
            result = replace(result, warnings=warnings, kept_start=origin.kept_start, scorer=scorer)
            yield EvaluationResult(name, test, provider.attach_failures(result))
        embedders.load_embedder.cache_clear()  # or a long comparison would hold every model


def _apply_scorer(benchmark: Benchmark, model: str, scorer: ScorerName) -> Benchmark:
    if scorer == "cosine":
        return benchmark
    assert isinstance(benchmark, PairwiseBenchmark)
    return replace(benchmark, score_pairs=relation.load_relation_scorer(model, count_cpus()))


def evaluate_pairs(
    model: str, pairs: LfwPairs, mask_mode: MaskMode = MaskMode.NONE, detector: DetectorName = "yunet"
) -> BenchmarkResult:
    """Evaluate `model` on an already parsed LFW pair list, including the leakage check."""
    provider = EmbeddingProvider(model, detector)
    benchmark = lfw.build_lfw_benchmark(pairs)
    result = provider.attach_failures(benchmark.compute_metrics(provider, mask_mode))
    origin = read_origin(model)
    warnings = LeakageChecker(benchmark, detector, None).find_warnings(origin, ())
    return replace(result, warnings=warnings, kept_start=origin.kept_start)


def read_tests_file(file: Path) -> tuple[BenchmarkConfig, ...]:
    """The `[tests.NAME]` tables of a TOML file, which may be a comparison's."""
    if not (tests := parse_tests(loader.read_toml(file).get("tests", {}), file)):
        raise FacemillError(f"{file} names no tests. Give each a table, as in [tests.LFW].")
    return tests


def parse_tests(tables: Any, file: Path) -> tuple[BenchmarkConfig, ...]:
    """Paths are relative to `file`."""
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise FacemillError(f"Each test of {file} needs a table of its own, as in [tests.LFW].")
    tests = []
    for name, table in tables.items():
        paths: dict[str, Any] = {}
        for key in table.keys() & _PATH_KEYS:
            loader.require_setting(
                isinstance(table[key], str) and "\0" not in table[key], f"tests.{name}.{key}", "a path in quotes"
            )
            paths[key] = file.parent / os.path.expanduser(table[key])  # noqa: PTH111  (Path's raises for ~x)
        scalar_fields = {key: value for key, value in table.items() if key not in paths}
        tests.append(loader.apply_overrides(BenchmarkConfig(name, **paths), scalar_fields, f"tests.{name}."))
    return tuple(tests)
