"""What a run starts from: resolves the setting `init`, keeps a copy of a model file in the run, and loads it."""

import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from curation.datasets.format import FrozenDataset
from curation.errors import FacemillError
from curation.faces import model_registry
from curation.files import atomic, hashing, run_records
from curation.files.run_records import InitKind, LineageEntry
from trainer import checkpoints, presets
from trainer.backbones import arcface_torch, fine_tuning
from trainer.backbones.base import Backbone
from trainer.backbones.graph import GraphBackbone, load_initial_graph
from trainer.backbones.resnet import ResNet
from trainer.registry import BACKBONES, DLIB_BACKBONE, GRAPH_BACKBONE, Overrides
from trainer.settings import TrainingSettings


def resolve_settings(method: str, preset: str, overrides: Overrides, dataset: FrozenDataset) -> TrainingSettings:
    """Return the settings of a new run: `presets.resolve_preset`, completed from `init`, `dataset` and the device.

    Raises FacemillError if the model to start from is missing or unusable.
    """
    overrides = presets.merge_overrides(overrides)
    if isinstance(init := overrides.get("init"), str):
        overrides = presets.merge_overrides(_infer_overrides(init, method), overrides)
    elif preset == "quick" and "backbone" not in overrides and dataset.locate_embedder():
        overrides["backbone"] = GRAPH_BACKBONE
    settings = presets.resolve_preset(method, preset, overrides)
    uses_gpu = settings.machine.device != "cpu" and torch.cuda.is_available()
    cost = None
    if settings.backbone == GRAPH_BACKBONE or _get_init_kind(settings) == InitKind.PYTORCH:
        cost = fine_tuning.estimate_cost(build_backbone(resolve_source(settings, dataset)))
    return presets.resolve_preset(method, preset, overrides, uses_gpu, cost)


def resolve_source(settings: TrainingSettings, dataset: FrozenDataset) -> TrainingSettings:
    """Return `settings` with the embedder of `dataset` as `init`, if that is what they start from."""
    if settings.backbone != GRAPH_BACKBONE or settings.init is not None:
        return settings
    embedder_path = dataset.locate_embedder()
    if embedder_path is None:
        raise FacemillError(
            f"The dataset {dataset.directory.name} has no ONNX embedder for backbone {GRAPH_BACKBONE}. Set init to an "
            f"ONNX file or to one of {', '.join(model_registry.EMBEDDERS)}."
        )
    return replace(settings, init=str(embedder_path))


def reject_erased_embedder(settings: TrainingSettings, dataset: FrozenDataset, runs_directory: Path) -> None:
    """Raise FacemillError if `settings` start from the dataset's embedder, which is an erased run's model."""
    if settings.backbone != GRAPH_BACKBONE or settings.init is not None:
        return
    for model_path in runs_directory.glob(f"*/{run_records.MODEL_FILE}"):
        record = run_records.try_read_record(model_path.parent)
        if record and record.erased and hashing.compute_file_sha256(model_path) == dataset.info.get("embedder_sha256"):
            raise FacemillError(
                f"The embedder of the dataset {dataset.directory.name} is the run {record.name}, which trained on data "
                f"that was erased on {record.erased}. Start from another model with --set init, or change "
                "curate.embedder and freeze again."
            )


def build_backbone(settings: TrainingSettings) -> Backbone:
    """Construct the network that `settings.backbone` names. `load_initial_weights` completes it."""
    if settings.backbone == GRAPH_BACKBONE:
        assert settings.init is not None
        return GraphBackbone(settings.init)
    spec = BACKBONES[settings.backbone]
    backbone_class: type[Backbone] = pkgutil.resolve_name(spec.class_path)
    return backbone_class(*spec.arguments)


def load_initial_weights(network: Backbone, settings: TrainingSettings) -> None:
    """Load the weights of `settings.init`, if any, into `network`, and freeze what `settings.frozen` specifies."""
    pretrained_part = network.get_pretrained_part()
    kind = _get_init_kind(settings)
    if kind == InitKind.PYTORCH:
        if not (isinstance(pretrained_part, ResNet) and arcface_torch.is_iresnet(pretrained_part)):
            raise FacemillError(f"{settings.init} fits only a single IResNet. Leave backbone and webly.fusion unset.")
        arcface_torch.load_weights(Path(str(settings.init)), pretrained_part)
    elif kind == InitKind.RUN:
        checkpoints.load_network(Path(str(settings.init)), network, pretrained_part)
    if settings.frozen is not None:
        fine_tuning.prepare_network(pretrained_part, settings.frozen)


def store_initial_model(run_directory: Path, settings: TrainingSettings, dataset: FrozenDataset) -> None:
    """Copy the model that a new run starts from into `run_directory`, unless it is a run's weights or built in."""
    for name in (run_records.INITIAL_GRAPH_FILE, run_records.INITIAL_WEIGHTS_FILE):
        (run_directory / name).unlink(missing_ok=True)
    settings = resolve_source(settings, dataset)
    if settings.backbone == GRAPH_BACKBONE:
        graph = load_initial_graph(str(settings.init))
        atomic.write_bytes_atomically(run_directory / run_records.INITIAL_GRAPH_FILE, graph.SerializeToString())
    elif _get_init_kind(settings) == InitKind.PYTORCH:
        network = build_backbone(settings)
        load_initial_weights(network, settings)
        weights = network.state_dict(prefix=run_records.NETWORK_PREFIX)
        checkpoints.write_tensors(run_directory / run_records.INITIAL_WEIGHTS_FILE, weights)


def use_stored_model(run_directory: Path, settings: TrainingSettings) -> TrainingSettings:
    """Return `settings` with the copy that `store_initial_model` made as `init`, if it made one of the weights."""
    for name in (run_records.INITIAL_GRAPH_FILE, run_records.INITIAL_WEIGHTS_FILE):
        if _get_init_kind(settings) != InitKind.RUN and (run_directory / name).is_file():
            return replace(settings, init=str(run_directory / name))
    return settings


def read_stored_lineage(run_directory: Path) -> list[LineageEntry]:
    """Return the Facemill runs behind the initial graph in `run_directory`, if it has one."""
    if not (path := run_directory / run_records.INITIAL_GRAPH_FILE).is_file():
        return []
    metadata = {entry.key: entry.value for entry in load_initial_graph(str(path)).metadata_props}
    return run_records.parse_model_lineage(metadata)


def describe_source(settings: TrainingSettings) -> str:
    """Return what `settings` start from, for a message to the user."""
    if settings.init is not None:
        return settings.init
    if settings.backbone == GRAPH_BACKBONE:
        return "the dataset's embedder"
    return "dlib's descriptor" if settings.backbone == DLIB_BACKBONE else f"{settings.backbone} with random weights"


def _get_init_kind(settings: TrainingSettings) -> InitKind | None:
    return None if settings.init is None else run_records.get_init_kind(settings.init)


def _infer_overrides(init: str, method: str) -> Mapping[str, Any]:
    """Return the settings that describe the network in `init`, as far as its contents tell."""
    kind = run_records.get_init_kind(init)
    if kind == InitKind.PYTORCH:
        return {"backbone": arcface_torch.detect_backbone(Path(init))}
    if kind == InitKind.ONNX or not (parent := run_records.find_source_run(Path(init))):
        return {}
    overrides = {
        name: parent.settings[name] for name in ("backbone", "frozen") if parent.settings.get(name) is not None
    }
    if method == "webly" and parent.method == "webly":
        overrides["webly"] = {name: parent.settings["webly"][name] for name in ("streams", "fusion")}
    elif method == "webly":
        overrides["webly"] = {"fusion": "gated"}
    return overrides
