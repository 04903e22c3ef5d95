"""Converts an embedder in canonical form to an 8-bit graph whose input is (n, size, size, 3) RGB bytes.

onnxruntime's own quantizer gives an activation one scale and leaves PRelu in float, which makes mobile networks both
inaccurate and slow. Here each channel has its own scale, which the weights of the next layer absorb, and PRelu is
`max(x, slope * x)` in integers. Operators without an 8-bit form stay in float.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from curation.arrays import Floats
from curation.faces.embedding import graph_rewrites
from curation.faces.embedding.calibration import ChannelStatistics
from curation.faces.embedding.onnx_graph import EditableGraph, get_attribute

_MAX_WEIGHT = 127
_MAX_PAIR_SUM = 127
"""x86 processors without VNNI add the products of two adjacent weights in 16 bits. Rounding may add 1."""
_MERGED_GROUP_SIZE = 16
"""onnxruntime's time for a grouped convolution grows with its group count, so smaller groups are merged."""
_MIN_RANGE_RATIO = 0.1
"""A channel that calibration hardly activates still gets this fraction of the median channel's range."""


class _QuantizedTensor(NamedTuple):
    """A uint8 tensor that represents `(byte - zero_point) * scales[channel]`. A scale may be negative."""

    name: str
    scales: Floats
    zero_point: int


def quantize_model(model: ModelProto, statistics: dict[str, ChannelStatistics]) -> ModelProto:
    """Return the 8-bit form of `model`. `statistics` is the result of `calibration.measure_activations`."""
    return _Quantizer(EditableGraph(model), statistics).build_model()


