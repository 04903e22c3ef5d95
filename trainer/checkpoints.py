"""Reads and writes checkpoints and weights as safetensors files, which cannot contain code."""

import os
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.amp import GradScaler

from curation.errors import FacemillError
from curation.files import atomic
from curation.files.run_records import NETWORK_PREFIX
from trainer import runs

_OPTIMIZER_PREFIX = "optimizer."
_SCALER_PREFIX = "scaler."


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write `tensors` to disk, replacing `path` atomically."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic.open_staging_path(path) as temporary_path:
        save_file(cpu_tensors, temporary_path, metadata)
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())


def save_checkpoint(
    path: Path, step: int, method: nn.Module, optimizer: torch.optim.Optimizer, scaler: GradScaler | None = None
) -> None:
    """Write `step` and the state of `method`, `optimizer` and `scaler`. Steps are seeded, so no RNG state is needed."""
    tensors = method.state_dict() | {"step": torch.tensor(step)}
    if scaler is not None:
        tensors |= {f"{_SCALER_PREFIX}{key}": torch.tensor(value) for key, value in scaler.state_dict().items()}
    for name, parameter in method.named_parameters():
        state = optimizer.state.get(parameter, {})
        tensors |= {f"{_OPTIMIZER_PREFIX}{name}/{key}": tensor for key, tensor in state.items() if tensor is not None}
    write_tensors(path, tensors)


def restore_checkpoint(
    path: Path, method: nn.Module, optimizer: torch.optim.Optimizer, scaler: GradScaler | None = None
) -> int:
    """Load the checkpoint at `path` into `method`, `optimizer` and `scaler`, and return its count of completed steps.

    Only a float16 run saves a scaler's state, and the precision may change when a run resumes.
    """
    tensors = _read_tensors(path)
    scaler_names = [name for name in tensors if name.startswith(_SCALER_PREFIX)]
    scaler_state = {name.removeprefix(_SCALER_PREFIX): tensors.pop(name).item() for name in scaler_names}
    if scaler is not None:
        scaler.load_state_dict(scaler.state_dict() | scaler_state)
    optimizer_tensors = {name: tensors.pop(name) for name in list(tensors) if name.startswith(_OPTIMIZER_PREFIX)}
    expected_shapes = {name: tensor.shape for name, tensor in method.state_dict().items()} | {"step": ()}
    if {name: tensor.shape for name, tensor in tensors.items()} != expected_shapes:
        raise FacemillError(
            f"{path} is not this run's checkpoint: its tensor names or shapes differ. Restore the original file, or "
            "delete it to start again."
        )
    step = int(tensors.pop("step"))
    method.load_state_dict(tensors)
    for name, tensor in optimizer_tensors.items():
        parameter_name, state_key = name.removeprefix(_OPTIMIZER_PREFIX).split("/")
        parameter = method.get_parameter(parameter_name)
        # A fused optimizer reads a parameter and its state as flat memory, so their memory formats must be equal.
        if tensor.dim():
            optimizer.state[parameter][state_key] = torch.empty_like(parameter).copy_(tensor)
        else:
            optimizer.state[parameter][state_key] = tensor.to(parameter.device, copy=True)
    return step


def load_network(source: Path, network: nn.Module, part: nn.Module | None = None) -> None:
    """Load `network`'s weights from `source`: a run directory, a weights file or a checkpoint. Heads are ignored.

    If `source` holds only the weights of the submodule `part`, the rest of `network` is unchanged.
    """
    if not source.exists():
        raise FacemillError(f"There is nothing at {source} to start from. Set init to a run or a safetensors file.")
    if source.is_dir():
        source /= runs.WEIGHTS_FILE if (source / runs.WEIGHTS_FILE).exists() else runs.CHECKPOINT_FILE
    state_dict = {
        name.removeprefix(NETWORK_PREFIX): tensor
        for name, tensor in _read_tensors(source).items()
        if name.startswith(NETWORK_PREFIX)
    }
    if part is not None and state_dict.keys() == part.state_dict().keys():
        network = part
    try:
        network.load_state_dict(state_dict)
    except RuntimeError as error:
        raise FacemillError(
            f"{source} holds another kind of network. Set backbone, and webly.streams, as in the run that made it."
        ) from error


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise FacemillError(f"{path} cannot be read as safetensors ({error}). Check the path and the copy.") from error
