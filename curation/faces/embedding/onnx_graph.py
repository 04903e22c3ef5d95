"""An editable form of an ONNX model that has one input and one output."""

from collections import Counter
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper


def get_attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    values = (helper.get_attribute_value(attribute) for attribute in node.attribute if attribute.name == name)
    return next(values, default)


class EditableGraph:
    """The nodes of `model` in topological order, and its constants as arrays. Only its first output is kept."""

    def __init__(self, model: ModelProto) -> None:
        self.constants: dict[str, NDArray[Any]] = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer
        }
        self.nodes: list[NodeProto] = []
        for node in model.graph.node:
            if node.op_type == "Constant" and (tensor := get_attribute(node, "value")) is not None:
                self.constants[node.output[0]] = numpy_helper.to_array(tensor)
            else:
                self.nodes.append(NodeProto.FromString(node.SerializeToString()))
        self.input_name: str = list_inputs(model)[0].name
        self.output_name: str = model.graph.output[0].name
        self.opsets: dict[str, int] = {opset.domain: opset.version for opset in model.opset_import}
        self._source = model
        self._used_names = {self.input_name, *self.constants, *(name for node in self.nodes for name in node.output)}

    def create_name(self) -> str:
        """Return a name that no value has."""
        index = len(self._used_names)
        while (name := f"value_{index}") in self._used_names:
            index += 1
        self._used_names.add(name)
        return name

    def add_constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = self.create_name()
        self.constants[name] = np.asarray(value, dtype)
        return name

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        name = self.create_name()
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def prepend_node(self, operator: str, *constants: str, **attributes: Any) -> None:
        """Apply `operator` to the input before all other nodes."""
        name = self.create_name()
        self.nodes.insert(0, helper.make_node(operator, [name, *constants], [self.input_name], **attributes))
        self.input_name = name

    def replace_uses(self, name: str, new_name: str) -> None:
        for node in self.nodes:
            node.input[:] = [new_name if input_name == name else input_name for input_name in node.input]
        if self.output_name == name:
            self.output_name = new_name

    def count_uses(self) -> Counter[str]:
        """Return how often each value is read, by a node or as the output."""
        return Counter([self.output_name, *(name for node in self.nodes for name in _list_node_inputs(node))])

    def remove_unused(self) -> None:
        """Remove the nodes and constants that the output does not depend on."""
        required_names = {self.output_name}
        required_nodes = []
        for node in reversed(self.nodes):
            if required_names.intersection(node.output):
                required_nodes.append(node)
                required_names.update(_list_node_inputs(node))
        self.nodes = required_nodes[::-1]
        self.constants = {name: value for name, value in self.constants.items() if name in required_names}

    def build_model(self, input_shape: list[int | str], input_type: int = TensorProto.FLOAT) -> ModelProto:
        """Return the model, with the source's metadata and a float output of (batch, dimension)."""
        self.remove_unused()
        graph = helper.make_graph(
            self.nodes,
            "embedder",
            [helper.make_tensor_value_info(self.input_name, input_type, input_shape)],
            [helper.make_tensor_value_info(self.output_name, TensorProto.FLOAT, [input_shape[0], "dimension"])],
            [numpy_helper.from_array(value, name) for name, value in self.constants.items()],
        )
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*opset) for opset in self.opsets.items()],
            ir_version=max(self._source.ir_version, onnx.IR_VERSION_2020_5_8),
            functions=self._source.functions,
        )
        model.metadata_props.extend(self._source.metadata_props)
        return model


def list_inputs(model: ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs of `model`, without the initializers that old exporters list among them."""
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in initializer_names]


def _list_node_inputs(node: NodeProto) -> list[str]:
    """Return the values that `node` reads, including those that its subgraphs do."""
    inner_nodes = [inner_node for attribute in node.attribute for inner_node in attribute.g.node]
    return [*node.input, *(name for inner_node in inner_nodes for name in _list_node_inputs(inner_node))]
