"""Converts any ArcFace-style ONNX file to one form, so that no other module depends on its conventions.

The canonical form takes (n, 3, size, size) float32 RGB from -1 to 1, and its only output is (n, dimension). Its weights
are float32 initializers, and batch normalization after a convolution or dense layer is folded into that layer.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, version_converter

from curation.arrays import Floats, split_batches
from curation.errors import FacemillError
from curation.faces import align, model_registry, onnx_sessions
from curation.faces.align import Alignment
from curation.faces.embedding import graph_rewrites, model_metadata, self_test
from curation.faces.embedding.model_metadata import CANONICAL_NORMALIZATION, Normalization
from curation.faces.embedding.onnx_graph import EditableGraph, list_inputs
from curation.faces.embedding.sample_faces import render_sample_crops
from curation.faces.embedding.self_test import ModelRunner, SelfTestResult

type RunnerFactory = Callable[[ModelProto], ModelRunner]

_MIN_OPSET_VERSION = 13
_INPUT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.UINT8)


@dataclass(frozen=True)
class CanonicalModel:
    proto: ModelProto
    alignment: Alignment
    source_normalization: Normalization
    """What the source file takes. `proto` includes the conversion to it."""
    self_test: SelfTestResult
    batch_size: int | None
    """None, unless the graph computes with its fixed batch size in a way that cannot be rewritten."""


class _InputSignature(NamedTuple):
    batch_size: int | None
    size: int | None
    is_channels_last: bool
    is_uint8: bool


def create_onnxruntime_runner(proto: ModelProto) -> ModelRunner:
    return onnx_sessions.create_runner(proto.SerializeToString())


def load_canonical_model(model: str, create_runner: RunnerFactory = create_onnxruntime_runner) -> CanonicalModel:
    """Convert `model`, a registry name or an ONNX path. Raises FacemillError if it is unusable or fails the self-test.

    Nothing is cached. With another `create_runner`, onnxruntime is not imported.
    """
    canonical_model = convert_model(model_registry.locate_embedder(model), create_runner)
    canonical_model.self_test.require_pass(model)
    return canonical_model


def convert_model(path: Path, create_runner: RunnerFactory = create_onnxruntime_runner) -> CanonicalModel:
    """Convert and self-test the file at `path`. A failed self-test is part of the result, not an error."""
    with onnx_sessions.explain_model_errors(path):
        source = onnx.load(path, "protobuf")
        signature = _read_signature(source, path)
        metadata = {entry.key: entry.value for entry in source.metadata_props}
        alignment = align.ARCFACE.resize_to(signature.size or align.ARCFACE.size)
        if model_metadata.ALIGNMENT_KEY in metadata:
            alignment = model_metadata.deserialize_alignment(metadata[model_metadata.ALIGNMENT_KEY])
        crops = render_sample_crops(alignment)
        graph, batch_size, run_model = _adapt_graph(_upgrade_opset(source), signature, alignment.size, create_runner)
        if model_metadata.NORMALIZATION_KEY in metadata:
            normalization = model_metadata.deserialize_normalization(metadata[model_metadata.NORMALIZATION_KEY])
            result = self_test.compute_statistics(run_model(normalization.normalize_crops(crops)))
        else:
            normalization, result = self_test.detect_normalization(run_model, crops)
        _prepend_normalization(graph, normalization)
        proto = graph.build_model([batch_size or "n", 3, alignment.size, alignment.size])
    return CanonicalModel(proto, alignment, normalization, result, batch_size)


def _read_signature(source: ModelProto, path: Path) -> _InputSignature:
    """Describe the input of `source`. Raises FacemillError if its input or output is not a face embedder's."""
    if not source.graph.output:
        raise ValueError("it has no graph")
    inputs = list_inputs(source)
    shape = _read_shape(inputs[0]) if len(inputs) == 1 else []
    if len(shape) != 4 or 3 not in shape[1::2] or inputs[0].type.tensor_type.elem_type not in _INPUT_TYPES:
        raise FacemillError(f"{path} is not a face embedder: it must take one image input of (n, 3, size, size).")
    is_channels_last = shape[1] != 3
    height, width = shape[1:3] if is_channels_last else shape[2:]
    if height != width:
        raise FacemillError(f"{path} has the input shape {shape}. Export it for square faces.")
    output_shape = _read_shape(source.graph.output[0])
    if output_shape[2:] not in ([], [1, 1]):
        raise FacemillError(
            f"{path} is not a face embedder: its output must be (n, width), not {output_shape}. Choose another model."
        )
    return _InputSignature(
        shape[0], height, is_channels_last, inputs[0].type.tensor_type.elem_type == TensorProto.UINT8
    )


