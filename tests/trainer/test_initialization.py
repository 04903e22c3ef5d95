import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks import model_variants
from curation.datasets.format import FrozenDataset, write_dataset
from curation.enums import EMBEDDER_NAMES
from curation.errors import FacemillError
from curation.faces import align, model_registry
from curation.faces.embedding import embedders
from curation.faces.embedding.sample_faces import render_sample_crops
from curation.files import run_records
from tests.support.recorded_graph import record_graph, simulate_cuda_graphs
from tests.support.requirements import require_shared_path
from tests.support.small_runs import SMALL_RUN_OVERRIDES, has_same_checkpoint, skip_export
from tests.trainer.test_loop import install_step_hook
from tests.trainer.test_main import MODULES_ABSENT_ON_GPU_NODES
from trainer import initialization, presets, runs
from trainer.backbones import arcface_torch, fine_tuning
from trainer.backbones.base import TorchEmbedder
from trainer.backbones.dlib import DlibBackbone
from trainer.backbones.gated_fusion import GatedFusionNetwork
from trainer.backbones.graph import GraphBackbone
from trainer.backbones.resnet import ResNet
from trainer.distributed import DistributedContext
from trainer.registry import METHODS
from trainer.train import train_model

OVERRIDES = {"steps": 2, "batch": 4, "mirror": False, "data.most_faces": 16, "machine": SMALL_RUN_OVERRIDES["machine"]}


@pytest.fixture(scope="module")
def mobilefacenet_path():
    return require_shared_path("models", "mobilefacenet.onnx")


@pytest.fixture(scope="module")
def onnx_dataset(samples, mobilefacenet_path, tmp_path_factory):
    training_samples = [sample for sample in samples if sample.split == "train" and sample.key[-1] in "01"]
    return write_dataset(tmp_path_factory.mktemp("datasets") / "onnx", training_samples, {}, None, mobilefacenet_path)


def test_embedder_names_match_registry():
    assert tuple(model_registry.EMBEDDERS) == EMBEDDER_NAMES


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("backbone", ["dlib", "onnx"])
def test_resolve_settings_gives_gpu_the_cpu_recipe_without_limits(dataset, onnx_dataset, monkeypatch, method, backbone):
    selected_dataset = onnx_dataset if backbone == "onnx" else dataset
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cpu_settings = initialization.resolve_settings(method, presets.DEFAULT_PRESET, {}, selected_dataset)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    gpu_settings = initialization.resolve_settings(method, presets.DEFAULT_PRESET, {}, selected_dataset)
    assert (cpu_settings.backbone, cpu_settings.pretrained) == (backbone, True)
    assert cpu_settings.most_steps
    assert cpu_settings.data.most_faces
    assert gpu_settings == replace(cpu_settings, most_steps=None, data=replace(cpu_settings.data, most_faces=None))


def test_resolve_preset_shortens_cpu_run_of_costlier_network():
    costs = (4 * 10**8, 7 * 10**9)
    cheap, costly = (presets.resolve_preset("arcface", "quick", {"init": "sface"}, False, cost) for cost in costs)
    assert cheap.most_steps > 4 * costly.most_steps
    assert cheap.data.most_faces > 4 * costly.data.most_faces


@pytest.mark.parametrize(("content", "message"), [(None, "is missing"), (b"other", "has changed")])
def test_train_model_rejects_missing_or_changed_embedder(onnx_dataset, tmp_path, content, message):
    dataset = FrozenDataset(shutil.copytree(onnx_dataset.directory, tmp_path / "copy"))
    dataset.embedder_path.unlink()
    if content:
        dataset.embedder_path.write_bytes(content)
    with pytest.raises(FacemillError, match=f"embedder.onnx {message}"):
        train_model("arcface", dataset.directory, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert initialization.resolve_settings("arcface", "quick", {"init": "dlib"}, dataset).backbone == "dlib"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"init": "absent.onnx"}, "nothing at absent.onnx"),
        ({"init": "absent.pth"}, "absent.pth cannot be read"),
        ({"init": "sface", "backbone": "small"}, "unset if init is an ONNX model"),
        ({"backbone": "onnx"}, "has no ONNX embedder"),
    ],
)
def test_resolve_settings_explains_unusable_init(dataset, overrides, message):
    with pytest.raises(FacemillError, match=message):
        initialization.resolve_settings("arcface", "quick", overrides, dataset)


