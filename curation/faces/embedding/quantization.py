"""Converts dlib's descriptor to an 8-bit ONNX graph, which needs no PyTorch and runs in a third of the time.

The input is faces in the `DLIB` alignment as (n, 75, 75, 12) bytes, the RGB of each 2x2 block of pixels, because the
fast kernels need a multiple of four channels. Weights have one scale per filter, and activations one per layer.
Quantization changes the distance between two unit descriptors by about 0.004.
"""

from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from curation.arrays import Floats
from curation.faces import align
from curation.faces.embedding import dlib_reader
from curation.faces.embedding.dlib_reader import Convolution

_MAX_WEIGHT = 63
"""Seven bits, because x86 processors without VNNI add two products of bytes in 16 bits."""
_MAX_STEM_ACTIVATION = 13.5
_ACTIVATION_RANGES = (
    (15.5, -13.5, 8.0, 14.5),
    (11.0, -13.5, 13.0, 18.5),
    (9.5, -12.0, 14.0, 24.0),
    (11.5, -6.5, 9.5, 15.0),
    (7.0, -6.0, 8.0, 17.0),
    (6.0, -8.0, 9.0, 20.5),
    (6.0, -6.5, 7.5, 21.0),
    (7.5, -4.5, 7.5, 10.5),
    (5.0, -5.5, 5.0, 9.0),
    (5.5, -6.0, 7.0, 10.5),
    (6.5, -7.0, 15.5, 15.5),
    (5.0, -8.5, 4.5, 13.5),
    (3.5, -3.5, 3.0, 12.0),
    (8.5, -3.5, 3.0, 5.0),
)
"""For each block: the maximum of its first convolution, the minimum and maximum of its second, and the maximum of its
sum. They are the extremes over 168 faces of lfw/shallow and RMFRD. A range that starts at 0 also acts as a ReLU."""


class _QuantizedTensor(NamedTuple):
    """A uint8 tensor of `side` x `side` pixels, whose values represent `(byte - zero_point) * scale`."""

    name: str
    side: int
    scale: float
    zero_point: int = 0


