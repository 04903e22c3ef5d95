import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

from curation.faces.embedding.torch_graph import TorchGraph, UnsupportedGraphError

RNG = np.random.default_rng(0)
IMAGES = RNG.uniform(-1, 1, (3, 3, 8, 8)).astype(np.float32)


def sample_weights(*shape):
    return RNG.uniform(0.2, 1, shape).astype(np.float32) * RNG.choice(np.float32([-1, 1]), shape)


def build_batch_norm(channel_count):
    scale, shift, mean, variance = sample_weights(4, channel_count)
    return "BatchNormalization", [scale, shift, mean, np.abs(variance)], {"epsilon": 0.01}


def build_model(layers, batch_size="n", opset=13):
    """Chain `layers` of (operator, further inputs, attributes). The output of layer i is named `xi`, from 1."""
    nodes = []
    initializers = []
    for index, (operator, inputs, attributes) in enumerate(layers):
        names = [f"x{index}"]
        for value in inputs:
            if not isinstance(value, str):
                initializers.append(numpy_helper.from_array(np.asarray(value), f"c{len(initializers)}"))
            names.append(value if isinstance(value, str) else initializers[-1].name)
        source_name = attributes.get("source")
        onnx_attributes = {key: value for key, value in attributes.items() if key != "source"}
        names = [source_name, *names] if source_name else names
        nodes.append(helper.make_node(operator, names, [f"x{index + 1}"], **onnx_attributes))
    inputs = [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, [batch_size, 3, 8, 8])]
    inputs += [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in initializers]
    output = helper.make_tensor_value_info(f"x{len(layers)}", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "test", inputs, [output], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


MODELS = {
    "sface": build_model(
        [
            ("Identity", [], {}),
            ("Sub", [np.float32([0.5])], {}),
            ("Mul", [np.float32(0.7)], {}),
            ("Conv", [sample_weights(4, 3, 3, 3)], {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
            build_batch_norm(4),
            ("PRelu", [sample_weights(4, 1, 1)], {}),
            ("Conv", [sample_weights(4, 1, 3, 3)], {"group": 4, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
            ("Dropout", [], {"ratio": 0.4}),
            ("Reshape", [[1, -1]], {}),
            ("Gemm", [sample_weights(16, 5), sample_weights(5)], {"alpha": 0.5, "beta": 2.0}),
            build_batch_norm(5),
        ],
        batch_size=1,
        opset=11,
    ),
    "iresnet": build_model(
        [
            ("Conv", [sample_weights(4, 3, 3, 3), sample_weights(4)], {}),
            build_batch_norm(4),
            ("Conv", [sample_weights(4, 4, 3, 3), sample_weights(4)], {"pads": [1, 1, 1, 1]}),
            ("Add", ["x1"], {}),
            ("Shape", [], {}),
            ("Gather", [np.int64(0)], {}),
            ("Unsqueeze", [[0]], {}),
            ("Concat", [[-1]], {"axis": 0}),
            ("Reshape", [], {"source": "x4"}),
            ("MatMul", [sample_weights(144, 5)], {}),
            build_batch_norm(5),
        ]
    ),
    "facemill": build_model(
        [
            ("Slice", [[-1], [-(2**63) + 1], [3], [-1]], {}),
            ("Pad", [[0, 1, 0, 2, 0, 0, 1, 0]], {}),
            ("MaxPool", [], {"kernel_shape": [3, 3], "pads": [0, 0, 1, 1]}),
            ("AveragePool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}),
            ("Relu", [], {}),
            ("Transpose", [], {"perm": [0, 2, 3, 1]}),
            ("ReduceMean", [[1]], {}),
            ("Flatten", [], {}),
            ("ReduceL2", [[1]], {}),
            ("Clip", [np.float32(1e-12)], {}),
            ("Div", [], {"source": "x8"}),
        ],
        opset=18,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_torch_graph_matches_onnxruntime_in_training_mode(name):
    session = onnxruntime.InferenceSession(MODELS[name].SerializeToString())
    expected = np.concatenate([session.run(None, {"x0": image[None]})[0] for image in IMAGES])
    actual = TorchGraph(MODELS[name]).train()(torch.from_numpy(IMAGES))
    np.testing.assert_allclose(actual.detach(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_torch_graph_reads_no_tensor_on_the_host(name):
    expected_shape = TorchGraph(MODELS[name])(torch.from_numpy(IMAGES)).shape
    assert TorchGraph(MODELS[name]).to("meta")(torch.empty(IMAGES.shape, device="meta")).shape == expected_shape


def test_torch_graph_trains_weights_with_folded_batch_norms_but_not_the_input_normalization():
    graph = TorchGraph(MODELS["sface"])
    graph(torch.from_numpy(IMAGES)).square().sum().backward()
    shapes = [tuple(parameter.shape) for parameter in graph.parameters()]
    assert shapes == [(4, 3, 3, 3), (4,), (4, 1, 1), (4, 1, 3, 3), (5, 16), (5,)]
    assert all(parameter.grad.abs().sum() > 0 for parameter in graph.parameters())


def test_torch_graph_names_unsupported_operators():
    with pytest.raises(UnsupportedGraphError, match="Erf, Softmax"):
        TorchGraph(build_model([("Softmax", [], {}), ("Relu", [], {}), ("Erf", [], {})]))


def test_torch_graph_gives_same_gradients_with_fixed_slopes():
    gradients = []
    for trains_slopes in (True, False):
        graph = TorchGraph(MODELS["sface"])
        weight, _, slopes, *_ = graph.parameters()
        slopes.requires_grad_(trains_slopes)
        graph(torch.from_numpy(IMAGES)).square().sum().backward()
        gradients.append(weight.grad)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
