"""Any ONNX face embedder as a backbone."""

from functools import lru_cache, partial
from pathlib import Path

import onnx
import torch
from torch import Tensor

from curation.arrays import Floats
from curation.errors import FacemillError
from curation.faces import model_registry, onnx_sessions
from curation.faces.embedding import canonical_model, model_cache, model_metadata
from curation.faces.embedding.onnx_graph import EditableGraph
from curation.faces.embedding.self_test import ModelRunner
from curation.faces.embedding.torch_graph import GraphNode, TorchGraph
from curation.faces.embedding.torch_operators import Value
from curation.files import hashing, run_records
from trainer.backbones.base import Backbone, MapTransform

_DESCRIPTION_KEY = "facemill.source"
"""Metadata of a run's initial graph: the model card's description of the file that it was converted from."""


class GraphBackbone(Backbone):
    """The graph that `load_initial_graph` returns for `init`. Its features are its embeddings."""

    def __init__(self, init: str) -> None:
        super().__init__()
        model = load_initial_graph(init)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.source_description = metadata[_DESCRIPTION_KEY]
        self.alignment = model_metadata.deserialize_alignment(metadata[model_metadata.ALIGNMENT_KEY])
        self.graph = TorchGraph(model)
        with torch.no_grad():
            self.embedding_dim = self.feature_dim = self.graph(self.create_probe_images()).shape[1]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = self.graph(images)
        return embeddings, embeddings

    def run_with_transform(self, images: Tensor, transform_map: MapTransform) -> tuple[Tensor, Tensor]:
        def transform_output(node: GraphNode, value: Value) -> Value:
            return transform_map(node.output, value) if node.operator in ("PRelu", "Relu", "Add") else value

        (embeddings,) = self.graph.compute_values(images, [self.graph.output_name], transform_output)
        return embeddings, embeddings


def load_initial_graph(init: str) -> onnx.ModelProto:
    """Return the canonical graph of `init`: a registry name, an ONNX file, or a run that started from one, or its file.

    Raises FacemillError if it is missing, has an unsupported operator, or fails the self-test.
    """
    path = model_registry.locate_embedder(init)
    if not path.exists():
        raise FacemillError(f"There is nothing at {path} to start from. Check the setting init.")
    is_run_file = path.name == run_records.INITIAL_GRAPH_FILE and (path.parent / run_records.RECORD_FILE).is_file()
    if not (path.is_dir() or path.suffix == ".safetensors" or is_run_file):
        return _convert_model(path, init, model_cache.compute_file_id(path))
    graph_path = (path if path.is_dir() else path.parent) / run_records.INITIAL_GRAPH_FILE
    if not graph_path.is_file():
        raise FacemillError(
            f"{path} has no {run_records.INITIAL_GRAPH_FILE} with it, which backbone onnx needs. Set init to the run's "
            f"whole directory or its {run_records.MODEL_FILE}, or set backbone as in that run."
        )
    with onnx_sessions.explain_model_errors(graph_path):
        return onnx.load(graph_path, "protobuf")


@lru_cache(1)
def _convert_model(path: Path, init: str, _file_id: str) -> onnx.ModelProto:
    """`_file_id` is part of the cache key, so that a replaced file is converted again."""
    converted = canonical_model.convert_model(path, _create_runner)
    converted.self_test.require_pass(init)
    model = converted.proto
    if converted.batch_size:
        raise FacemillError(
            f"{init} computes with a fixed batch size of {converted.batch_size}, so it cannot be trained. Export it "
            "with a dynamic batch size."
        )
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if run_records.DATASET_KEY in metadata:
        graph = EditableGraph(model)
        _remove_mirrored_pass(graph)
        model = graph.build_model(["n", 3, converted.alignment.size, converted.alignment.size])
    new_metadata = {
        model_metadata.ALIGNMENT_KEY: model_metadata.serialize_alignment(converted.alignment),
        _DESCRIPTION_KEY: _describe_file(path),
    }
    onnx.helper.set_model_props(model, metadata | new_metadata)
    return model


def _create_runner(model: onnx.ModelProto) -> ModelRunner:
    """Run `model` in PyTorch, which a GPU node has, and which the self-test then covers too."""
    return partial(_run_graph, TorchGraph(model).to(memory_format=torch.channels_last))


@torch.no_grad()
def _run_graph(graph: TorchGraph, images: Floats) -> Floats:
    outputs: Floats = graph(torch.from_numpy(images).contiguous(memory_format=torch.channels_last)).numpy()
    return outputs


def _remove_mirrored_pass(graph: EditableGraph) -> None:
    """Remove the embedding of the flipped image from a model that was exported with the setting `mirror`."""
    mirrored_names = set[str]()
    for node in graph.nodes:
        is_mirrored = [name in mirrored_names for name in node.input]
        if node.op_type == "Add" and is_mirrored == [False, True] and node.input[0] not in graph.constants:
            graph.replace_uses(node.output[0], node.input[0])
            return
        if any(is_mirrored) or (node.op_type == "Slice" and node.input[0] == graph.input_name):
            mirrored_names.update(node.output)


def _describe_file(path: Path) -> str:
    digest = hashing.compute_file_sha256(path)
    for name, model in model_registry.EMBEDDERS.items():
        if model.sha256 == digest:
            return f"`{name}` ({model.license})"
    return f"the ONNX model with the SHA-256 `{digest}` (its terms apply)"
