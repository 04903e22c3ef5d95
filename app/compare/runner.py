"""Runs a comparison plan: trains every variant and seed, then evaluates all on the same tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from app.compare import datasets
from app.compare.plan import ComparisonPlan, Variant
from app.compare.training import train_variant
from app.settings import ProjectSettings
from curation.arrays import Floats
from curation.datasets.format import FrozenDataset
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from curation.project import Project
from curation.runtime.worker_process import count_cpus
from curation.text import plurals
from trainer import lineage, presets, runs
from trainer.evaluation import relation
from trainer.evaluation.holdout import HoldoutEvaluator
from trainer.evaluation.mirroring import MirroredEmbedder, is_mirror_invariant
from trainer.evaluation.resampling import Outcomes
from trainer.evaluation.suite import EvaluationSuite
from trainer.runs import Run


@dataclass
class VariantResult:
    variant: Variant
    dataset_name: str
    run_names: list[str] = field(default_factory=list)
    scores: dict[str, list[float]] = field(default_factory=dict)
    """Each test's headline figure, for each seed."""
    warnings: list[str] = field(default_factory=list)
    pair_outcomes: dict[str, list[Outcomes]] = field(default_factory=dict)
    """What `scores` are the means of."""

    def add_score(self, test_name: str, score: float, outcomes: Outcomes | None) -> None:
        self.scores.setdefault(test_name, []).append(score)
        if outcomes:
            self.pair_outcomes.setdefault(test_name, []).append(outcomes)


def run_comparison(project: Project, settings: ProjectSettings, plan: ComparisonPlan) -> list[VariantResult]:
    """Train and evaluate every variant of `plan`. Finished runs are reused, and an interrupted run resumes."""
    suite = EvaluationSuite(plan.tests, settings.curate.detector)
    for variant in plan.variants:
        suite.validate_scorer(variant.scorer)
    frozen_datasets = datasets.prepare_datasets(project, settings, plan.variants)
    suite.dataset_directories = project.list_dataset_directories()
    evaluate_run = (
        _create_benchmark_evaluator(suite)
        if plan.tests
        else _create_holdout_evaluator(project, plan.variants, frozen_datasets)
    )
    is_any_mirrored = any(presets.resolve_preset(v.method, v.preset, v.settings).mirror for v in plan.variants)
    variant_results = []
    for variant, dataset in zip(plan.variants, frozen_datasets, strict=True):
        variant_result = VariantResult(variant, dataset.directory.name)
        variant_results.append(variant_result)
        for seed in range(plan.seeds):
            run = train_variant(project, variant, dataset, seed, plan.budget)
            variant_result.run_names.append(run.name)
            if run.result and run.result["kept_start"]:
                variant_result.warnings.append(
                    f"Seed {seed} did worse than its starting weights, and is scored with those."
                )
            # A variant that sets `mirror` is there to measure that setting.
            evaluate_run(run, variant_result, is_any_mirrored and "mirror" not in variant.settings)
    return variant_results


def _create_benchmark_evaluator(suite: EvaluationSuite) -> Callable[[Run, VariantResult, bool], None]:
    def evaluate_run(run: Run, variant_result: VariantResult, mirror: bool) -> None:
        for evaluation in suite.evaluate_model(run.name, str(run.model), mirror, variant_result.variant.scorer):
            result = evaluation.result
            variant_result.add_score(evaluation.test.name, result.headline[1].value, result.outcomes)
            warnings = (warning for warning in result.warnings if warning != runs.KEPT_START_CAVEAT)
            variant_result.warnings += [f"{evaluation.test.name}: {warning}" for warning in warnings]

    return evaluate_run


def _create_holdout_evaluator(
    project: Project, variants: Sequence[Variant], frozen_datasets: list[FrozenDataset]
) -> Callable[[Run, VariantResult, bool], None]:
    """The first variant's held-out people serve for all, less those whom any variant's `init` trained on."""
    _check_holdout_is_unseen(variants, frozen_datasets)
    digests = lineage.TrainingDigests()
    for variant in variants:
        if init_path := runs.resolve_init_path(variant.settings, project.runs_directory).get("init"):
            digests |= lineage.collect_source_digests(Path(init_path), project.list_dataset_directories())
    excluded_labels = digests.find_trained_labels(frozen_datasets[0])
    evaluator = HoldoutEvaluator(frozen_datasets[0], excluded_labels=excluded_labels)

    def evaluate_run(run: Run, variant_result: VariantResult, mirror: bool) -> None:
        assert run.model
        embedder: embedders.Embedder = embedders.OnnxEmbedder(run.model, count_cpus())
        similarity: Callable[[Floats, Floats], Floats] = np.vecdot
        if variant_result.variant.scorer == "relation":
            embedder = relation.FeatureEmbedder(str(run.model), count_cpus())
            similarity = relation.load_relation_scorer(str(run.model), count_cpus()).score_features
        if mirror and not is_mirror_invariant(embedder):
            embedder = MirroredEmbedder(embedder)
        pairs = evaluator.score_pairs(*evaluator.embed_faces(embedder), similarity)
        is_correct = pairs.compute_correctness()
        for subset_name, subset_mask in pairs.select_halves().items():
            outcomes = Outcomes(is_correct[subset_mask], pairs.participants[subset_mask])
            variant_result.add_score(f"held out, {subset_name}", float(outcomes.values.mean()), outcomes)
        if excluded_labels:
            variant_result.warnings.append(
                f"The figures leave out {plurals.format_person_count(len(excluded_labels))} "
                "of the held-out split, whom the starting weights of a variant were trained on."
            )
        if (run.result or {}).get("unchecked_ancestors"):
            variant_result.warnings.append(runs.UNCHECKED_ANCESTORS_CAVEAT)

    return evaluate_run


def _check_holdout_is_unseen(variants: Sequence[Variant], frozen_datasets: list[FrozenDataset]) -> None:
    reference = frozen_datasets[0]
    datasets_by_key = {
        (dataset.hash, variant.method): dataset for variant, dataset in zip(variants, frozen_datasets, strict=True)
    }
    for (dataset_hash, method), dataset in datasets_by_key.items():
        if dataset_hash == reference.hash:
            continue
        if leaked_labels := lineage.TrainingDigests.from_dataset(dataset, method).find_trained_labels(reference):
            raise FacemillError(
                f"The dataset {dataset.directory.name} trains on {len(leaked_labels):,} of the people whom "
                f"{reference.directory.name} holds out, so they cannot judge it. "
                "Add a [tests.NAME] table with people who are in neither."
            )
