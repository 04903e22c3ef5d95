"""The loader's processor time for a masked 112-pixel sample, in each of three epochs, including its workers' time.

python -m benchmarks.loader ../shared/faces/lfw WORK_DIRECTORY [--workers 4] [--set machine.cache_mb=64]

Every face is masked, and augmented as in the `paper` presets.
"""

import multiprocessing
import os
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from benchmarks.train_accuracy import ensure_frozen_project
from curation.datasets.format import FrozenDataset, Subset
from curation.faces.align import ARCFACE
from trainer import distributed, presets
from trainer.data.loader import BatchLoader
from trainer.data.sampling import BatchIndices
from trainer.data.training_set import TrainingSet

BATCH_SIZE = 64
EPOCH_COUNT = 3


def read_cpu_seconds():
    """Return the processor time of this process and of its running children."""
    tick_count = 0
    for child in multiprocessing.active_children():
        tick_count += sum(map(int, Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
    return time.process_time() + tick_count / os.sysconf("SC_CLK_TCK")


def print_epoch_costs(dataset_directory, assignments):
    defaults = ["data.masks=1", "machine.device=cpu", "machine.threads=1"]
    settings = presets.resolve_preset("arcface", "paper", presets.parse_overrides(None, defaults + assignments))
    dataset = FrozenDataset(dataset_directory)
    training_set = TrainingSet(dataset, tuple(Subset), settings.data, settings.seed)
    faces = np.flatnonzero(training_set.mask_probabilities > 0)
    print(f"{len(faces):,} faces, {settings.machine.workers} workers, a cache of {settings.machine.cache_mb} MB")
    with (
        distributed.init_distributed(settings.machine) as context,
        closing(BatchLoader(dataset, training_set, ARCFACE, settings, context)) as loader,
    ):
        for epoch in range(EPOCH_COUNT):
            batches = np.array_split(np.random.default_rng(epoch).permutation(faces), -(-len(faces) // BATCH_SIZE))
            index_batches = [BatchIndices(batch, np.full(len(batch), epoch)) for batch in batches]
            start_seconds = read_cpu_seconds()
            for _, crops in loader.iter_training_batches(index_batches, 0, epoch * len(batches), 0):
                assert crops.dtype == torch.uint8
            print(f"epoch {epoch + 1}: {1000 * (read_cpu_seconds() - start_seconds) / len(faces):.3f} ms a sample")


def main(
    lfw: Path,
    work: Path,
    workers: int = 4,
    assignments: Annotated[list[str], typer.Option("--set")] = [],  # noqa: B006
):
    print_epoch_costs(ensure_frozen_project(lfw, work) / "datasets/lfw", [f"machine.workers={workers}", *assignments])


if __name__ == "__main__":
    typer.run(main)