def _read_shape(value: onnx.ValueInfoProto) -> list[int | None]:
    """Return the shape of `value`, with None for each dynamic dimension."""
    return [dimension.dim_value if dimension.dim_value > 0 else None for dimension in value.type.tensor_type.shape.dim]


def _upgrade_opset(source: ModelProto) -> ModelProto:
    """Return `source` in `_MIN_OPSET_VERSION`, or unchanged if it is newer or onnx cannot convert it."""
    if any(opset.domain == "" and opset.version < _MIN_OPSET_VERSION for opset in source.opset_import):
        with suppress(RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
            return version_converter.convert_version(source, _MIN_OPSET_VERSION)
    return source


def _adapt_graph(
    source: ModelProto, signature: _InputSignature, size: int, create_runner: RunnerFactory
) -> tuple[EditableGraph, int | None, ModelRunner]:
    """Return the graph in canonical form except for its input range, its fixed batch size if any, and its runner."""
    graph = _simplify_graph(source, signature)
    if signature.batch_size:
        graph_rewrites.generalize_batch_size(graph, signature.batch_size)
    try:
        run_batch = create_runner(graph.build_model(["n", 3, size, size]))
        _verify_batch_independence(run_batch, size)
    except Exception:  # noqa: BLE001  (an error that is not about the batch size is raised again below)
        batch_size = signature.batch_size or 1
        graph = _simplify_graph(source, signature)
        run_batch = create_runner(graph.build_model([batch_size, 3, size, size]))
        return graph, batch_size, lambda images: onnx_sessions.run_fixed_batches(run_batch, images, batch_size)
    return graph, None, lambda images: np.concatenate([run_batch(batch) for batch in split_batches(images, 4)])


def _simplify_graph(source: ModelProto, signature: _InputSignature) -> EditableGraph:
    graph = EditableGraph(source)
    graph_rewrites.convert_to_float32(graph)
    graph_rewrites.remove_identities(graph)
    graph_rewrites.fold_affine_nodes(graph)
    if len(_read_shape(source.graph.output[0])) != 2:
        graph.output_name = graph.add_node("Flatten", graph.output_name)
    if signature.is_uint8:
        graph.prepend_node("Cast", to=TensorProto.UINT8)
        graph.prepend_node("Round")
    if signature.is_channels_last:
        graph.prepend_node("Transpose", perm=[0, 2, 3, 1])
    return graph


def _verify_batch_independence(run_batch: ModelRunner, size: int) -> None:
    """Raise an exception unless an image's output is the same alone and in a batch."""
    images: Floats = np.random.default_rng(0).random((2, 3, size, size), np.float32)
    outputs = run_batch(images)
    single_output = run_batch(images[1:])
    if len(outputs) != 2 or np.linalg.norm(outputs[1:] - single_output) > 1e-3 * np.linalg.norm(single_output):
        raise ValueError("the output depends on the batch")


def _prepend_normalization(graph: EditableGraph, normalization: Normalization) -> None:
    """Convert RGB from -1 to 1 to `normalization` at the start of `graph`."""
    (center,) = CANONICAL_NORMALIZATION.mean
    mean, std = (np.reshape(values, (1, -1, 1, 1)) for values in (normalization.mean, normalization.std))
    graph.prepend_node("Add", graph.add_constant((center - mean) / std))
    graph.prepend_node("Mul", graph.add_constant(center / std))
    graph_rewrites.merge_input_scaling(graph)
    if normalization.channels == "BGR":
        graph.prepend_node("Gather", graph.add_constant([2, 1, 0], np.int64), axis=1)
