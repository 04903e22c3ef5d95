"""ONNX embedders for tests: variants of the shared MobileFaceNet, and small networks with random weights."""

import json
import shutil
from functools import cached_property

import numpy as np

from curation.faces import model_registry
from curation.faces.embedding.model_metadata import NORMALIZATION_KEY
from tests.support import requirements

SMALL_INPUT_SIZE = 24


def get_mobilefacenet_path():
    return requirements.require_shared_path("models", "mobilefacenet.onnx")


def save_with_normalization(model, path, **normalization):
    model.metadata_props.add(key=NORMALIZATION_KEY, value=json.dumps(normalization))
    path.write_bytes(model.SerializeToString())
    return path


class ModelVariants:
    """Files and a model cache that a test session shares, so that each variant is converted once."""

    def __init__(self, directory):
        self._directory = directory

    @cached_property
    def sface_path(self):
        from benchmarks import model_variants

        return model_variants.write_sface_variant(get_mobilefacenet_path(), self._directory / "sface.onnx")

    def redirect_cache(self, monkeypatch):
        """Use a copy of the user's cache without any embedder's files, so that a rerun converts them again."""
        cache_directory = self._directory / "cache"
        if not cache_directory.exists():
            cache_directory.mkdir()
            for path in model_registry.get_cache_directory().glob("*"):
                if path.is_file() and not path.name.startswith(("onnx-", ".")):
                    shutil.copy(path, cache_directory)
        monkeypatch.setattr(model_registry, "get_cache_directory", lambda: cache_directory)


class SmallNetwork:
    """Builds an ONNX model with seeded random weights. Each `add_` method returns the name of its output."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self._nodes = []
        self._constants = {}

    def add_node(self, operator, *inputs, **attributes):
        """Each of `inputs` is a name, or the value of a constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self._nodes.append((operator, names, f"node_{len(self._nodes)}", attributes))
        return self._nodes[-1][2]

    def add_convolution(self, name, input_count, output_count=8, group=1, stride=1):
        """Its channels differ in scale by a factor of up to 4, as those of trained networks do."""
        shape = (output_count, input_count // group, 3, 3)
        weight = self.rng.normal(size=shape) * self.rng.uniform(0.5, 2, (output_count, 1, 1, 1)) / np.sqrt(9 * shape[1])
        bias = self.rng.normal(0, 0.1, output_count)
        return self.add_node("Conv", name, weight, bias, group=group, pads=[1] * 4, strides=[stride] * 2)

    def add_batch_norm(self, name, channel_count=8):
        scale, variance = self.rng.uniform(0.5, 2, (2, channel_count))
        shift, mean = self.rng.normal(0, 0.2, (2, channel_count))
        return self.add_node("BatchNormalization", name, scale, shift, mean, variance)

    def add_dense_layer(self, name, input_count):
        weight = self.rng.normal(size=(input_count, 16)) / np.sqrt(input_count)
        return self.add_node("Gemm", name, weight, self.rng.normal(0, 0.1, 16), alpha=0.5, beta=2.0)

    def build_model(self, batch_size="n", opset_version=13):
        """Return the model from "images" to the last node's output."""
        from onnx import TensorProto, helper, numpy_helper

        input_shape = [batch_size, 3, SMALL_INPUT_SIZE, SMALL_INPUT_SIZE]
        graph = helper.make_graph(
            [helper.make_node(kind, inputs, [name], **attributes) for kind, inputs, name, attributes in self._nodes],
            "small",
            [helper.make_tensor_value_info("images", TensorProto.FLOAT, input_shape)],
            [helper.make_tensor_value_info(self._nodes[-1][2], TensorProto.FLOAT, [batch_size, "width"])],
            [numpy_helper.from_array(value, name) for name, value in self._constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset_version)], ir_version=7)

    def _add_constant(self, value):
        array = np.asarray(value)
        name = f"constant_{len(self._constants)}"
        self._constants[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name


def build_residual_network(slopes=(0.25,), opset_version=13):
    """Return a model with the layers of an MXNet IResNet. `slopes` are repeated over the channels of each PRelu."""
    network = SmallNetwork()
    slopes = np.resize(np.array(slopes, float), (8, 1, 1))
    stem = network.add_node("PRelu", network.add_batch_norm(network.add_convolution("images", 3, stride=2)), slopes)
    branch = network.add_convolution(network.add_batch_norm(stem), 8, group=4)
    branch = network.add_convolution(network.add_node("PRelu", branch, slopes), 8)
    features = network.add_node("Dropout", network.add_batch_norm(network.add_node("Add", branch, stem)))
    network.add_batch_norm(network.add_dense_layer(network.add_node("Flatten", features), 8 * 12 * 12), 16)
    return network.build_model(opset_version=opset_version)
