"""The runs of `benchmarks.methods`: each variant's settings, and its training and scoring. It needs no project.

python -m benchmarks.method_runs WORK_DIRECTORY [--process-count 14]

On a GPU node, this takes the place of the training step of `benchmarks.methods`. It reads WORK_DIRECTORY/datasets, and
writes one small file for each run to WORK_DIRECTORY/scores. A rerun trains only the runs that have none. Besides the
trainer's libraries, it needs onnxruntime, platformdirs and Typer.
"""

import json
import multiprocessing
import re
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from curation.arrays import split_batches
from curation.datasets.format import FrozenDataset
from curation.faces.embedding import embedders
from curation.runtime import cpu
from trainer import presets
from trainer.data.crops import crop_sample
from trainer.evaluation import relation
from trainer.evaluation.mirroring import MirroredEmbedder
from trainer.evaluation.protocols.all_pairs import measure_all_pairs
from trainer.evaluation.templates import compute_pair_cosines

SEED_COUNT = 5
WRONG_TAG_PERCENTS = (20, 40)
TEST_FARS = {"lfw": 1e-3, "mfr2": 1e-2}
"""The FAR at which TAR is measured, by the name of the test's dataset."""
START_MODEL_FILE = "start.onnx"
_SMALL = {"backbone": "small"}
_WITHOUT_UNLABELED_TERMS = {"virface.use": "uir", "virface.weight": 0}


@dataclass(frozen=True)
class Variant:
    name: str
    method: str | None
    """None for the starting model, which is only scored."""
    against: str | None = None
    settings: dict = field(default_factory=dict)
    """Changes to `quick`. Without `backbone`, the run starts from START_MODEL_FILE."""
    dataset: str = "curated"

    def get_score_path(self, work_directory, seed):
        return work_directory / "scores" / f"{re.sub(r'[^A-Za-z0-9]+', '-', self.name)}-{seed}.json"


def list_webly_variants(percent):
    name = f"webly, {percent}% wrong"
    dataset = f"wrong{percent}"
    ablations = {
        "no SCE": {"webly.reverse_web": 0},
        "no curriculum": {"webly.curriculum": False},
        "no fusion": {"webly.fusion": "none"},
    }
    return [
        Variant(name, "webly", "webly, no web data", _SMALL, dataset),
        *(Variant(f"{name}, {title}", "webly", name, _SMALL | change, dataset) for title, change in ablations.items()),
    ]


VARIANTS = [
    Variant("supervised", "virface", None, _SMALL | {"virface.use": "supervised"}),
    Variant("control", "virface", "supervised", _SMALL | _WITHOUT_UNLABELED_TERMS),
    Variant("VirClass", "virface", "control", _SMALL | {"virface.use": "virclass"}),
    Variant("VirFace", "virface", "control", _SMALL),
    # Its one stage has about as many steps as the two stages of the others.
    Variant("webly, no web data", "webly", None, _SMALL | {"webly.web": False, "epochs": 115}, "wrong20"),
    *(variant for percent in WRONG_TAG_PERCENTS for variant in list_webly_variants(percent)),
    Variant("start", None),
    Variant("arcface quick", "arcface", "start"),
    Variant("virface quick, control", "virface", "arcface quick", _WITHOUT_UNLABELED_TERMS),
    Variant("virface quick", "virface", "virface quick, control"),
    Variant("webly quick", "webly", "arcface quick"),
]


def measure_model(embedder, score_pairs, test_directory, far):
    """Return whether each same-person pair of the dataset at `test_directory` is accepted at `far`, and its person."""
    dataset = FrozenDataset(test_directory)
    rows = np.arange(len(dataset))
    vectors = np.concatenate(
        [
            embedder(np.stack([crop_sample(dataset, row, embedder.alignment) for row in batch.tolist()]))
            for batch in split_batches(rows, 128)
        ]
    )
    outcomes = measure_all_pairs(
        vectors, np.stack([rows, rows]), dataset.read_column("label"), score_pairs, [far]
    ).outcomes
    return {"accepted": outcomes.values.astype(int).tolist(), "people": outcomes.participants.first.tolist()}


def run_variant(variant, seed, work_directory, overrides):
    """Train and score `variant`, write its score file, and return a line for the log."""
    from trainer.train import train_model

    start_time = time.perf_counter()
    start_path = str((work_directory / START_MODEL_FILE).resolve())
    datasets_directory = work_directory / "datasets"
    with tempfile.TemporaryDirectory() as directory:
        if variant.method is None:
            scorers = {"cosine": (MirroredEmbedder(embedders.load_embedder(start_path)), compute_pair_cosines)}
        else:
            start = {} if "backbone" in variant.settings else {"init": start_path}
            settings = presets.merge_overrides(start, variant.settings, {"seed": seed}, overrides)
            run = train_model(
                variant.method, datasets_directory / variant.dataset, Path(directory, "run"), "quick", settings
            )
            model = str(run.model)
            scorers = {"cosine": (embedders.load_embedder(model), compute_pair_cosines)}
            if variant.method == "webly":
                scorers["relation"] = (relation.FeatureEmbedder(model), relation.load_relation_scorer(model))
        scores = {
            f"{test}, {scorer_name}": measure_model(*scorer, datasets_directory / test, far)
            for test, far in TEST_FARS.items()
            for scorer_name, scorer in scorers.items()
        }
    variant.get_score_path(work_directory, seed).write_text(json.dumps(scores))
    rates = "; ".join(f"{name} {np.mean(score['accepted']):.1%}" for name, score in scores.items())
    return f"{variant.name}, seed {seed}, {time.perf_counter() - start_time:.0f} s: {rates}"


def run_missing_variants(
    work_directory: Path,
    process_count: int = 1,
    seed_count: int = SEED_COUNT,
    only: Annotated[str, typer.Option(help="A regular expression for the variants' names.")] = "",
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
):
    overrides = presets.parse_overrides(None, ["machine.threads=1", "machine.workers=0", *(assignments or [])])
    (work_directory / "scores").mkdir(exist_ok=True)
    missing_runs = [
        (variant, seed)
        for seed in range(seed_count)
        for variant in VARIANTS
        if re.search(only, variant.name) and not variant.get_score_path(work_directory, seed).exists()
    ]
    cpu.limit_array_threads()
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(run_variant, *run, work_directory, overrides) for run in missing_runs]
        for future in as_completed(futures):
            error = future.exception()
            print("".join(traceback.format_exception(error)) if error else future.result(), flush=True)
    if any(future.exception() for future in futures):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(run_missing_variants)
