"""Simplifications of an embedder's graph that keep its output, up to rounding."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from curation.arrays import Floats
from curation.faces.embedding.onnx_graph import EditableGraph, get_attribute

_OTHER_FLOAT_TYPES = (TensorProto.FLOAT16, TensorProto.DOUBLE)


class ChannelAffine(NamedTuple):
    """`input * scale + shift`, where `scale` and `shift` have one value, or one per channel."""

    input_name: str
    scale: Floats
    shift: Floats


def convert_to_float32(graph: EditableGraph) -> None:
    """Replace float16 and float64 throughout `graph`, including the type of its input."""
    for name, value in graph.constants.items():
        if value.dtype in (np.float16, np.float64):
            graph.constants[name] = value.astype(np.float32)
    for node in graph.nodes:
        for attribute in node.attribute:
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i in _OTHER_FLOAT_TYPES:
                attribute.i = TensorProto.FLOAT
            elif attribute.t.data_type in _OTHER_FLOAT_TYPES:
                attribute.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(attribute.t).astype(np.float32)))


def remove_identities(graph: EditableGraph) -> None:
    """Remove Identity and Dropout, and evaluate the reshaping of constants that old exporters leave in a graph."""
    for node in graph.nodes:
        if node.op_type in ("Identity", "Dropout"):
            graph.replace_uses(node.output[0], node.input[0])
        elif node.op_type in ("Unsqueeze", "Reshape") and all(name in graph.constants for name in node.input):
            value, *arguments = (graph.constants[name] for name in node.input)
            argument = tuple(arguments[0] if arguments else get_attribute(node, "axes"))
            if node.op_type == "Unsqueeze":
                graph.replace_uses(node.output[0], graph.add_constant(np.expand_dims(value, argument), value.dtype))
            elif 0 not in argument:
                graph.replace_uses(node.output[0], graph.add_constant(value.reshape(argument), value.dtype))
    graph.remove_unused()


def generalize_batch_size(graph: EditableGraph, batch_size: int) -> None:
    """Make each Reshape to a constant shape that starts with `batch_size` keep its input's first dimension."""
    for node in graph.nodes:
        shape = graph.constants.get(node.input[1]) if node.op_type == "Reshape" else None
        if shape is not None and len(shape) > 1 and shape[0] == batch_size:
            node.input[1] = graph.add_constant([0, *shape[1:]], np.int64)
            del node.attribute[:]  # `allowzero`


def fold_affine_nodes(graph: EditableGraph) -> None:
    """Fold batch normalization and constant arithmetic into the convolution or dense layer that precedes it."""
    use_counts = graph.count_uses()
    layers_by_output: dict[str, NodeProto] = {}
    remaining_nodes = []
    for node in graph.nodes:
        layer = next((layers_by_output[name] for name in node.input if name in layers_by_output), None)
        affine = layer and read_channel_affine(graph, node, rank=graph.constants[layer.input[1]].ndim)
        if layer and affine and use_counts[affine.input_name] == 1 and _fold_into_layer(graph, layer, affine):
            layer.output[0] = node.output[0]
            layers_by_output[node.output[0]] = layer
            continue
        if is_foldable_layer(graph, node):
            layers_by_output[node.output[0]] = node
        remaining_nodes.append(node)
    graph.nodes = remaining_nodes


def merge_input_scaling(graph: EditableGraph) -> None:
    """Reduce the constant arithmetic on the (n, 3, size, size) input to at most one Mul and one Add."""
    use_counts = graph.count_uses()
    scale = np.ones(1)
    shift = np.zeros(1)
    for node in list(graph.nodes):
        affine = read_channel_affine(graph, node) if graph.input_name in node.input else None
        if affine and use_counts[graph.input_name] == 1:
            scale = scale * affine.scale
            shift = shift * affine.scale + affine.shift
            graph.nodes.remove(node)
            graph.input_name = node.output[0]
    if not np.allclose(shift, 0, atol=1e-6 * np.abs(scale).max()):
        graph.prepend_node("Add", graph.add_constant(shift.reshape(1, -1, 1, 1)))
    if not np.allclose(scale, 1, rtol=1e-6):
        graph.prepend_node("Mul", graph.add_constant(scale.reshape(1, -1, 1, 1)))


def read_channel_affine(graph: EditableGraph, node: NodeProto, rank: int = 4) -> ChannelAffine | None:
    """Return `node` as a `ChannelAffine` of a tensor with `rank` dimensions, or None if it is not one."""
    variable_names = [name for name in node.input if name not in graph.constants]
    constants = [graph.constants[name] for name in node.input if name in graph.constants]
    if len(variable_names) != 1 or not constants or any(value.dtype != np.float32 for value in constants):
        return None
    (input_name,) = variable_names
    if node.op_type == "BatchNormalization" and constants[0].ndim == 1:
        gamma, beta, mean, variance = constants
        scale = gamma / np.sqrt(variance + np.float32(get_attribute(node, "epsilon", 1e-5)))
        return ChannelAffine(input_name, scale, beta - mean * scale)
    values = get_channel_values(constants[0], rank)
    if values is None:
        return None
    is_input_first = node.input[0] == input_name
    match node.op_type:
        case "Mul":
            return ChannelAffine(input_name, values, np.zeros_like(values))
        case "Add":
            return ChannelAffine(input_name, np.ones_like(values), values)
        case "Sub" if is_input_first:
            return ChannelAffine(input_name, np.ones_like(values), -values)
        case "Div" if is_input_first:
            return ChannelAffine(input_name, 1 / values, np.zeros_like(values))
    return None


def get_channel_values(constant: Floats, rank: int = 4) -> Floats | None:
    """Return `constant` flattened if, broadcast to `rank` dimensions, it varies along the channel axis at most."""
    shape = (1,) * (rank - constant.ndim) + constant.shape
    return constant.ravel() if len(shape) == rank and shape[1] == constant.size else None


def is_foldable_layer(graph: EditableGraph, node: NodeProto) -> bool:
    """Return whether `node` is a convolution or dense layer with constant weights."""
    has_constant_weights = all(name in graph.constants for name in node.input[1:])
    return node.op_type in ("Conv", "Gemm") and has_constant_weights and not get_attribute(node, "transA")


def read_layer_weights(graph: EditableGraph, layer: NodeProto) -> tuple[Floats, Floats]:
    """Return the weight of a foldable `layer`, with its outputs along the first axis, and its flat bias."""
    weight = graph.constants[layer.input[1]]
    bias = graph.constants[layer.input[2]].ravel() if len(layer.input) > 2 else np.zeros(1, np.float32)
    if layer.op_type == "Gemm":
        weight = (weight if get_attribute(layer, "transB") else weight.T) * get_attribute(layer, "alpha", 1.0)
        bias = bias * get_attribute(layer, "beta", 1.0)
    return weight, bias


def _fold_into_layer(graph: EditableGraph, layer: NodeProto, affine: ChannelAffine) -> bool:
    """Apply `affine` to the weights of `layer`, and return whether their shapes allowed it."""
    weight, bias = read_layer_weights(graph, layer)
    if {len(affine.scale), len(bias)} - {1, len(weight)}:
        return False
    if layer.op_type == "Gemm":
        del layer.attribute[:]
        layer.attribute.append(helper.make_attribute("transB", 1))
    layer.input[1:] = [
        graph.add_constant((weight.T * affine.scale).T),
        graph.add_constant(np.broadcast_to(bias * affine.scale + affine.shift, len(weight))),
    ]
    return True
