"""Creates onnxruntime sessions, and caches the model files that are converted from published ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Floats, split_batches
from curation.errors import FacemillError
from curation.faces import model_registry
from curation.files import atomic

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_FATAL_SEVERITY = 4


def create_session(model: Path | bytes, thread_count: int = 1) -> InferenceSession:
    """Load an ONNX file or its bytes. `thread_count` defaults to 1, because work is parallelized across processes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = _FATAL_SEVERITY  # errors are raised, and need no second report on stderr
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def create_runner(model: Path | bytes, thread_count: int = 1) -> Callable[[NDArray[Any]], Floats]:
    """Return a function from the only input of `model` to its first output."""
    session = create_session(model, thread_count)
    input_name = session.get_inputs()[0].name
    output_names = [session.get_outputs()[0].name]
    return lambda values: session.run(output_names, {input_name: values})[0]


def run_fixed_batches(run_batch: Callable[[NDArray[Any]], Floats], values: NDArray[Any], batch_size: int) -> Floats:
    """Apply `run_batch` to `values` in batches of exactly `batch_size`, padding the last one."""
    batch_shape = (batch_size, *values.shape[1:])
    batches = (
        batch if len(batch) == batch_size else np.resize(batch, batch_shape)
        for batch in split_batches(values, batch_size)
    )
    return np.concatenate([run_batch(batch).reshape(batch_size, -1) for batch in batches])[: len(values)]


@contextmanager
def explain_model_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions of onnx and onnxruntime, which have no common base class, to FacemillError."""
    try:
        yield
    except (FacemillError, ImportError, OSError):
        raise
    except Exception as error:
        raise FacemillError(f"{path} is not a usable ONNX model. Copy or train it again. ({error})") from error


def ensure_converted_model(model: model_registry.PretrainedModel, name: str, convert: Callable[[Path], bytes]) -> Path:
    """Return the path of the cached result of `convert` on `model`'s file, creating it on first use.

    `name` is the cache key, so it must change whenever the output of `convert` does.
    """
    return ensure_cached_file(f"{model.sha256[:12]}-{name}", lambda: convert(model_registry.locate_model(model)))


def ensure_cached_file(filename: str, create: Callable[[], bytes]) -> Path:
    """Return the path of `filename` in the user's cache, and write the result of `create` there if it is missing."""
    path = model_registry.get_cache_directory() / filename
    if not path.is_file():
        from filelock import FileLock

        with FileLock(path.with_suffix(".lock")):  # the first process does the work for the others
            if not path.is_file():
                atomic.write_bytes_atomically(path, create())
    return path
