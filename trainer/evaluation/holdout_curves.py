"""A finished run's ROC and errors by group on its dataset's held-out people, cached in the run directory."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from curation.datasets.format import FrozenDataset
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from curation.files import atomic, run_records
from curation.runtime.worker_process import count_cpus
from trainer import lineage
from trainer.evaluation.holdout import HoldoutEvaluator
from trainer.evaluation.roc import RocCurve, compute_group_error_rates
from trainer.runs import Run

_NO_GROUP = "unknown"


def measure_curves(dataset: FrozenDataset, run: Run) -> dict[str, Any]:
    """`roc` for `bare` and `masked` pairs, and `groups`. Raises FacemillError if there is nothing to measure on."""
    if dataset.hash != run.dataset_hash:
        raise FacemillError(f"The dataset {run.dataset} has changed since this run was trained on it.")
    evaluator = HoldoutEvaluator(
        dataset, excluded_labels=lineage.collect_run_digests(run, dataset).find_trained_labels(dataset)
    )
    pairs = evaluator.score_pairs(*evaluator.embed_faces(embedders.load_embedder(str(run.model), count_cpus())))
    first_groups, second_groups = (
        np.array([group or _NO_GROUP for group in dataset.read_column("group")[rows]])
        for rows in (pairs.first_rows, pairs.second_rows)
    )
    groups = np.where(first_groups == second_groups, first_groups, "")
    return {
        "roc": {
            name: RocCurve.from_scores(
                pairs.scores[half & pairs.same], pairs.scores[half & ~pairs.same]
            ).compute_points()
            for name, half in (("bare", ~pairs.masked), ("masked", pairs.masked))
        },
        "groups": compute_group_error_rates(
            pairs.scores, pairs.same, groups, (run.result or {})["threshold"], pairs.participants
        ),
    }


def write_curves(dataset_directory: Path, run: Run) -> None:
    """Cache `measure_curves`, or its error message under the key `problem`."""
    try:
        curves = measure_curves(FrozenDataset(dataset_directory), run)
    except FacemillError as error:
        curves = {"problem": str(error)}
    atomic.write_bytes_atomically(run.folder / run_records.CURVES_FILE, json.dumps(curves).encode())


def read_curves(run: Run) -> dict[str, Any] | None:
    """What `write_curves` cached, or None before that."""
    try:
        return dict(json.loads((run.folder / run_records.CURVES_FILE).read_bytes()))
    except FileNotFoundError:
        return None