class _Quantizer:
    """Rebuilds `graph` node by node. Each of its values exists in float, in 8 bits, or both."""

    def __init__(self, graph: EditableGraph, statistics: dict[str, ChannelStatistics]) -> None:
        self._graph = graph
        self._statistics = statistics
        self._source_nodes = graph.nodes
        self._use_counts = graph.count_uses()
        self._consumers = {name: node for node in graph.nodes for name in node.input}
        self._summand_names = {name for node in graph.nodes if node.op_type == "Add" for name in node.input}
        self._quantized: dict[str, _QuantizedTensor] = {}
        self._float_names: set[str] = set()

    def build_model(self) -> ModelProto:
        graph = self._graph
        _, height, width = self._statistics[graph.input_name].shape
        graph.nodes = []
        pixels_name = graph.create_name()
        channels_first_name = graph.add_node("Transpose", pixels_name, perm=[0, 3, 1, 2])
        self._quantized[graph.input_name] = _QuantizedTensor(channels_first_name, np.full(3, 1 / 127.5), 128)
        graph.input_name = pixels_name
        for node in self._source_nodes:
            if node.output[0] not in self._quantized.keys() | self._float_names and not self._convert_node(node):
                for name in node.input:
                    self._ensure_float(name)
                graph.nodes.append(node)
        self._ensure_float(graph.output_name)
        graph.opsets["com.microsoft"] = 1
        return graph.build_model(["n", height, width, 3], TensorProto.UINT8)

    def _convert_node(self, node: NodeProto) -> bool:
        """Add the 8-bit form of `node`, and return whether it has one."""
        constants = self._graph.constants
        is_quantized = [name in self._quantized for name in node.input]
        if node.op_type == "Conv" and node.input[0] in self._statistics and constants.keys() >= {*node.input[1:]}:
            bias = constants[node.input[2]] if len(node.input) > 2 else np.zeros(1, np.float32)
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            self._convert_convolution(node.input[0], node.output[0], constants[node.input[1]], bias, attributes)
        elif node.op_type == "Add" and all(is_quantized):
            self._convert_sum(node)
        elif node.op_type == "Flatten" and all(is_quantized):
            return self._convert_dense_layer(node)
        elif any(is_quantized) and (affine := graph_rewrites.read_channel_affine(self._graph, node)):
            x = self._quantized[affine.input_name]
            if affine.scale.all() and not affine.shift.any():
                self._quantized[node.output[0]] = x._replace(scales=x.scales * affine.scale)
            else:
                weight = np.broadcast_to(affine.scale, x.scales.shape).reshape(-1, 1, 1, 1)
                self._convert_convolution(
                    affine.input_name, node.output[0], weight, affine.shift, {"group": len(weight)}
                )
        else:
            return False
        return True

    def _convert_convolution(
        self, input_name: str, output_name: str, weight: Floats, bias: Floats, attributes: dict[str, Any]
    ) -> None:
        """Add the convolution, together with a Relu or PRelu that is the only consumer of its output."""
        weight, group_count = _merge_groups(weight, attributes.get("group", 1))
        attributes = attributes | {"group": group_count}
        x = self._ensure_quantized(input_name)
        input_means = self._statistics[input_name].mean
        statistics = self._statistics[output_name]
        activation = self._consumers.get(output_name) if self._use_counts[output_name] == 1 else None
        slopes = self._read_slopes(activation, len(weight)) if activation else None
        if activation is None or slopes is None:
            y = _create_tensor(statistics, is_uniform=output_name in self._summand_names)
            self._quantized[output_name] = self._add_convolution(x, y, weight, bias, attributes, input_means)
        elif not slopes.any():  # saturation at a zero point of 0 is a Relu
            y = _create_tensor(statistics._replace(minimum=np.zeros_like(statistics.minimum)))
            self._quantized[activation.output[0]] = self._add_convolution(x, y, weight, bias, attributes, input_means)
        else:
            # The maximum needs slopes of at most 1. For others, prelu(x, a) = -a * prelu(-x, 1 / a).
            is_steep = np.abs(slopes) > 1
            signs = np.where(is_steep, -1, 1)
            reduced_slopes = np.where(is_steep, 1 / np.where(is_steep, slopes, 1), slopes)
            minimum, maximum = np.sort([signs * statistics.minimum, signs * statistics.maximum], axis=0)
            y = _create_tensor(
                statistics._replace(minimum=minimum, maximum=np.maximum(maximum, minimum * reduced_slopes))
            )
            signed_y = self._add_convolution(
                x, y._replace(scales=y.scales * signs), weight, bias, attributes, input_means
            )
            scaled_y = self._add_channel_scaling(y._replace(name=signed_y.name), y, reduced_slopes)
            name = self._graph.add_node("Max", signed_y.name, scaled_y.name)
            self._quantized[activation.output[0]] = _QuantizedTensor(
                name, y.scales * np.where(is_steep, -slopes, 1), y.zero_point
            )

    def _read_slopes(self, node: NodeProto, channel_count: int) -> Floats | None:
        """Return the slope by channel of a Relu, LeakyRelu or PRelu, and None for any other `node`."""
        if node.op_type in ("Relu", "LeakyRelu"):
            return np.full(channel_count, 0 if node.op_type == "Relu" else get_attribute(node, "alpha", 0.01))
        if node.op_type == "PRelu" and node.input[1] in self._graph.constants:
            slopes = graph_rewrites.get_channel_values(self._graph.constants[node.input[1]])
            return None if slopes is None else np.broadcast_to(slopes, channel_count)
        return None

    def _convert_sum(self, node: NodeProto) -> None:
        y = _create_tensor(self._statistics[node.output[0]], is_uniform=True)
        inputs = []
        for name in node.input:
            x = self._quantized[name]
            if np.ptp(x.scales) > 0 or x.scales[0] < 0:
                uniform_x = _create_tensor(self._statistics[name], is_uniform=True)
                x = self._add_channel_scaling(x, uniform_x, np.ones_like(x.scales))
            inputs += [x.name, *self._add_parameters(x, x.scales[0])]
        name = self._graph.add_node(
            "QLinearAdd", *inputs, *self._add_parameters(y, y.scales[0]), domain="com.microsoft"
        )
        self._quantized[node.output[0]] = y._replace(name=name)

    def _convert_dense_layer(self, flatten: NodeProto) -> bool:
        """Add `flatten` and the Gemm after it, whose weights can outweigh all others. Returns whether there is one."""
        graph = self._graph
        gemm = self._consumers.get(flatten.output[0])
        if not gemm or gemm.op_type != "Gemm" or self._use_counts[flatten.output[0]] > 1:
            return False
        if get_attribute(flatten, "axis", 1) != 1 or not graph_rewrites.is_foldable_layer(graph, gemm):
            return False
        weight, bias = graph_rewrites.read_layer_weights(graph, gemm)
        x = self._quantized[flatten.input[0]]
        pixel_count = weight.shape[1] // len(x.scales)
        weight = weight * x.scales.repeat(pixel_count)
        integers, weight_scales = _quantize_weights(weight[:, :, None, None])
        zero_point = graph.add_constant(x.zero_point, np.uint8)
        matrix = graph.add_constant(integers[:, :, 0, 0].T, np.int8)
        products = graph.add_node("MatMulInteger", graph.add_node("Flatten", x.name), matrix, zero_point)
        products = graph.add_node("Cast", products, to=TensorProto.FLOAT)
        products = graph.add_node("Mul", products, graph.add_constant(weight_scales))
        graph.nodes.append(helper.make_node("Add", [products, graph.add_constant(bias)], gemm.output))
        self._float_names.add(gemm.output[0])
        return True

    def _add_channel_scaling(self, x: _QuantizedTensor, y: _QuantizedTensor, factors: Floats) -> _QuantizedTensor:
        """Return `y` as the product of `x` and `factors` by channel."""
        weight = factors.reshape(-1, 1, 1, 1)
        return self._add_convolution(
            x, y, weight, np.zeros_like(factors), {"group": len(weight)}, np.zeros_like(factors)
        )

    def _add_convolution(
        self,
        x: _QuantizedTensor,
        y: _QuantizedTensor,
        weight: Floats,
        bias: Floats,
        attributes: dict[str, Any],
        input_means: Floats,
    ) -> _QuantizedTensor:
        """Return `y` as the convolution of `x`. The bias cancels the mean error that rounding the weights causes."""
        group_count = attributes.get("group", 1)

        def expand_to_filters(values: Floats) -> Floats:
            return values.reshape(group_count, -1, 1, 1).repeat(len(weight) // group_count, axis=0)

        weight = weight * expand_to_filters(x.scales) / y.scales[:, None, None, None]
        bias = bias / y.scales
        integers, weight_scales = _quantize_weights(weight, min_scales=np.abs(bias) / 2**30)
        errors = weight - integers * weight_scales[:, None, None, None]
        bias = bias + (errors * expand_to_filters(input_means / x.scales)).sum(axis=(1, 2, 3))
        graph = self._graph
        name = graph.add_node(
            "QLinearConv",
            x.name,
            *self._add_parameters(x, 1),
            graph.add_constant(integers, np.int8),
            graph.add_constant(weight_scales),
            graph.add_constant(np.zeros(len(weight)), np.int8),
            *self._add_parameters(y, 1),
            graph.add_constant((bias / weight_scales).round(), np.int32),
            **attributes,
        )
        return y._replace(name=name)

    def _add_parameters(self, x: _QuantizedTensor, scale: float) -> tuple[str, str]:
        return self._graph.add_constant(scale), self._graph.add_constant(x.zero_point, np.uint8)

    def _ensure_quantized(self, name: str) -> _QuantizedTensor:
        if name not in self._quantized:
            x = _create_tensor(self._statistics[name], is_uniform=True)
            quantized_name = self._graph.add_node("QuantizeLinear", name, *self._add_parameters(x, x.scales[0]))
            self._quantized[name] = x._replace(name=quantized_name)
            self._float_names.add(name)
        return self._quantized[name]

    def _ensure_float(self, name: str) -> None:
        if name in self._quantized and name not in self._float_names:
            x = self._quantized[name]
            integers = self._graph.add_node("DequantizeLinear", x.name, *self._add_parameters(x, 1))
            scales = self._graph.add_constant(x.scales.reshape(-1, 1, 1))
            self._graph.nodes.append(helper.make_node("Mul", [integers, scales], [name]))
            self._float_names.add(name)


def _create_tensor(statistics: ChannelStatistics, is_uniform: bool = False) -> _QuantizedTensor:
    """Return an unnamed tensor that covers each channel's range. With `is_uniform`, all channels have one scale."""
    negative_ranges = -statistics.minimum.clip(None, 0).astype(np.float64)
    positive_ranges = statistics.maximum.clip(0).astype(np.float64)
    if is_uniform:
        negative_ranges[:] = negative_ranges.max()
        positive_ranges[:] = positive_ranges.max()
    ranges = (negative_ranges + positive_ranges).clip(1e-12)
    zero_point = int(np.clip(round(255 * np.mean(negative_ranges / ranges)), negative_ranges.any(), 254))
    scales = np.maximum(negative_ranges / max(zero_point, 1), positive_ranges / (255 - zero_point))
    # The fewer values a range was measured on, the further other photos exceed it.
    value_count = math.prod(statistics.shape if is_uniform else statistics.shape[1:])
    margin = 1 + value_count**-0.25
    return _QuantizedTensor("", margin * scales.clip(max(_MIN_RANGE_RATIO * np.median(scales), 1e-12)), zero_point)


def _merge_groups(weight: Floats, group_count: int) -> tuple[Floats, int]:
    """Return an equivalent weight and group count, with block-diagonal groups of up to `_MERGED_GROUP_SIZE` inputs."""
    filter_count, group_size, *kernel_shape = weight.shape
    factor = math.gcd(group_count, max(_MERGED_GROUP_SIZE // group_size, 1)) if group_size > 1 else 1
    block_indices = np.arange(filter_count) * group_count // filter_count % factor
    merged_weight = np.zeros((filter_count, factor, group_size, *kernel_shape), weight.dtype)
    merged_weight[np.arange(filter_count), block_indices] = weight
    return merged_weight.reshape(filter_count, -1, *kernel_shape), group_count // factor


def _quantize_weights(weight: Floats, min_scales: Floats | float = 0) -> tuple[Floats, Floats]:
    """Return the (filters, channels, height, width) `weight` rounded to 8 bits, and the scale of each filter."""
    magnitudes = np.abs(weight).transpose(0, 2, 3, 1).reshape(len(weight), -1)
    if weight.shape[1] == 1:
        scales = magnitudes.max(axis=1) / _MAX_WEIGHT
    else:
        scales = np.add.reduceat(magnitudes, np.arange(0, magnitudes.shape[1], 2), axis=1).max(axis=1) / _MAX_PAIR_SUM
    scales = np.maximum(scales, min_scales).clip(1e-9)
    return (weight / scales[:, None, None, None]).round(), scales
