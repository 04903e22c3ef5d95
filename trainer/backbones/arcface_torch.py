"""Converts IResNet weights from and to the layout of InsightFace's arcface_torch."""

import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from curation.errors import FacemillError
from curation.files import atomic
from trainer.backbones import blocks
from trainer.backbones.resnet import RESNET_CONFIGS, ResNet

_STEM_NAMES = ("conv1", "bn1", "prelu")
_BLOCK_NAMES = {
    "branch.0": "bn1",
    "branch.1": "conv1",
    "branch.2": "bn2",
    "branch.3": "prelu",
    "branch.4": "conv2",
    "branch.5": "bn3",
    "shortcut.0": "downsample.0",
    "shortcut.1": "downsample.1",
}
_WRAPPER_KEYS = ("state_dict_backbone", "state_dict")
"""Where a training checkpoint holds the network's state dict."""
_KEY_PREFIX_PATTERN = re.compile(r"^(module\.|_orig_mod\.)+")
_IRESNET_NAMES = {
    config.depths: name for name, config in RESNET_CONFIGS.items() if config.build_block is blocks.build_iresnet_block
}
_MAP_SIZE = 7


def detect_backbone(path: Path) -> str:
    """Return the name of the IResNet in the file at `path`. Raises FacemillError if it holds another network."""
    stage_matches = (re.fullmatch(r"layer(\d)\.\d+\.bn3\.weight", key) for key in _read_state_dict(path))
    depths = Counter(match[1] for match in stage_matches if match)
    name = _IRESNET_NAMES.get(tuple(depths[stage] for stage in sorted(depths)))
    if name is None:
        raise _create_layout_error(path, f"one of {', '.join(_IRESNET_NAMES.values())}")
    return name


def load_weights(path: Path, network: ResNet) -> None:
    """Load the arcface_torch file at `path` into `network`. Raises FacemillError if it holds another network."""
    source = _read_state_dict(path)
    try:
        source["features.running_mean"] = source["features.running_mean"].float() - source["fc.bias"]
        source["fc.weight"] = torch.unflatten(source["fc.weight"], 1, (-1, _MAP_SIZE**2)).transpose(1, 2).flatten(1)
        network.load_state_dict({key: source[source_key] for key, source_key in _map_keys(network).items()})
    except (KeyError, RuntimeError) as error:
        raise _create_layout_error(path, f"{network.name} with {network.embedding_dim} outputs") from error


def save_weights(path: Path, network: ResNet) -> None:
    """Write the IResNet `network` as a state dict that arcface_torch's `get_model` loads strictly."""
    state_dict = network.state_dict()
    tensors = {target_key: state_dict[key].contiguous() for key, target_key in _map_keys(network).items()}
    tensors["fc.weight"] = tensors["fc.weight"].unflatten(1, (_MAP_SIZE**2, -1)).transpose(1, 2).flatten(1)
    tensors["fc.bias"] = torch.zeros(network.embedding_dim)
    with atomic.open_staging_path(path) as staging_path, staging_path.open("wb") as file:
        torch.save(tensors, file)


def is_iresnet(network: object) -> bool:
    """Return whether `network` is a single-stream IResNet."""
    return isinstance(network, ResNet) and network.name in _IRESNET_NAMES.values()


def _map_keys(network: ResNet) -> dict[str, str]:
    """Return arcface_torch's key for each key of `network`'s state dict."""
    module_names = {f"body.{index}": name for index, name in enumerate(_STEM_NAMES)}
    depths = RESNET_CONFIGS[network.name].depths
    block_names = [f"layer{stage}.{index}" for stage, depth in enumerate(depths, 1) for index in range(depth)]
    for index, block_name in enumerate(block_names, len(_STEM_NAMES)):
        module_names |= {f"body.{index}.{key}": f"{block_name}.{name}" for key, name in _BLOCK_NAMES.items()}
    module_names |= {f"body.{len(network.body) - 1}": "bn2", "projection.0": "fc", "projection.1": "features"}
    split_keys = {key: key.rpartition(".") for key in network.state_dict()}
    return {key: f"{module_names[module]}.{name}" for key, (module, _, name) in split_keys.items()}


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read the tensors of a PyTorch file, without executing any code that it names."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise FacemillError(f"{path} cannot be read: {error.strerror or error}. Check the setting init.") from error
    except (pickle.UnpicklingError, zipfile.BadZipFile, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise FacemillError(
            f"{path} is not a PyTorch file of tensors alone. It is damaged, or loading it would execute code. Save the "
            "network's state_dict(), or export it to ONNX."
        ) from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _WRAPPER_KEYS if key in content), content)
    items = content.items() if isinstance(content, Mapping) else ()
    return {_KEY_PREFIX_PATTERN.sub("", str(key)): value for key, value in items if isinstance(value, Tensor)}


def _create_layout_error(path: Path, expected_network: str) -> FacemillError:
    return FacemillError(
        f"{path} does not hold {expected_network} in arcface_torch's layout. Export any other network to ONNX, and "
        "set init to that file."
    )