@pytest.mark.usefixtures("without_export")
def test_train_model_resumes_without_original_model(onnx_dataset, tmp_path, monkeypatch):
    dataset = FrozenDataset(shutil.copytree(onnx_dataset.directory, tmp_path / "copy"))
    reference_run = train_model("arcface", dataset.directory, tmp_path / "reference", overrides=OVERRIDES)
    install_step_hook(monkeypatch, lambda step, _: step == 1 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        train_model("arcface", dataset.directory, tmp_path / "run", overrides=OVERRIDES)
    dataset.embedder_path.unlink()
    resumed_run = train_model("arcface", dataset.directory, tmp_path / "run")
    assert has_same_checkpoint(reference_run.folder, resumed_run.folder)
    assert resumed_run.result == reference_run.result
    assert not resumed_run.result["unchecked_ancestors"]


@pytest.mark.parametrize("name", ["onnx", "dlib"])
def test_gated_fusion_network_starts_as_its_spatial_network(mobilefacenet_path, name):
    spatial = GraphBackbone(str(mobilefacenet_path)) if name == "onnx" else DlibBackbone()
    network = GatedFusionNetwork(spatial).train()
    images = torch.rand(2, 3, spatial.alignment.size, spatial.alignment.size)
    embeddings, features = network(images)
    assert torch.equal(embeddings, spatial(images)[0])
    assert features.shape == (2, network.feature_dim)
    embeddings.square().sum().backward()
    assert [bool(stage.gate.weight.grad.any()) for stage in network.stages] == [True, True]


def test_prepare_network_freezes_first_layers_and_slopes(mobilefacenet_path):
    network = GraphBackbone(str(mobilefacenet_path))
    fine_tuning.prepare_network(network, 0.5)
    is_trained = {"Conv": [], "Gemm": [], "PRelu": []}
    for node in network.graph.nodes:
        for parameter in network.graph.get_parameters(node):
            is_trained[node.operator].append(parameter.requires_grad)
    assert is_trained["Conv"] == sorted(is_trained["Conv"])
    assert 0.5 < np.mean(is_trained["Conv"]) < 0.9
    assert is_trained["Gemm"] == [True, True]
    assert not any(is_trained["PRelu"])


@pytest.mark.slow
@pytest.mark.usefixtures("without_export")
def test_captured_fine_tuning_equals_eager_run(onnx_dataset, tmp_path):
    overrides = OVERRIDES | {"steps": 4, "webly.ways": 2, "data.most_faces": 100}
    eager_run = train_model("webly", onnx_dataset.directory, tmp_path / "eager", overrides=overrides)
    capture_graph = mock.Mock(wraps=record_graph)
    with simulate_cuda_graphs(capture_graph):
        captured_run = train_model("webly", onnx_dataset.directory, tmp_path / "captured", overrides=overrides)
    assert capture_graph.called
    assert has_same_checkpoint(eager_run.folder, captured_run.folder)


@pytest.mark.slow
def test_main_fine_tunes_sface_variant_on_node_and_reads_its_export(dataset, mobilefacenet_path, tmp_path):
    source_path = model_variants.write_sface_variant(mobilefacenet_path, tmp_path / "sface.onnx")
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({MODULES_ABSENT_ON_GPU_NODES.split()})); "
        "runpy.run_module('trainer', run_name='__main__')"
    )
    arguments = ["webly", f"--dataset={dataset.directory}", f"--out={tmp_path / 'run'}", f"--set=init={source_path}"]
    subprocess.run([sys.executable, "-c", script, *arguments, "--set=steps=2", "--set=webly.ways=3"], check=True)
    run = runs.read(tmp_path / "run")
    crops = render_sample_crops(align.ARCFACE)[:4]
    expected = embedders.load_embedder(str(run.model))(crops)
    assert np.vecdot(expected, embedders.load_embedder(str(source_path))(crops)).min() > 0.9
    network = GraphBackbone(str(run.model))
    actual = TorchEmbedder(network, DistributedContext(torch.device("cpu")), mirror=True)(crops)
    assert np.vecdot(expected, actual).min() > 0.999
    assert sum(node.operator == "Gemm" for node in network.graph.nodes) == 1

    shutil.copyfile(run.model, tmp_path / "exported.onnx")
    for index, (method, init) in enumerate([("arcface", tmp_path / "exported.onnx"), ("webly", run.folder)]):
        overrides = OVERRIDES | {"init": str(init), "data.most_faces": 100, "webly.ways": 3}
        child_run = train_model(method, dataset.directory, tmp_path / f"child{index}", overrides=overrides)
        assert child_run.ancestors == [run_records.LineageEntry(dataset.hash, "webly")]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["virface", "webly"])
def test_train_model_fine_tunes_arcface_torch_file(onnx_dataset, tmp_path, method):
    arcface_torch.save_weights(tmp_path / "model.pt", ResNet("iresnet18"))
    overrides = OVERRIDES | {"init": str(tmp_path / "model.pt"), "data.most_faces": 100, "webly.ways": 2}
    overrides |= {"virface.dedup": "off", "webly.relation": [8]}
    with skip_export() if method == "webly" else nullcontext():
        run = train_model(method, onnx_dataset.directory, tmp_path / "run", overrides=overrides)
    assert (run.settings["backbone"], run.ancestors) == ("iresnet18", [])
    assert (run.folder / run_records.INITIAL_WEIGHTS_FILE).is_file()
    if method == "virface":
        source, result = (torch.load(path) for path in (tmp_path / "model.pt", run.folder / "backbone.pth"))
        unchanged_keys = {key for key in source if torch.equal(source[key], result[key])}
        assert {"conv1.weight", "bn2.running_var"} <= unchanged_keys
        assert "fc.weight" not in unchanged_keys