class _GraphBuilder:
    """Collects ONNX nodes and constants. Each `add_` method returns what refers to its output."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_constant(self, value: ArrayLike, dtype: DTypeLike) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_quantized_input(self, x: _QuantizedTensor) -> tuple[str, str, str]:
        """Return the three inputs by which a QLinear operator takes `x`: the tensor, its scale and its zero point."""
        return x.name, self.add_constant(x.scale, np.float32), self.add_constant(x.zero_point, np.uint8)

    def add_convolution(
        self, x: _QuantizedTensor, layer: Convolution, max_value: float, min_value: float = 0
    ) -> _QuantizedTensor:
        """Apply `layer` to `x`. The output is quantized to the range from `min_value` to `max_value`."""
        weight_scales = np.abs(layer.filters).max(axis=(1, 2, 3)).clip(1e-6) / _MAX_WEIGHT
        side = (x.side + 2 * layer.padding - layer.filters.shape[2]) // layer.stride + 1
        value_range = max_value - min_value
        result = _QuantizedTensor("", side, value_range / 255, round(-255 * min_value / value_range))
        name = self.add_node(
            "QLinearConv",
            *self.add_quantized_input(x),
            self.add_constant(_quantize_weights(layer.filters / weight_scales[:, None, None, None]), np.int8),
            self.add_constant(weight_scales, np.float32),
            self.add_constant(np.zeros(len(weight_scales)), np.int8),
            *self.add_quantized_input(result)[1:],
            self.add_constant((layer.bias / weight_scales / x.scale).round(), np.int32),
            strides=[layer.stride] * 2,
            pads=[layer.padding] * 4,
        )
        return result._replace(name=name)

    def add_residual_block(
        self, x: _QuantizedTensor, first_layer: Convolution, second_layer: Convolution, ranges: tuple[float, ...]
    ) -> _QuantizedTensor:
        """Apply both layers and the shortcut to `x`. `ranges` is a row of `_ACTIVATION_RANGES`."""
        first_max, second_min, second_max, sum_max = ranges
        y = self.add_convolution(self.add_convolution(x, first_layer, first_max), second_layer, second_max, second_min)
        if first_layer.stride == 2:
            # One convolution does the shortcut's 2x2 average pooling and pads its channels with zeros.
            channel_identity = np.eye(*first_layer.filters.shape[:2], dtype=np.float32)
            pooling_filters = channel_identity[:, :, None, None] * np.full((2, 2), 0.25)
            pooling_layer = Convolution(pooling_filters, np.zeros_like(first_layer.bias), stride=2, padding=0)
            x = self.add_convolution(x, pooling_layer, 255 * x.scale)
        padding = x.side - y.side
        if padding:
            pads = self.add_constant([0] * 6 + [padding] * 2, np.int64)
            y = y._replace(name=self.add_node("Pad", y.name, pads, self.add_constant(y.zero_point, np.uint8)))
        result = _QuantizedTensor("", x.side, sum_max / 255)
        name = self.add_node(
            "QLinearAdd",
            *self.add_quantized_input(x),
            *self.add_quantized_input(y),
            *self.add_quantized_input(result)[1:],
            domain="com.microsoft",
        )
        return result._replace(name=name)


def _quantize_weights(filters: Floats) -> Floats:
    """Round with error diffusion along each filter. Neighboring inputs are correlated, so the errors mostly cancel."""
    sums = filters.reshape(len(filters), -1).cumsum(axis=1, dtype=np.float64).round()
    return np.diff(sums, prepend=0).reshape(filters.shape).astype(np.float32)


def _adapt_stem(stem: Convolution, mean: Floats) -> Convolution:
    """Convert the 7x7 stem with stride 2 to a 4x4 one with stride 1, over 2x2 pixel blocks of uncentered input."""
    bias = stem.bias - stem.filters.sum(axis=(2, 3)) @ mean / 256  # exact, because the stem has no padding
    filters = np.pad(stem.filters, [(0, 0), (0, 0), (0, 1), (0, 1)]).reshape(-1, 3, 4, 2, 4, 2)
    return stem._replace(filters=filters.transpose(0, 3, 5, 1, 2, 4).reshape(-1, 12, 4, 4), bias=bias, stride=1)


def quantize_descriptor_model(source_path: Path) -> bytes:
    """Return the serialized ONNX model for dlib's `.dat` file at `source_path`."""
    weights = dlib_reader.read_descriptor_weights(source_path)
    stem, *block_layers = weights.convolutions
    size = align.DLIB.size // 2
    builder = _GraphBuilder()
    x = _QuantizedTensor(builder.add_node("Transpose", "squares", perm=[0, 3, 1, 2]), size, 1 / 256)
    x = builder.add_convolution(x, _adapt_stem(stem, weights.mean), _MAX_STEM_ACTIVATION)
    pooled_name = builder.add_node("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2])
    x = x._replace(name=pooled_name, side=(x.side - 1) // 2)
    for (first_layer, second_layer), ranges in zip(batched(block_layers, 2), _ACTIVATION_RANGES, strict=True):
        x = builder.add_residual_block(x, first_layer, second_layer, ranges)
    features = builder.add_node("DequantizeLinear", *builder.add_quantized_input(x))
    means = builder.add_node("ReduceMean", features, axes=[2, 3], keepdims=0)
    descriptors = builder.add_node("MatMul", means, builder.add_constant(weights.projection.T, np.float32))
    onnx_graph = helper.make_graph(
        builder.nodes,
        "descriptor",
        [helper.make_tensor_value_info("squares", TensorProto.UINT8, ["n", size, size, 12])],
        [helper.make_tensor_value_info(descriptors, TensorProto.FLOAT, ["n", len(weights.projection)])],
        builder.constants,
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(onnx_graph, opset_imports=opsets, ir_version=8).SerializeToString())
