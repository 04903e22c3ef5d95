"""`facemill evaluate dlib` beside dlib's own pipeline, on the same pairs, folds and rule for a missing face.

python -m benchmarks.lfw_pairs ../shared/faces/lfw/pairsDevTest.txt ../shared/faces/lfw/test

dlib's pipeline is HOG with one upsample, 5 landmarks, the descriptor and Euclidean distance. It takes the face nearest
the middle.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks.dlib_baseline import load_dlib_models
from curation.runtime import worker_process
from curation.runtime.process_pool import map_in_processes
from trainer.evaluation import accuracy
from trainer.evaluation.protocols.lfw_pairs_file import read_lfw_pairs


def _compute_descriptor(path):
    """Return dlib's 128-dimensional descriptor of the most central face, or NaNs if it detects none."""
    detector, predictor, network = load_dlib_models()
    pixels = np.asarray(Image.open(path).convert("RGB"))
    image_center = complex(pixels.shape[1], pixels.shape[0]) / 2
    boxes = detector(pixels, 1)
    if not boxes:
        return np.full(128, np.nan)
    box = min(boxes, key=lambda box: abs(complex(box.center().x, box.center().y) - image_center))
    return np.array(network.compute_face_descriptor(pixels, predictor(pixels, box)))


def main(file: Path, images: Path, workers: int = worker_process.count_cpus()):
    command = [sys.executable, "-m", "app", "evaluate", "dlib", "--pairs", file, "--images", images, "--json"]
    facemill_result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(
        f"Facemill: {facemill_result['accuracy']:.2%} of {facemill_result['pairs']} pairs, "
        f"{facemill_result['undetected']} without a face"
    )
    pairs = read_lfw_pairs(file, images)
    descriptors = np.stack(list(map_in_processes(_compute_descriptor, pairs.photos, workers)))
    scores = -np.linalg.norm(descriptors[pairs.first_indices] - descriptors[pairs.second_indices], axis=1)
    is_correct = accuracy.compute_correctness(scores, pairs.is_same, pairs.folds)
    has_face = ~np.isnan(scores)
    print(
        f"dlib: {is_correct.mean():.2%}, {(~has_face).sum()} without a face; "
        f"{is_correct[has_face].mean():.2%} of the others"
    )


if __name__ == "__main__":
    typer.run(main)
