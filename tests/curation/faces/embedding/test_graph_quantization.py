import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from curation.faces import align
from curation.faces.embedding import calibration, embedders, graph_quantization, graph_rewrites, runtime_selection
from curation.faces.embedding.onnx_graph import EditableGraph
from curation.faces.embedding.runtimes import Runtime, create_crop_runner
from curation.faces.embedding.sample_faces import render_sample_crops
from tests.support import onnx_models

ALIGNMENT = align.ARCFACE.resize_to(onnx_models.SMALL_INPUT_SIZE)
CROPS = render_sample_crops(ALIGNMENT)


def quantize_model(model):
    """Return the 8-bit model, and its relative error on faces that did not calibrate it."""
    graph = EditableGraph(model)
    graph_rewrites.remove_identities(graph)
    graph_rewrites.fold_affine_nodes(graph)
    folded_model = graph.build_model(["n", 3, ALIGNMENT.size, ALIGNMENT.size])
    statistics = calibration.measure_activations(folded_model, CROPS[6:])
    quantized_model = graph_quantization.quantize_model(folded_model, statistics)
    actual = create_crop_runner(Runtime.QUANTIZED, quantized_model.SerializeToString())(CROPS[:6])
    expected = create_crop_runner(Runtime.ONNXRUNTIME, model.SerializeToString())(CROPS[:6])
    return quantized_model, np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@settings(max_examples=12)
@given(st.lists(st.floats(-3, 3, width=16), min_size=1, max_size=8))
def test_quantize_model_preserves_residual_network_with_any_slopes(slopes):
    model, relative_error = quantize_model(onnx_models.build_residual_network(slopes))
    assert relative_error < 0.12
    assert not {"Conv", "Gemm", "PRelu", "BatchNormalization"} & {node.op_type for node in model.graph.node}


def test_quantize_model_keeps_other_operators_in_float():
    network = onnx_models.SmallNetwork()
    features = network.add_convolution(network.add_node("Mul", "images", 0.9), 3)
    features = network.add_node("MaxPool", network.add_node("Relu", features), kernel_shape=[2, 2], strides=[2, 2])
    features = network.add_node("LeakyRelu", network.add_convolution(features, 8, group=8), alpha=0.1)
    gate = network.add_node("Sigmoid", network.add_convolution(network.add_node("GlobalAveragePool", features), 8))
    network.add_node("Flatten", network.add_node("Mul", features, gate))
    model, relative_error = quantize_model(network.build_model())
    assert relative_error < 0.12
    assert [node.op_type for node in model.graph.node].count("QLinearConv") == 4


def test_quantize_model_weights_cannot_saturate_without_vnni():
    model, _ = quantize_model(onnx_models.build_residual_network())
    weights = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer if len(tensor.dims) == 4]
    dense_weights = [weight.astype(int) for weight in weights if weight.shape[1] == 8]
    assert len(dense_weights) == 2
    for weight in dense_weights:
        assert 255 * (np.abs(weight[:, ::2]) + np.abs(weight[:, 1::2])).max() < 2**15


@pytest.mark.parametrize(("max_pair_sum", "is_quantized"), [(127, True), (2, False)])
def test_select_runtime_accepts_quantized_model_only_if_it_agrees(monkeypatch, max_pair_sum, is_quantized):
    monkeypatch.setattr(graph_quantization, "_MAX_PAIR_SUM", max_pair_sum)
    monkeypatch.setattr(runtime_selection, "_QUANTIZED_TIME_WEIGHT", 0)
    model = onnx_models.build_residual_network().SerializeToString()
    assert (runtime_selection.select_runtime(model, ALIGNMENT).runtime is Runtime.QUANTIZED) == is_quantized


@pytest.mark.parametrize(("max_error", "expected"), [(1e-4, Runtime.OPENCV), (-1, Runtime.ONNXRUNTIME)])
def test_onnx_embedder_changes_float_runtime_only_if_outputs_agree(monkeypatch, tmp_path, max_error, expected):
    monkeypatch.setattr(embedders, "_RUNTIME_SELECTION_FACE_COUNT", 4)
    monkeypatch.setattr(runtime_selection, "_MAX_FLOAT_ERROR", max_error)
    monkeypatch.setattr(runtime_selection, "_OPENCV_TIME_WEIGHT", 0)
    path = tmp_path / "model.onnx"
    path.write_bytes(onnx_models.build_residual_network().SerializeToString())
    embedder = embedders.OnnxEmbedder(path, thread_count=1)
    first_vectors = embedder(CROPS[:3])
    assert embedder.runtime is Runtime.ONNXRUNTIME
    np.testing.assert_allclose(embedder(CROPS[:3]), first_vectors, atol=1e-5)
    assert embedder.runtime is expected


def test_opencv_runtime_matches_onnxruntime():
    model = onnx_models.build_residual_network().SerializeToString()
    actual, expected = (
        create_crop_runner(runtime, model)(CROPS[:3]) for runtime in (Runtime.OPENCV, Runtime.ONNXRUNTIME)
    )
    assert np.allclose(actual, expected, atol=1e-4)
