"""Runs an embedder in canonical form in PyTorch, on any device. It needs only the trainer's dependencies."""

import numpy as np
import torch
from onnx import ModelProto

from curation.arrays import Floats, Pixels, split_batches
from curation.errors import FacemillError
from curation.faces.align import Alignment
from curation.faces.embedding import self_test
from curation.faces.embedding.model_metadata import CANONICAL_NORMALIZATION
from curation.faces.embedding.runtimes import CropRunner
from curation.faces.embedding.sample_faces import render_sample_crops
from curation.faces.embedding.torch_graph import TorchGraph

_BATCH_SIZE = 64
_CHECKED_FACE_COUNT = 6
_MAX_RELATIVE_ERROR = 0.005
"""Far above the rounding of TF32, which PyTorch uses for convolutions on recent GPUs."""


class TorchCropRunner:
    """A `CropRunner` for `model` on `device`. Crops are transferred as bytes, and normalized there."""

    def __init__(self, model: ModelProto, device: str) -> None:
        self._device = torch.device(device)
        self._graph = TorchGraph(model).to(self._device).eval()

    @torch.inference_mode()
    def __call__(self, crops: Pixels) -> Floats:
        (center,) = CANONICAL_NORMALIZATION.mean
        outputs = []
        for batch in split_batches(crops, _BATCH_SIZE):
            pixels = torch.from_numpy(np.array(batch, order="C")).to(self._device)
            outputs.append(self._graph(pixels.permute(0, 3, 1, 2).float() / center - 1).flatten(1))
        return torch.cat(outputs).cpu().numpy()


def create_verified_runner(
    model: ModelProto, alignment: Alignment, device: str, run_reference: CropRunner
) -> TorchCropRunner:
    """Return a runner on `device`. Raises FacemillError unless it agrees with `run_reference` on sample faces."""
    runner = TorchCropRunner(model, device)
    crops = render_sample_crops(alignment)[:_CHECKED_FACE_COUNT]
    error = self_test.compare_outputs(runner(crops), run_reference(crops)).max_relative_error
    if error > _MAX_RELATIVE_ERROR:
        raise FacemillError(f"Its embeddings on {device} differ from the CPU's, with a relative error of {error:.3f}.")
    return runner
