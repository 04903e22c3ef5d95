"""The device's work in a step: the loss, its gradients, clipping and the optimizer. None of it waits for the device."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor, nn

from trainer.methods.base import TrainingBatch, TrainingMethod
from trainer.methods.partial_fc import OPTIMIZER_STATE_KEYS
from trainer.schedule import Phase

type Metrics = dict[str, Tensor]
"""Scalars on the device, by name."""

_INITIAL_LOSS_SCALE = 2.0**10
_LOSS_SCALE_GROWTH_STEPS = 200
_GRADIENT_ALIGNMENT = 16
"""In elements. Fused optimizers vectorize only aligned tensors."""


class WeightUpdater:
    """Owns the optimizer and the loss scaler. A step is `compute_gradients`, `average_gradients`, `apply_gradients`."""

    def __init__(self, method: TrainingMethod) -> None:
        self._method = method
        self._context = context = method.context
        self._trainable_parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
        self._phase_parameters: list[nn.Parameter] = []
        self._phase_buffers: list[Tensor] = []
        self._flat_gradients: Tensor | None = None
        self.optimizer = _create_optimizer(method)
        self._lr_scales = torch.tensor([group["lr_scale"] for group in self.optimizer.param_groups]).to(context.device)
        self._learning_rates = torch.zeros_like(self._lr_scales)
        for group, learning_rate in zip(self.optimizer.param_groups, self._learning_rates, strict=True):
            group["lr"] = learning_rate  # a view, as a CUDA graph would freeze a float
        self.scaler = torch.amp.GradScaler(
            context.device.type,
            _INITIAL_LOSS_SCALE,
            growth_interval=_LOSS_SCALE_GROWTH_STEPS,
            enabled=context.autocast_dtype == torch.float16,
        )
        self.scaler.scale(self._learning_rates)  # allocates the scaler's tensors

    def start_phase(self, phase: Phase) -> None:
        """Freeze all but `phase.trained_modules`, and put the frozen modules in evaluation mode."""
        self._method.eval()
        modules = [module.train() for module in phase.trained_modules]
        module_parameters = {parameter for module in modules for parameter in module.parameters()}
        for parameter in self._trainable_parameters:
            parameter.requires_grad_(parameter in module_parameters)
            parameter.grad = None
        self._phase_parameters = [parameter for parameter in self._trainable_parameters if parameter.requires_grad]
        # The centers' buffers are the Partial FC tables, which are large, and which `apply_gradients` does not change.
        self._phase_buffers = [
            buffer for module in modules if module is not self._method.centres for buffer in module.buffers()
        ]
        if self._context.world_size > 1:
            self._flat_gradients = _allocate_flat_gradients(self._phase_parameters)

    def set_learning_rate(self, learning_rate: float) -> None:
        torch.mul(self._lr_scales, learning_rate, out=self._learning_rates)

    def compute_gradients(self, batch: TrainingBatch) -> Metrics:
        """Run the forward and backward passes, and return the detached metrics."""
        metrics: Metrics = self._method(batch)
        self.scaler.scale(metrics["loss"]).backward()  # type: ignore[no-untyped-call]
        return {name: value.detach() for name, value in metrics.items()}

    def average_gradients(self) -> None:
        """Average the gradients over all ranks, with one collective."""
        if self._flat_gradients is not None:
            self._context.all_reduce(self._flat_gradients).div_(self._context.world_size)

    def apply_gradients(self) -> None:
        """Clip the gradients, update the weights and clear the gradients. In float16, an overflow skips the update."""
        if max_norm := self._method.settings.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._phase_parameters, max_norm, foreach=True)
        whitening = self._method.whitening
        with nullcontext() if whitening is None else whitening.transform_step():
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.clear_gradients()

    def reset_scaler(self, state: dict[str, Any]) -> None:
        """Load a result of `scaler.state_dict` in place, and discard what an incomplete step has recorded."""
        self.scaler.update(state.get("scale"))
        self.scaler.load_state_dict(state)

    def clear_gradients(self) -> None:
        if self._flat_gradients is None:
            self.optimizer.zero_grad()
        else:
            self._flat_gradients.zero_()

    @contextmanager
    def allow_capture(self) -> Iterator[None]:
        """Mark the optimizer as capturable. A fused one always is, but with the mark it warns outside a capture."""
        for group in self.optimizer.param_groups:
            group["capturable"] = True
        try:
            yield
        finally:
            for group in self.optimizer.param_groups:
                group["capturable"] = False

    def get_state_tensors(self) -> dict[str, list[Tensor]]:
        """Return the tensors that a step of this phase changes, by kind: `weights`, `buffers` or an optimizer's key."""
        tensors: dict[str, list[Tensor]] = defaultdict(list, buffers=self._phase_buffers)
        for parameter in self._phase_parameters:
            tensors["weights"].append(parameter.detach())
            for key, tensor in self.optimizer.state[parameter].items():
                tensors[key].append(tensor)
        return tensors


def _create_optimizer(method: TrainingMethod) -> torch.optim.Optimizer:
    """Create a fused optimizer with one parameter group for each distinct learning-rate scale.

    Its state is allocated at once, because a CUDA graph needs fixed addresses, and because fused SGD needs a momentum
    buffer for all parameters or for none.
    """
    settings = method.settings
    parameters_by_lr_scale = defaultdict(list)
    for name, parameter in method.named_parameters():
        if parameter.requires_grad:
            parameters_by_lr_scale[float(method.get_lr_scale(name))].append(parameter)
    groups = [{"params": parameters, "lr_scale": lr_scale} for lr_scale, parameters in parameters_by_lr_scale.items()]
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "adamw":
        optimizer = torch.optim.AdamW(groups, settings.lr, weight_decay=settings.weight_decay, fused=True)
    else:
        optimizer = torch.optim.SGD(groups, settings.lr, momentum=0.9, weight_decay=settings.weight_decay, fused=True)
    for parameter in chain.from_iterable(parameters_by_lr_scale.values()):
        state = optimizer.state[parameter]
        if settings.optimizer == "adamw":
            state["step"] = torch.zeros((), device=parameter.device)
        for key in OPTIMIZER_STATE_KEYS[settings.optimizer]:
            state[key] = torch.zeros_like(parameter)
    return optimizer


def _allocate_flat_gradients(parameters: list[nn.Parameter]) -> Tensor:
    """Return a zeroed vector, and make the gradient of each of `parameters` a view of it with the same strides."""
    padded_sizes = (parameter.numel() + -parameter.numel() % _GRADIENT_ALIGNMENT for parameter in parameters)
    *offsets, total_size = accumulate(padded_sizes, initial=0)
    flat_gradients = parameters[0].new_zeros(total_size)
    for parameter, offset in zip(parameters, offsets, strict=True):
        parameter.grad = flat_gradients.as_strided(parameter.shape, parameter.stride(), offset)
    return flat_gradients
