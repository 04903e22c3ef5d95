import os
import sys

import numpy as np
import onnx
import pytest

from curation.faces import align
from curation.faces.embedding import embedders, gpu_client, gpu_server, model_cache, torch_runner
from curation.faces.embedding.sample_faces import render_sample_crops
from tests.support import onnx_models

ALIGNMENT = align.ARCFACE.resize_to(onnx_models.SMALL_INPUT_SIZE)
CROPS = render_sample_crops(ALIGNMENT)


@pytest.fixture
def small_model_path(tmp_path):
    onnx.save(onnx_models.build_residual_network(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_serve_embedders_runs_model_in_pytorch_and_announces_it(sface_variant, monkeypatch):
    notices = []
    monkeypatch.setattr(gpu_server, "print_notice", notices.append)
    embedder = embedders.OnnxEmbedder(sface_variant, thread_count=1)
    crops = render_sample_crops(embedder.alignment)[:8]
    expected = embedder(crops)
    with gpu_server.serve_embedders("cpu"):
        server = os.environ[gpu_client.SERVER_VARIABLE]
        with monkeypatch.context() as patch:
            patch.setattr(embedder, "_run_model", None)
            assert np.allclose(embedder(crops), expected, atol=1e-5)
    assert notices == ["Embedding in PyTorch on cpu."]
    assert gpu_client.SERVER_VARIABLE not in os.environ

    monkeypatch.setenv(gpu_client.SERVER_VARIABLE, server)  # as a worker that outlives the server has it
    assert gpu_client.try_run_model(model_cache.ensure_canonical_file(sface_variant), embedder.alignment, crops) is None


def test_embedding_service_falls_back_once_if_device_disagrees(small_model_path, monkeypatch):
    run_model = torch_runner.TorchCropRunner.__call__
    monkeypatch.setattr(torch_runner.TorchCropRunner, "__call__", lambda self, crops: run_model(self, crops) + 1)
    notices = []
    service = gpu_server.EmbeddingService("cpu", notices.append)
    assert service.run_model(small_model_path, ALIGNMENT, CROPS) is None
    assert service.run_model(small_model_path, ALIGNMENT, CROPS) is None
    (notice,) = notices
    assert "differ from the CPU's" in notice


def test_embedding_service_falls_back_after_out_of_memory(small_model_path, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch_runner.torch.OutOfMemoryError("CUDA out of memory.\nDetails")

    notices = []
    service = gpu_server.EmbeddingService("cpu", notices.append)
    assert service.run_model(small_model_path, ALIGNMENT, np.concatenate([CROPS] * 2)).shape == (96, 16)
    monkeypatch.setattr(torch_runner.TorchCropRunner, "__call__", raise_out_of_memory)
    assert service.run_model(small_model_path, ALIGNMENT, CROPS) is None
    assert notices[-1] == "Embedding on the CPU, because the GPU cannot run the model. CUDA out of memory."


@pytest.mark.parametrize(
    ("has_driver", "visible_devices", "expected"), [(True, "0", "cuda"), (True, "", None), (False, "0", None)]
)
def test_find_gpu_device_needs_visible_driver_but_not_pytorch(
    tmp_path, monkeypatch, has_driver, visible_devices, expected
):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(gpu_server, "_DRIVER_PATHS", [tmp_path if has_driver else tmp_path / "absent"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert gpu_server.find_gpu_device() == expected
