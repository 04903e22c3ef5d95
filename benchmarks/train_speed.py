"""Samples a second and peak memory of each method, beside a plain PyTorch loop in the style of arcface_torch.

python -m benchmarks.train_speed ../shared/faces/lfw WORK_DIRECTORY [--preset quick] [--set backbone=iresnet18]

The plain loop has the same network, trained weights, batch, optimiser, threads and workers. It is eager, in fp32 on a
CPU and fp16 on a GPU, and reads aligned JPEG files through a DataLoader. It only mirrors them and takes the ArcFace
loss, whereas the method draws masks, augments, and takes its last phase's whole loss. Neither is timed while it
first aligns the faces. Each runs in its own process, in turn, and the median of the rounds is shown. "by CPU" is the
ratio of the training processes' processor time, without their workers', which other work disturbs less.
"""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.throughput import print_speed_table
from benchmarks.train_accuracy import ensure_frozen_project
from trainer.registry import METHODS


def main(
    lfw: Path,
    work: Path,
    method: list[str] = tuple(METHODS),
    preset: str = "quick",
    assignments: Annotated[list[str], typer.Option("--set")] = [],  # noqa: B006
    seconds: float = 4,
    rounds: int = 3,
):
    print_speed_table(ensure_frozen_project(lfw, work) / "datasets/lfw", method, preset, assignments, seconds, rounds)


if __name__ == "__main__":
    typer.run(main)
