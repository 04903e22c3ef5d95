"""Time and peak memory of scoring at IJB-C's size, or against a million distractors, on synthetic embeddings.

python -m benchmarks.evaluate_scale ijb|megaface

No image is read. IJB's 15.7 million pairs are read from a list in the published form; the rest is given in memory.
"""

import resource
import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import typer
from pyarrow import csv

from curation.faces.embedding.embedders import normalize_vectors
from trainer.evaluation.embedding_provider import MaskMode
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import ijb
from trainer.evaluation.protocols.megaface import MegaFaceBenchmark

EMBEDDING_DIM = 512
BLOCK_SIZE = 512
rng = np.random.default_rng(0)


def create_synthetic_embedder(person_count, noise):
    """Return a function that yields embeddings in blocks. A filename is a person index, or `x` for a distractor."""
    centers = normalize_vectors(rng.standard_normal((person_count + 1, EMBEDDING_DIM), np.float32))
    centers[-1] = 0

    def embed_views(views):
        for start in range(0, len(views), BLOCK_SIZE):
            names = [view.path.name for view in views[start : start + BLOCK_SIZE]]
            person_indices = [-1 if name == "x" else int(name) for name in names]
            offsets = noise / EMBEDDING_DIM**0.5 * rng.standard_normal((len(names), EMBEDDING_DIM), np.float32)
            yield normalize_vectors(centers[person_indices] + offsets)

    return embed_views


def build_ijb_c():
    """Return a benchmark of IJB-C's size, its embedder, and the process time at which the measurement starts."""
    person_count = 3531
    probe_count = 19_593
    photo_count = 469_375
    genuine_count = 19_557
    impostor_count = 15_638_932
    probe_labels = rng.integers(person_count, size=probe_count)
    template_labels = np.concatenate([np.arange(person_count), probe_labels]).astype(np.int32)
    template_indices = np.arange(photo_count) % len(template_labels)
    views = [PhotoInput(Path(str(person))) for person in template_labels[template_indices]]
    templates, template_ids = ijb.pool_templates(
        views, template_indices, rng.integers(8, size=photo_count), np.ones(photo_count, np.float32)
    )
    second = np.concatenate([np.arange(genuine_count), rng.integers(probe_count, size=impostor_count)]).astype(np.int32)
    second += person_count
    is_same = np.arange(len(second)) < genuine_count
    first = (template_labels[second] + ~is_same * rng.integers(1, person_count, len(second), np.int32)) % person_count
    with tempfile.TemporaryDirectory() as temporary_directory:
        table = pa.table([first, second, is_same.view(np.int8)], list("abc"))
        file = Path(temporary_directory, "pairs.txt")
        csv.write_csv(table, file, csv.WriteOptions(include_header=False, delimiter=" "))
        del table, first, second, is_same
        start_time = time.process_time()
        pairs = ijb.read_template_pairs(file, template_ids)
    template_lists = [
        ijb.TemplateList(rows, template_labels[rows]) for rows in np.split(template_ids, [1772, person_count])
    ]
    return (
        ijb.IjbBenchmark(templates, *pairs, [template_lists[2], *template_lists[:2]]),
        create_synthetic_embedder(person_count, 8),
        start_time,
    )


def build_megaface():
    """Return a benchmark of MegaFace's size, its embedder, and the process time at which the measurement starts."""
    names = [str(number % 80) for number in range(3530)]
    distractor_paths = [f"megaface/{number // 1000}/{number}@N00/x" for number in range(1_000_000)]
    return (
        MegaFaceBenchmark([PhotoInput(Path(name)) for name in names], names, distractor_paths),
        create_synthetic_embedder(80, 1.8),
        time.process_time(),
    )


def main(protocol: Literal["ijb", "megaface"]):
    benchmark, embed_views, start_time = build_ijb_c() if protocol == "ijb" else build_megaface()
    print(benchmark.compute_metrics(embed_views, MaskMode.NONE))
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    cpu_seconds = time.process_time() - start_time
    print(f"{cpu_seconds:.0f} processor seconds, with making the embeddings; peak {peak_gigabytes:.2f} GB")


if __name__ == "__main__":
    typer.run(main)
