"""Named presets of training settings, and the parsing and merging of the user's overrides."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from curation.config import loader
from curation.errors import FacemillError
from curation.files.run_records import InitKind, get_init_kind
from trainer.registry import BACKBONES, DLIB_BACKBONE, GRAPH_BACKBONE, METHODS, MethodSpec, Overrides
from trainer.settings import TrainingSettings

PRESETS = ("quick", "paper", "released")
DEFAULT_PRESET = "quick"

_QUICK_OVERRIDES = {
    "backbone": DLIB_BACKBONE,
    "mirror": True,
    "optimizer": "adamw",
    "schedule": "cosine",
    "warmup": 0.05,
    "margin": {"scale": 16, "size": 0.3},
    "virface": {"rounds": 2, "over_instances": "mean", "generator_lr": 0.002},
    "webly": {"relation": [256, 8], "replay": True},
}
_RANDOM_INIT_OVERRIDES = {
    "epochs": 60,
    "most_steps": 6000,
    "batch": 64,
    "lr": 0.004,
    "weight_decay": 0.3,
    "data": {"masks": 0.1, "mask_epochs": 10, "jitter": 0.06, "colour": 0.5, "blur": 0.2, "erase": 0.3},
    "virface": {"epochs": 15, "lr": 0.001, "weight": 0.1},
    "webly": {"epochs": 50, "lr": 0.003, "ways": 32, "queries": 1},
}
_FINE_TUNING_OVERRIDES = {
    "epochs": 10,
    "batch": 32,
    "lr": 0.0005,
    "weight_decay": 0,
    "anchor": 3,
    "data": {"masks": 0.7, "jitter": 0.02, "colour": 0.2, "blur": 0.2},
    "virface": {"epochs": 4, "lr": 0.0005, "weight": 0.05},
    "webly": {"epochs": 8, "lr": 0.0004, "ways": 11, "queries": 2, "relation_weight": 0.1},
}
# Any two dlib descriptors have a cosine over 0.7, so the margin is small. Learning rates are relative to each
# parameter's magnitude: see `Backbone.use_relative_lr`.
_DLIB_INIT_OVERRIDES = {
    "lr": 0.005,
    "anchor": 15,
    "anchor_bare": 6,
    "blend": 0.7,
    "margin": {"scale": 64, "size": 0.1},
    "virface": {"lr": 0.005, "kl": 0.001},
    "webly": {"lr": 0.004},
}
# For any other published face embedder. The anchors do most of the work, as a small dataset's labels overfit.
_EMBEDDER_INIT_OVERRIDES = {
    "epochs": 20,
    "frozen": 0.57,
    "whiten": True,
    "lr": 0.003,
    "anchor_bare": 4,
    "anchor_contrast": 0.15,
    "blend": 0.7,
    "margin": {"scale": 16, "weight": 0.05},
    "data": {"colour": 0.3, "prints": 0.4, "borders": 0.3},
    "virface": {"epochs": 11, "rounds": 1, "lr": 0.003, "weight": 0.02},
    "webly": {"epochs": 12, "lr": 0.003},
}
_EMBEDDER_VIRFACE_EPOCHS = 0.5
"""The network is pre-trained already, and only the refining stage has the unlabeled faces' anchors."""

_CPU_STEP_LIMIT = 1200
_CPU_FACE_LIMIT = 12_000
_CPU_BUDGET = 600 * 10**9
"""The step limit times the network's cost."""
_MIN_CPU_STEPS = 300
_MAX_CPU_STEPS = 3000
_CPU_FACES_PER_STEP = 8


def resolve_preset(
    method: str, preset: str, overrides: Overrides, uses_gpu: bool = False, network_cost: int | None = None
) -> TrainingSettings:
    """Return the validated settings of `method`'s `preset` with `overrides` applied.

    `quick` fine-tunes dlib's descriptor, unless `overrides` sets `backbone` or `init`. Without `uses_gpu` it limits the
    steps and faces, in inverse proportion to `network_cost` from `fine_tuning.estimate_cost`, if that is given.
    """
    overrides = normalize_init(overrides)
    if method not in METHODS:
        raise FacemillError(f"There is no method {method!r}. Choose one of {', '.join(METHODS)}.")
    spec = METHODS[method]
    if preset == "quick":
        preset_values = _build_quick_preset(spec, merge_overrides(_QUICK_OVERRIDES, overrides))
        if "anchor" in preset_values and not uses_gpu:
            preset_values = merge_overrides(preset_values, _compute_cpu_limits(network_cost))
    elif preset == "paper":
        preset_values = spec.paper_preset
    elif preset == "released" and spec.released_preset is not None:
        preset_values = merge_overrides(spec.paper_preset, spec.released_preset)
    else:
        choices = "quick or paper" if spec.released_preset is None else "quick, paper or released"
        raise FacemillError(f"{method} has no preset {preset!r}. Choose {choices}.")
    if method == "webly" and _starts_from_single_stream(merge_overrides(preset_values, overrides)):
        preset_values = merge_overrides(preset_values, {"webly.fusion": "gated"})
    return loader.apply_overrides(TrainingSettings(), merge_overrides(preset_values, overrides))


