"""Derives ONNX files with the conventions of other face models from one that takes RGB from -1 to 1.

    python -m benchmarks.model_variants ../shared/models/mobilefacenet.onnx wide.onnx

writes a variant that takes 0 to 255 and gives 512 values. Every variant but `randomize_weights` has the source's
cosine similarities.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_variant(source_path, output_path, *transforms):
    """Apply each of `transforms`, which modify a ModelProto in place, and return `output_path`."""
    model = onnx.load(source_path)
    for transform in transforms:
        transform(model)
    onnx.save(model, output_path)
    return output_path


def write_wide_byte_range_variant(source_path, output_path):
    """Write the variant that takes 0 to 255 and gives 512 values."""
    return write_variant(source_path, output_path, normalize_in_graph, widen_output)


def write_sface_variant(source_path, output_path):
    """Write a variant with the structure of SFace's file, and of other exports from MXNet."""
    transforms = (unfold_batch_norm, normalize_in_graph, fix_batch_size, list_initializers_as_inputs)
    return write_variant(source_path, output_path, *transforms)


def normalize_in_graph(model, mean=127.5, scale=1 / 127.5):
    """Make the graph start with `(input - mean) * scale`. The defaults give the input range 0 to 255."""
    _prepend_node(model, "Mul", _add_constant(model, scale))
    _prepend_node(model, "Sub", _add_constant(model, mean))


def use_channels_last(model):
    _prepend_node(model, "Transpose", perm=[0, 3, 1, 2])
    dimensions = model.graph.input[0].type.tensor_type.shape.dim
    dimensions[1].dim_value = dimensions[2].dim_value
    dimensions[3].dim_value = 3


def use_bgr(model):
    _prepend_node(model, "Gather", _add_constant(model, [2, 1, 0], np.int64), axis=1)


def widen_output(model, width=512):
    """Rotate the embedding into a space of `width` dimensions."""
    dimension = model.graph.output[0].type.tensor_type.shape.dim[1]
    basis, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(width, dimension.dim_value)))
    _append_node(model, "Gemm", _add_constant(model, basis), _add_constant(model, np.zeros(width)), transB=1)
    dimension.dim_value = width


def fix_batch_size(model, batch_size=1):
    """Declare `batch_size`, and build it into a Reshape, as a traced export does."""
    _append_node(model, "Reshape", _add_constant(model, [batch_size, -1], np.int64))
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_value = batch_size


def list_initializers_as_inputs(model):
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def unfold_batch_norm(model):
    """Split each convolution into one without a bias and a BatchNormalization, and add a Dropout."""
    rng = np.random.default_rng(0)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Conv":
            weight = numpy_helper.to_array(tensors[node.input[1]])
            bias = numpy_helper.to_array(tensors[node.input.pop()]) if len(node.input) > 2 else 0
            gamma, variance, mean = rng.uniform(0.5, 2, (3, len(weight)))
            scale = gamma / np.sqrt(variance + 1e-3)
            node.input[1] = _add_constant(model, weight / scale[:, None, None, None])
            parameters = [_add_constant(model, value) for value in (gamma, bias + mean * scale, mean, variance)]
            inputs = [f"{node.output[0]}_raw", *parameters]
            model.graph.node.insert(
                index + 1, helper.make_node("BatchNormalization", inputs, node.output, epsilon=1e-3)
            )
            node.output[0] = inputs[0]
    _append_node(model, "Dropout")


def convert_to_float16(model):
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16


def randomize_weights(model):
    """Shuffle the values of each weight tensor, which keeps their scale."""
    rng = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(rng.permutation(values.ravel()).reshape(values.shape), tensor.name))


def _add_constant(model, value, dtype=np.float32):
    name = f"variant_constant_{len(model.graph.initializer)}"
    model.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
    return name


def _prepend_node(model, operator, *constants, **attributes):
    model_input = model.graph.input[0]
    name = f"variant_input_{len(model.graph.node)}"
    model.graph.node.insert(0, helper.make_node(operator, [name, *constants], [model_input.name], **attributes))
    model_input.name = name


def _append_node(model, operator, *constants, **attributes):
    model_output = model.graph.output[0]
    name = f"variant_output_{len(model.graph.node)}"
    model.graph.node.append(helper.make_node(operator, [model_output.name, *constants], [name], **attributes))
    model_output.name = name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    write_wide_byte_range_variant(options.source, options.output)


if __name__ == "__main__":
    main()
