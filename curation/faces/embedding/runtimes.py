"""The ways to run an ONNX embedder on the CPU."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from curation.arrays import Floats, Pixels, split_batches
from curation.faces import onnx_sessions
from curation.faces.embedding.model_metadata import CANONICAL_NORMALIZATION

type CropRunner = Callable[[Pixels], Floats]
"""Maps (n, size, size, 3) aligned crops to a model's (n, dimension) output, which is not normalized."""

_QUANTIZED_BATCH_SIZE = 4
"""The activations of a larger batch do not fit in the CPU's cache. In float32, those of one face fill it."""


class Runtime(StrEnum):
    ONNXRUNTIME = "onnxruntime in float32"
    OPENCV = "OpenCV in float32"
    QUANTIZED = "onnxruntime in 8 bits"


def create_crop_runner(
    runtime: Runtime, model: Path | bytes, batch_size: int | None = None, thread_count: int = 1
) -> CropRunner:
    """Load `model`, which is in canonical form with the fixed `batch_size`, or for `Runtime.QUANTIZED` in 8 bits."""
    if runtime is Runtime.QUANTIZED:
        run_quantized = onnx_sessions.create_runner(model, thread_count)
        return lambda crops: np.concatenate(list(map(run_quantized, split_batches(crops, _QUANTIZED_BATCH_SIZE))))
    run_float = (
        _load_in_opencv(model) if runtime is Runtime.OPENCV else onnx_sessions.create_runner(model, thread_count)
    )
    return partial(
        onnx_sessions.run_fixed_batches,
        lambda crops: run_float(CANONICAL_NORMALIZATION.normalize_crops(crops)),
        batch_size=batch_size or 1,
    )


def _load_in_opencv(model: Path | bytes) -> Callable[[Floats], Floats]:
    data = model.read_bytes() if isinstance(model, Path) else model
    network = cv2.dnn.readNetFromONNX(np.frombuffer(data, np.uint8))

    def run_network(images: Floats) -> Floats:
        network.setInput(images)
        return np.array(network.forward(), np.float32)

    return run_network
