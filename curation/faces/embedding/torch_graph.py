"""An ONNX graph as a trainable PyTorch module."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from curation.errors import FacemillError
from curation.faces.embedding.torch_operators import OPERATORS, Attributes, UnsupportedNodeError, Value

_WEIGHT_INPUT_INDICES = {"Conv": (1, 2), "Gemm": (1, 2), "MatMul": (1,), "PRelu": (1,), "BatchNormalization": (1, 2)}


class UnsupportedGraphError(FacemillError):
    """The graph has an operator, or a use of one, that `TorchGraph` does not implement."""


@dataclass(frozen=True)
class GraphNode:
    """An ONNX node with one output. An omitted input has the name ""."""

    operator: str
    inputs: tuple[str, ...]
    output: str
    attributes: Attributes

    def run(self, values: Mapping[str, Value]) -> Value:
        """Return the node's output, given the `values` of its inputs by name."""
        try:
            return OPERATORS[self.operator](self.attributes, *(values[name] if name else None for name in self.inputs))
        except UnsupportedNodeError as error:
            raise UnsupportedGraphError(
                f"PyTorch cannot run the model's {self.operator} node {self.output}: {error}."
            ) from error


class TorchGraph(nn.Module):
    """Computes `output_name` of `model`, by default its first output, from its one input, at any batch size.

    Weights, biases and slopes are parameters, in order of first use, and other constants are buffers. BatchNorm always
    uses its stored statistics, and is folded into a preceding Conv or Gemm. A call never synchronizes with the device.
    Raises UnsupportedGraphError if the output depends on an operator that is not in `OPERATORS`.
    """

    def __init__(self, model: onnx.ModelProto, output_name: str | None = None) -> None:
        super().__init__()
        graph = model.graph
        constants = {tensor.name: _to_value(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
        graph_input = next(value for value in graph.input if value.name not in constants)
        self.input_name: str = graph_input.name
        self.output_name: str = output_name or graph.output[0].name
        nodes = _fold_constants(_read_nodes(graph, self.output_name), constants)
        nodes = _fold_batch_norms(nodes, constants, self.output_name)
        fixed_batch_size = graph_input.type.tensor_type.shape.dim[0].dim_value
        self.nodes = [_mark_batch_reshape(node, constants, fixed_batch_size) for node in nodes]
        self._last_use_indices = {name: index for index, node in enumerate(nodes) for name in node.inputs}
        self._host_values: dict[str, Value] = {}
        self._attribute_names: dict[str, str] = {}
        for node in nodes:
            for input_index, name in enumerate(node.inputs):
                if name in constants:
                    is_weight = input_index in _WEIGHT_INPUT_INDICES.get(node.operator, ())
                    self._register_constant(name, constants.pop(name), is_weight)

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_values(images, [self.output_name])[0]

    def compute_values(
        self,
        images: Tensor,
        names: Sequence[str],
        transform_output: Callable[[GraphNode, Value], Value] | None = None,
    ) -> list[Tensor]:
        """Return the values `names` for `images`. `transform_output` may replace each node's output before its use."""
        values = self._host_values | {name: getattr(self, key) for name, key in self._attribute_names.items()}
        values[self.input_name] = images
        for index, node in enumerate(self.nodes):
            output = node.run(values)
            values[node.output] = transform_output(node, output) if transform_output else output
            for name in node.inputs:
                if self._last_use_indices[name] == index and name not in names:
                    values.pop(name, None)
        return [values[name] for name in names]

    def get_parameters(self, node: GraphNode) -> list[nn.Parameter]:
        """Return the parameters among the inputs of `node`, in order."""
        tensors = (getattr(self, self._attribute_names[name]) for name in node.inputs if name in self._attribute_names)
        return [tensor for tensor in tensors if isinstance(tensor, nn.Parameter)]

    def _register_constant(self, name: str, value: Value, is_weight: bool) -> None:
        if not isinstance(value, Tensor):
            self._host_values[name] = value
            return
        attribute_name = self._attribute_names[name] = f"tensor_{len(self._attribute_names)}"
        if is_weight:
            self.register_parameter(attribute_name, nn.Parameter(value.contiguous().clone()))
        else:
            self.register_buffer(attribute_name, value.contiguous().clone())


def _to_value(array: np.ndarray) -> Value:
    """Return a floating-point array as a float32 tensor. Scalars and integers stay on the host."""
    return torch.from_numpy(array.astype(np.float32)) if array.ndim and array.dtype.kind == "f" else array


def _read_nodes(graph: onnx.GraphProto, output_name: str) -> list[GraphNode]:
    """Return the nodes that `output_name` depends on, in the graph's order."""
    required_names = {output_name}
    nodes = []
    unsupported_operators = set()
    for node in reversed(graph.node):
        if required_names.isdisjoint(filter(None, node.output)):
            continue
        required_names.update(node.input)
        if node.domain not in ("", "ai.onnx") or node.op_type not in (*OPERATORS, "Constant"):
            unsupported_operators.add(node.op_type)
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        nodes.append(GraphNode(node.op_type, tuple(node.input), node.output[0], attributes))
    if unsupported_operators:
        raise UnsupportedGraphError(
            f"The model has ONNX operators that Facemill cannot run in PyTorch: "
            f"{', '.join(sorted(unsupported_operators))}. Use a convolutional model that is not quantized."
        )
    return nodes[::-1]


def _fold_constants(nodes: list[GraphNode], constants: dict[str, Value]) -> list[GraphNode]:
    """Add to `constants` the outputs of the nodes that do not depend on the input, and return the other nodes."""
    remaining_nodes = []
    for node in nodes:
        if node.operator == "Constant":
            (value,) = node.attributes.values()
            is_tensor = isinstance(value, onnx.TensorProto)
            constants[node.output] = _to_value(numpy_helper.to_array(value) if is_tensor else np.array(value))
        elif all(name in constants for name in node.inputs if name):
            output = node.run(constants)
            constants[node.output] = output if isinstance(output, Tensor) else _to_value(np.asarray(output))
        else:
            remaining_nodes.append(node)
    return remaining_nodes


def _fold_batch_norms(nodes: list[GraphNode], constants: dict[str, Value], output_name: str) -> list[GraphNode]:
    """Merge each BatchNorm into the Conv or Gemm that only it reads. The merged weights are added to `constants`."""
    use_counts = Counter([output_name, *(name for node in nodes for name in node.inputs)])
    nodes_by_output: dict[str, GraphNode] = {}
    for node in nodes:
        producer = nodes_by_output.get(node.inputs[0])
        if (
            node.operator == "BatchNormalization"
            and producer is not None
            and producer.operator in ("Conv", "Gemm")
            and use_counts[producer.output] == 1
            and all(name in constants for name in producer.inputs[1:] + node.inputs[1:] if name)
        ):
            del nodes_by_output[producer.output]
            nodes_by_output[node.output] = _merge_batch_norm(producer, node, constants)
        else:
            nodes_by_output[node.output] = node
    return list(nodes_by_output.values())


def _merge_batch_norm(layer: GraphNode, batch_norm: GraphNode, constants: dict[str, Value]) -> GraphNode:
    # Named after their sources, so that the two passes of a mirrored model still share them.
    weight_name, bias_name = (f"{layer.inputs[1]}+{batch_norm.inputs[1]}/{role}" for role in ("weight", "bias"))
    scale, shift, mean, variance = (constants[name] for name in batch_norm.inputs[1:])
    factor = scale / (variance + batch_norm.attributes.get("epsilon", 1e-5)).sqrt()
    weight = constants[layer.inputs[1]]
    bias = torch.as_tensor(constants[layer.inputs[2]]).reshape(-1) if any(layer.inputs[2:]) else 0
    attributes = dict(layer.attributes)
    if layer.operator == "Gemm":
        weight = attributes.pop("alpha", 1) * (weight if attributes.get("transB") else weight.T)
        bias = attributes.pop("beta", 1) * bias
        attributes["transB"] = 1
    constants[weight_name] = weight * factor.view(-1, *[1] * (weight.dim() - 1))
    constants[bias_name] = (bias - mean) * factor + shift
    return GraphNode(layer.operator, (layer.inputs[0], weight_name, bias_name), batch_norm.output, attributes)


def _mark_batch_reshape(node: GraphNode, constants: Mapping[str, Value], fixed_batch_size: int) -> GraphNode:
    """Mark a Reshape to a constant shape that starts with the batch size at export: `fixed_batch_size`, or else 1."""
    shape = constants.get(node.inputs[1]) if node.operator == "Reshape" else None
    if shape is not None and len(shape) > 1 and shape[0] == (fixed_batch_size or 1):
        return replace(node, attributes={**node.attributes, "keeps_batch": True})
    return node