def normalize_init(overrides: Overrides) -> dict[str, Any]:
    """Return `overrides` with the `backbone` that `init` implies. dlib's descriptor is a backbone, not a file."""
    values = merge_overrides(overrides)
    if values.get("init") == DLIB_BACKBONE:
        return values | {"init": None, "backbone": DLIB_BACKBONE}
    return {"backbone": GRAPH_BACKBONE} | values if _get_init_kind(values) == InitKind.ONNX else values


def _get_init_kind(values: Overrides) -> InitKind | None:
    return get_init_kind(init) if isinstance(init := values.get("init"), str) else None


def _starts_from_single_stream(values: Overrides) -> bool:
    """Return whether the unvalidated `values` start from a pre-trained model that is not a run."""
    if values.get("init") is None:
        return str(values.get("backbone")).lower() in (DLIB_BACKBONE, GRAPH_BACKBONE)
    return _get_init_kind(values) != InitKind.RUN


def _compute_cpu_limits(network_cost: int | None) -> Overrides:
    """Return the limits that keep fine-tuning on a CPU to minutes."""
    if network_cost is None:
        return {"most_steps": _CPU_STEP_LIMIT, "data.most_faces": _CPU_FACE_LIMIT}
    step_limit = min(_MAX_CPU_STEPS, max(_MIN_CPU_STEPS, _CPU_BUDGET // network_cost // 50 * 50))
    return {"most_steps": step_limit, "data.most_faces": min(_CPU_FACE_LIMIT, _CPU_FACES_PER_STEP * step_limit)}


def _build_quick_preset(spec: MethodSpec, overrides: Overrides) -> Overrides:
    """Return the `quick` values that suit the `backbone`, `init` and `margin.kind` in the unvalidated `overrides`."""
    backbone = str(overrides["backbone"]).lower()
    is_pretrained = overrides.get("init") is not None or (backbone in BACKBONES and BACKBONES[backbone].is_pretrained)
    is_embedder = backbone == GRAPH_BACKBONE or _get_init_kind(overrides) == InitKind.PYTORCH
    is_embedder |= is_pretrained and backbone != DLIB_BACKBONE and overrides.get("frozen") is not None
    values = merge_overrides(
        _QUICK_OVERRIDES,
        _FINE_TUNING_OVERRIDES if is_pretrained else _RANDOM_INIT_OVERRIDES,
        _DLIB_INIT_OVERRIDES if backbone == DLIB_BACKBONE and not is_embedder else {},
        _EMBEDDER_INIT_OVERRIDES if is_embedder else {},
    )
    values["epochs"] /= spec.stage_count
    if is_embedder and spec.reads_unlabeled and not _is_supervised(overrides):
        values["epochs"] = _EMBEDDER_VIRFACE_EPOCHS
    if isinstance(overrides["margin"], dict) and str(overrides["margin"].get("kind")).lower() == "sphereface":
        values["margin"]["size"] = None  # SphereFace's margin is multiplicative, so the additive size does not apply
    return values


def _is_supervised(overrides: Overrides) -> bool:
    return isinstance(overrides["virface"], dict) and str(overrides["virface"].get("use")).lower() == "supervised"


def merge_overrides(*layers: Overrides) -> dict[str, Any]:
    """Merge `layers` into nested tables, with later layers taking precedence. Keys may be dotted: `margin.scale`."""
    result: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        table, _, subkey = key.partition(".")
        value = {subkey: value} if subkey else value
        if isinstance(value, Mapping):
            value = merge_overrides(result[table] if isinstance(result.get(table), dict) else {}, value)
        result[table] = value
    return result


def parse_overrides(config_path: Path | None, assignments: Sequence[str]) -> dict[str, Any]:
    """Merge the TOML file `config_path` with `KEY=VALUE` `assignments`. A value that is not valid TOML is a string."""
    layers = [loader.read_toml(config_path)] if config_path else []
    for assignment in assignments:
        key, separator, value_text = (token.strip() for token in assignment.partition("="))
        if not (key and separator):
            raise FacemillError(f"--set takes KEY=VALUE, as in --set steps=200, not {assignment!r}.")
        try:
            layers.append({key: tomllib.loads(f"value = {value_text}")["value"]})
        except tomllib.TOMLDecodeError:
            layers.append({key: value_text})
    return merge_overrides(*layers)
