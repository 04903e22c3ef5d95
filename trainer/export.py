"""Writes a finished run's weights, ONNX models and model card."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxscript  # noqa: F401  (torch.onnx imports it lazily; if it is missing, fail before training)
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from curation.faces.embedding import model_cache, model_metadata
from curation.files import atomic, run_records
from trainer import checkpoints, model_card, runs
from trainer.backbones import arcface_torch
from trainer.backbones.base import Backbone
from trainer.backbones.resnet import ResNet
from trainer.evaluation.models import EMBEDDER_KEY, THRESHOLD_KEY
from trainer.methods.base import TrainingMethod
from trainer.methods.relation import RelationNetwork
from trainer.methods.webly import Webly

NORMALIZATION = json.dumps({"channels": "RGB", "layout": "NCHW", "mean": 127.5, "std": 127.5})
_OPSET_VERSION = 18


class _EmbedderModule(nn.Module):
    """The graph of `model.onnx`: images to embeddings, and also to features if `output_count` is 2."""

    def __init__(self, network: Backbone, mirror: bool, output_count: int) -> None:
        super().__init__()
        self.network = network
        self.mirror = mirror
        self.output_count = output_count

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.network.embed_images(images, self.mirror)[: self.output_count]


class _RelationScorerModule(nn.Module):
    """The graph of `relation.onnx`: two (n, feature_dim) inputs to (n,) scores from 0 to 1."""

    def __init__(self, relation: RelationNetwork) -> None:
        super().__init__()
        self.relation = relation

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.relation.compute_logits(first, second).sigmoid()


def export_run(run: runs.Run, method: TrainingMethod, result: runs.RunResult) -> None:
    """Write the weights, the ONNX models and the model card into `run.folder`. Moves the network to the CPU."""
    network = method.network.cpu().eval()
    metadata = {
        model_metadata.ALIGNMENT_KEY: model_metadata.serialize_alignment(network.alignment),
        model_metadata.NORMALIZATION_KEY: NORMALIZATION,
        **run_records.build_model_metadata(run, result["kept_start"]),
        **_build_threshold_metadata(result),
    }
    # Class centers and anchors are biometric data of the training people, so they stay in the checkpoint.
    weights = {
        name: tensor for name, tensor in method.state_dict().items() if name.startswith(run_records.WEIGHT_PREFIXES)
    }
    checkpoints.write_tensors(run.folder / runs.WEIGHTS_FILE, weights, metadata)
    if isinstance(network, ResNet) and arcface_torch.is_iresnet(network):
        arcface_torch.save_weights(run.folder / run_records.ARCFACE_TORCH_FILE, network)
    images = torch.zeros(2, 3, network.alignment.size, network.alignment.size)
    output_names = ["embeddings", "features"] if isinstance(method, Webly) else ["embeddings"]
    model = _EmbedderModule(network, method.settings.mirror, len(output_names))
    _write_onnx(run.folder / runs.MODEL_FILE, model, {"images": images}, output_names, metadata)
    if isinstance(method, Webly):
        _export_relation(run.folder, method, result)
    card_text = model_card.render_model_card(run, method, result)
    atomic.write_bytes_atomically(run.folder / runs.MODEL_CARD_FILE, card_text.encode())


def _export_relation(run_directory: Path, method: Webly, result: runs.RunResult) -> None:
    """Write `relation.onnx`. Its metadata identifies `model.onnx`, which must exist already."""
    inputs = {name: torch.ones(2, method.network.feature_dim) for name in ("first", "second")}
    metadata = {
        EMBEDDER_KEY: model_cache.compute_file_id(run_directory / runs.MODEL_FILE),
        **_build_threshold_metadata(result["relation"]),
    }
    model = _RelationScorerModule(method.relation.cpu())
    _write_onnx(run_directory / runs.RELATION_FILE, model, inputs, ["scores"], metadata)


def _build_threshold_metadata(result: Mapping[str, Any] | None) -> dict[str, str]:
    return {THRESHOLD_KEY: repr(result["threshold"])} if result and result["threshold"] is not None else {}


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Hide the exporter's log warnings that torchvision is missing, and a deprecation within PyTorch 2.11."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`isinstance\(treespec, LeafSpec\)` is deprecated", FutureWarning)
            yield
    finally:
        logger.setLevel(previous_level)


def _write_onnx(
    path: Path, model: nn.Module, inputs: dict[str, Tensor], output_names: list[str], metadata: dict[str, str]
) -> None:
    """Export `model` with a dynamic batch size. `inputs` maps each input name to an example tensor."""
    # The exporter infers that further inputs share the first one's batch size, and warns if they name it too.
    dynamic_shapes = [{0: torch.export.Dim.DYNAMIC if index else "n"} for index in range(len(inputs))]
    with _suppress_exporter_warnings():
        program = torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=_OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # the nodes' stack traces contain local file paths
    program.model.metadata_props.update(metadata)
    atomic.write_bytes_atomically(path, program.model_proto.SerializeToString())
