"""Selects the fastest runtime for an ONNX embedder among those that agree with its float32 form."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import cv2
import numpy as np
import onnx

from curation.arrays import Pixels
from curation.faces.align import Alignment
from curation.faces.embedding import calibration, graph_quantization, self_test
from curation.faces.embedding.runtimes import CropRunner, Runtime, create_crop_runner
from curation.faces.embedding.sample_faces import render_sample_crops

_CHECKED_FACE_COUNT = 18
"""The first sample faces check a runtime, and the others, who are other people, calibrate the 8-bit graph."""
_QUANTIZED_TIME_WEIGHT = 0.7
"""Favors 8 bits, so that noise in the timings does not make a cluster's workers select different precisions."""
_MAX_FLOAT_ERROR = 1e-4
"""Relative to the output's norm."""
_OPENCV_TIME_WEIGHT = 1.3
"""onnxruntime is the reference, so OpenCV must be clearly faster to replace it."""


class RuntimeSelection(NamedTuple):
    runtime: Runtime
    model: bytes
    """What `runtime` loads."""


def select_runtime(canonical_model: bytes, alignment: Alignment) -> RuntimeSelection:
    """Quantize `canonical_model`, whose batch size is dynamic, and check and time each runtime on the sample faces."""
    crops = render_sample_crops(alignment)
    checked_crops = crops[:_CHECKED_FACE_COUNT]
    run_reference = create_crop_runner(Runtime.ONNXRUNTIME, canonical_model)
    expected_outputs = run_reference(checked_crops)
    seconds_by_selection = {RuntimeSelection(Runtime.ONNXRUNTIME, canonical_model): _time_runner(run_reference, crops)}
    for runtime in (Runtime.OPENCV, Runtime.QUANTIZED):
        with suppress(Exception), _silence_opencv():  # a runtime that cannot run this graph is not a candidate
            is_quantized = runtime is Runtime.QUANTIZED
            model = _quantize_model(canonical_model, crops[_CHECKED_FACE_COUNT:]) if is_quantized else canonical_model
            run_candidate = create_crop_runner(runtime, model)
            if self_test.compare_outputs(run_candidate(checked_crops), expected_outputs).is_acceptable:
                weight = _QUANTIZED_TIME_WEIGHT if is_quantized else 1
                seconds_by_selection[RuntimeSelection(runtime, model)] = weight * _time_runner(run_candidate, crops)
    return min(seconds_by_selection, key=seconds_by_selection.__getitem__)


def select_float_runtime(model: bytes, alignment: Alignment) -> Runtime:
    """Return the faster runtime that gives the float32 outputs of `model`, whose batch size is dynamic."""
    crops = np.random.default_rng(0).integers(256, size=(3, alignment.size, alignment.size, 3), dtype=np.uint8)
    run_reference = create_crop_runner(Runtime.ONNXRUNTIME, model)
    expected_output = run_reference(crops[:1])
    with suppress(Exception), _silence_opencv():  # OpenCV cannot run every graph
        run_candidate = create_crop_runner(Runtime.OPENCV, model)
        output = run_candidate(crops[:1])
        max_error = _MAX_FLOAT_ERROR * np.linalg.norm(expected_output)
        is_equal = output.shape == expected_output.shape and np.linalg.norm(output - expected_output) <= max_error
        if is_equal and _OPENCV_TIME_WEIGHT * _time_runner(run_candidate, crops) < _time_runner(run_reference, crops):
            return Runtime.OPENCV
    return Runtime.ONNXRUNTIME


def _quantize_model(canonical_model: bytes, crops: Pixels) -> bytes:
    model = onnx.load_model_from_string(canonical_model)
    statistics = calibration.measure_activations(model, crops)
    return bytes(graph_quantization.quantize_model(model, statistics).SerializeToString())


def _time_runner(run_model: CropRunner, crops: Pixels) -> float:
    """Return the least CPU time for one face, in seconds. Unlike wall time, it does not count other processes."""
    durations = []
    for crop in crops[:3]:
        start_time = time.process_time()
        run_model(crop[None])
        durations.append(time.process_time() - start_time)
    return min(durations)


@contextmanager
def _silence_opencv() -> Iterator[None]:
    previous_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(previous_level)
