"""ONNX operators as PyTorch functions. Each takes the node's attributes, then its inputs, and returns its first output.

Shapes, indices and scalars are NumPy arrays on the host, so that no operator synchronizes with the device.
"""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

type Attributes = Mapping[str, Any]
type Value = Any
"""A Tensor, or a NumPy array. Arrays of dimensions have dtype object, so that they can hold symbolic sizes."""

_CONVOLUTION_DIMENSIONS = 2


class UnsupportedNodeError(ValueError):
    """A supported operator has an attribute or an input that is not supported."""


def _to_list(values: Value) -> list[Any]:
    return list(np.asarray(values).reshape(-1).tolist())


def _to_operand(value: Value) -> Value:
    """Return a host scalar as a Python number, and a Tensor or None unchanged."""
    return value.item() if isinstance(value, np.ndarray) else value


def _get_axes(attributes: Attributes, axes: Value) -> list[int]:
    """Return the axes of an operator that took them as an attribute in early opsets, and takes an input now."""
    return _to_list(attributes.get("axes", []) if axes is None else axes)


def _resolve_padding(attributes: Attributes, x: Tensor, kernel_shape: list[int]) -> list[int]:
    """Return the (top, left, bottom, right) padding of a convolution or a pooling."""
    if len(kernel_shape) != _CONVOLUTION_DIMENSIONS:
        raise UnsupportedNodeError(f"its kernel has the shape {kernel_shape}, and only 2-D kernels are supported")
    mode = attributes.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        return list(attributes.get("pads", [0] * 4))
    window = zip(
        x.shape[2:], kernel_shape, attributes.get("strides", (1, 1)), attributes.get("dilations", (1, 1)), strict=True
    )
    totals = [
        max(0, (math.ceil(length / stride) - 1) * stride + (kernel - 1) * dilation + 1 - length)
        for length, kernel, stride, dilation in window
    ]
    smaller = [total // 2 for total in totals]
    larger = [total - total // 2 for total in totals]
    return smaller + larger if mode == b"SAME_UPPER" else larger + smaller


def _apply_padding(x: Tensor, padding: list[int], value: float) -> tuple[Tensor, list[int]]:
    """Pad `x` if `padding` is asymmetric. Return it with the symmetric padding that is still to be applied."""
    top, left, bottom, right = padding
    if (top, left) == (bottom, right):
        return x, [top, left]
    return functional.pad(x, (left, right, top, bottom), value=value), [0, 0]


def _run_conv(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, padding = _apply_padding(x, _resolve_padding(attributes, x, list(weight.shape[2:])), 0)
    strides = attributes.get("strides", 1)
    return functional.conv2d(
        x, weight, bias, strides, padding, attributes.get("dilations", 1), attributes.get("group", 1)
    )


def _run_max_pool(attributes: Attributes, x: Tensor) -> Tensor:
    kernel_shape = attributes["kernel_shape"]
    x, padding = _apply_padding(x, _resolve_padding(attributes, x, kernel_shape), -math.inf)
    strides = attributes.get("strides", 1)
    ceil_mode = bool(attributes.get("ceil_mode"))
    return functional.max_pool2d(x, kernel_shape, strides, padding, attributes.get("dilations", 1), ceil_mode)


def _run_average_pool(attributes: Attributes, x: Tensor) -> Tensor:
    kernel_shape = attributes["kernel_shape"]
    counts_padding = bool(attributes.get("count_include_pad"))
    padding = _resolve_padding(attributes, x, kernel_shape)
    if padding[:2] != padding[2:] and not counts_padding:
        raise UnsupportedNodeError(f"its pads {padding} are asymmetric, and count_include_pad is 0")
    x, padding = _apply_padding(x, padding, 0)
    ceil_mode = bool(attributes.get("ceil_mode"))
    return functional.avg_pool2d(x, kernel_shape, attributes.get("strides", 1), padding, ceil_mode, counts_padding)


def _run_batch_norm(
    attributes: Attributes, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    """Normalize by the stored statistics, in training too."""
    return functional.batch_norm(x, mean, variance, scale, bias, eps=attributes.get("epsilon", 1e-5))


class _FixedSlopePRelu(torch.autograd.Function):
    """PReLU with no gradient for its slopes. On a CPU, PyTorch's own backward pass is not vectorized."""

    @staticmethod
    def forward(context: Any, x: Tensor, slopes: Tensor) -> Tensor:
        context.save_for_backward(x, slopes)
        return functional.prelu(x, slopes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, slopes = context.saved_tensors
        positive_gradient: Tensor = torch.ops.aten.threshold_backward(gradient, x, 0)
        return positive_gradient.lerp_(gradient, slopes.view(-1, *[1] * (x.dim() - 2))), None


def _run_prelu(_: Attributes, x: Tensor, slope: Value) -> Tensor:
    if not isinstance(slope, Tensor):
        return functional.leaky_relu(x, slope.item())
    if slope.numel() not in (1, x.shape[1]):
        raise UnsupportedNodeError(f"its slope has the shape {list(slope.shape)}, not one value per channel")
    slopes = slope.reshape(-1).to(x.dtype)
    if x.is_cpu and x.requires_grad and not slopes.requires_grad and not torch.compiler.is_compiling():
        return cast(Tensor, _FixedSlopePRelu.apply(x, slopes))
    return functional.prelu(x, slopes)


def _run_gemm(attributes: Attributes, x: Tensor, weight: Tensor, bias: Value = None) -> Tensor:
    x = x.T if attributes.get("transA") else x.flatten(1)
    weight = weight if attributes.get("transB") else weight.T
    alpha = attributes.get("alpha", 1)
    beta = attributes.get("beta", 1)
    if alpha == 1 and (bias is None or (beta == 1 and bias.shape == weight.shape[:1])):
        return functional.linear(x, weight, bias)
    product: Tensor = alpha * functional.linear(x, weight)
    return product if bias is None else product.add(_to_operand(bias), alpha=beta)


def _run_matmul(_: Attributes, first: Tensor, second: Tensor) -> Tensor:
    return functional.linear(first, second.T) if second.dim() == 2 else first @ second


def _run_binary(function: Callable[[Value, Value], Value], _: Attributes, first: Value, second: Value) -> Value:
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return function(_to_operand(first), _to_operand(second))
    if function is operator.truediv and first.dtype.kind != "f":
        function = operator.floordiv
    return np.asarray(function(first, second), np.result_type(first, second))


def _run_clip(attributes: Attributes, x: Tensor, minimum: Value = None, maximum: Value = None) -> Tensor:
    minimum = attributes.get("min", _to_operand(minimum))
    maximum = attributes.get("max", _to_operand(maximum))
    return x if minimum is None and maximum is None else x.clamp(minimum, maximum)


def _run_reduction(function: Callable[..., Tensor], attributes: Attributes, x: Tensor, axes: Value = None) -> Tensor:
    dimensions = _get_axes(attributes, axes) or list(range(x.dim()))
    return function(x, dim=dimensions, keepdim=bool(attributes.get("keepdims", 1)))


def _run_flatten(attributes: Attributes, x: Tensor) -> Tensor:
    return x.reshape(-1, math.prod(x.shape[attributes.get("axis", 1) :]))


def _run_reshape(attributes: Attributes, x: Value, shape: Value) -> Value:
    """Reshape `x`. The attribute `keeps_batch` marks a `shape` whose first length is a fixed batch size."""
    lengths = [
        x.shape[axis] if isinstance(length, int) and length == 0 else length
        for axis, length in enumerate(_to_list(shape))
    ]
    if attributes.get("keeps_batch"):
        lengths[0] = x.shape[0]
    return x.reshape(lengths)


def _run_squeeze(attributes: Attributes, x: Value, axes: Value = None) -> Value:
    first_axis = 1 if isinstance(x, Tensor) else 0  # a batch of one face keeps its axis
    default_axes = (axis for axis in range(first_axis, x.ndim) if x.shape[axis] == 1)
    return x.squeeze(tuple(_get_axes(attributes, axes) or default_axes))


def _run_unsqueeze(attributes: Attributes, x: Value, axes: Value = None) -> Value:
    new_axes = _get_axes(attributes, axes)
    shape = list(x.shape)
    for axis in sorted(axis % (x.ndim + len(new_axes)) for axis in new_axes):
        shape.insert(axis, 1)
    return x.reshape(shape)


def _run_transpose(attributes: Attributes, x: Tensor) -> Tensor:
    return x.permute(attributes.get("perm", list(reversed(range(x.dim())))))


def _run_concat(attributes: Attributes, *values: Value) -> Value:
    if isinstance(values[0], Tensor):
        return torch.cat(values, attributes["axis"])
    return np.concatenate(values, attributes["axis"])


def _run_slice(
    attributes: Attributes, x: Value, starts: Value = None, ends: Value = None, axes: Value = None, steps: Value = None
) -> Value:
    starts = _to_list(attributes.get("starts", starts))
    ends = _to_list(attributes.get("ends", ends))
    axes = _get_axes(attributes, axes) or range(len(starts))
    steps = [1] * len(starts) if steps is None else _to_list(steps)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if step < 0 and isinstance(x, Tensor):  # PyTorch has no negative steps
            x, start, end, step = x.flip(axis), -1 - start, -1 - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


def _run_gather(attributes: Attributes, x: Value, indices: Value) -> Value:
    axis = attributes.get("axis", 0)
    if not isinstance(x, Tensor):
        return np.asarray(np.take(x, indices.astype(np.int64), axis), x.dtype)
    if indices.ndim > 1:
        raise UnsupportedNodeError(f"its indices have {indices.ndim} dimensions, and at most 1 is supported")
    selections = [x.select(axis, index) for index in _to_list(indices)]
    return torch.stack(selections, axis) if indices.ndim else selections[0]


def _run_pad(attributes: Attributes, x: Tensor, pads: Value = None, value: Value = None, axes: Value = None) -> Tensor:
    if (mode := attributes.get("mode", b"constant")) != b"constant" or axes is not None:
        raise UnsupportedNodeError(f"its mode is {mode.decode()}, and only constant padding of all axes is supported")
    lengths = _to_list(attributes.get("pads", pads))
    padding = [length for axis in reversed(range(x.dim())) for length in lengths[axis :: x.dim()]]
    return functional.pad(x, padding, value=attributes.get("value", _to_operand(value)))


def _run_shape(attributes: Attributes, x: Value) -> Value:
    return np.array(list(x.shape)[attributes.get("start") : attributes.get("end")], object)


def _run_expand(_: Attributes, x: Value, shape: Value) -> Value:
    result_shape = torch.broadcast_shapes(x.shape, _to_list(shape))  # type: ignore[no-untyped-call]
    return x.expand(result_shape) if isinstance(x, Tensor) else np.broadcast_to(x, result_shape)


def _run_cast(attributes: Attributes, x: Value) -> Value:
    """Cast a host value. A tensor keeps its floating-point type, which autocast selects."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(attributes["to"])
    if not isinstance(x, Tensor):
        return x if x.dtype == object and dtype.kind == "i" else x.astype(dtype)
    if dtype.kind != "f":
        raise UnsupportedNodeError(f"it casts an activation to {dtype}")
    return x


OPERATORS: dict[str, Callable[..., Value]] = {
    "Add": partial(_run_binary, operator.add),
    "AveragePool": _run_average_pool,
    "BatchNormalization": _run_batch_norm,
    "Cast": _run_cast,
    "Clip": _run_clip,
    "Concat": _run_concat,
    "Conv": _run_conv,
    "Div": partial(_run_binary, operator.truediv),
    "Dropout": lambda _, x, *_options: x,
    "Expand": _run_expand,
    "Flatten": _run_flatten,
    "Gather": _run_gather,
    "Gemm": _run_gemm,
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "Identity": lambda _, x: x,
    "LeakyRelu": lambda attributes, x: functional.leaky_relu(x, attributes.get("alpha", 0.01)),
    "LpNormalization": lambda attributes, x: functional.normalize(
        x, attributes.get("p", 2), attributes.get("axis", -1)
    ),
    "MatMul": _run_matmul,
    "MaxPool": _run_max_pool,
    "Mul": partial(_run_binary, operator.mul),
    "Neg": lambda _, x: -x,
    "PRelu": _run_prelu,
    "Pad": _run_pad,
    "Pow": partial(_run_binary, operator.pow),
    "ReduceL2": partial(_run_reduction, torch.linalg.vector_norm),
    "ReduceMean": partial(_run_reduction, torch.mean),
    "ReduceSum": partial(_run_reduction, torch.sum),
    "Relu": lambda _, x: x.relu(),
    "Reshape": _run_reshape,
    "Shape": _run_shape,
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Slice": _run_slice,
    "Sqrt": lambda _, x: x**0.5,
    "Squeeze": _run_squeeze,
    "Sub": partial(_run_binary, operator.sub),
    "Transpose": _run_transpose,
    "Unsqueeze": _run_unsqueeze,
}
