"""Lets the optimizer update each layer as if its inputs were whitened (Desjardins et al., "Natural Neural Networks").

A pre-trained network's activations are correlated and have large means, more so once its BatchNorm is frozen or folded.
Plain Adam then moves mostly along the directions that disturb what the network already does.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trainer.backbones.base import Backbone
from trainer.backbones.call_tracing import FunctionCall, trace_calls

_DAMPING = 0.1
"""Added to every variance, as a fraction of the layer's mean variance."""
_MAX_MATRIX_SIZE = 2048
"""A layer with more inputs in a group has them standardized, but not decorrelated."""
_REFERENCE_FAN_IN = 512
"""Up to this fan-in a step scales with its inverse square root, and above it with its inverse, as in muP."""


@dataclass
class _Moments:
    """Sums over all positions of a layer's (groups, inputs) input and of its (outputs,) output."""

    input_count: int = 0
    input_sums: Tensor | int = 0
    input_products: Tensor | int = 0
    output_count: int = 0
    output_sums: Tensor | int = 0
    output_squares: Tensor | int = 0


class _LayerWhitening(nn.Module):
    """The change of variables `weight = initial + scale * U @ whitening`, with the bias offsetting the mean input."""

    input_means: Tensor
    """(groups, inputs). Zero for a layer without a bias, whose inputs are whitened around zero."""
    whitening: Tensor
    """(groups, inputs, inputs), or (groups, inputs) if it is diagonal."""
    output_stds: Tensor

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter | None, channel_count: int) -> None:
        super().__init__()
        self.targets = (weight,) if bias is None else (weight, bias)  # a tuple, so that they are not registered here
        output_count, input_count = weight.shape[:2]
        shape = (channel_count // input_count, input_count)
        self._is_diagonal = not 1 < input_count <= _MAX_MATRIX_SIZE
        fan_in = weight[0].numel()
        self._step_scale = math.sqrt(min(1, _REFERENCE_FAN_IN / fan_in) / fan_in)
        self.register_buffer("input_means", torch.zeros(shape))
        self.register_buffer("whitening", torch.zeros(shape if self._is_diagonal else (*shape, input_count)))
        self.register_buffer("output_stds", torch.zeros(output_count))

    def accumulate_moments(self, moments: _Moments, inputs: Tensor, outputs: Tensor) -> None:
        inputs = inputs.movedim(1, -1).reshape(-1, *self.input_means.shape)
        outputs = outputs.movedim(1, -1).flatten(0, -2)
        products = inputs.square().sum(0) if self._is_diagonal else torch.einsum("ngi,ngj->gij", inputs, inputs)
        moments.input_count += len(inputs)
        moments.input_sums += inputs.sum(0).double()
        moments.input_products += products.double()
        moments.output_count += len(outputs)
        moments.output_sums += outputs.sum(0).double()
        moments.output_squares += outputs.square().sum(0).double()

    def fit_moments(self, moments: _Moments) -> None:
        means = torch.as_tensor(moments.input_sums) / moments.input_count * (len(self.targets) - 1)
        products = torch.as_tensor(moments.input_products) / moments.input_count
        if self._is_diagonal:
            self.whitening.copy_(_compute_inverse_stds(products - means.square()))
        else:
            variances, axes = torch.linalg.eigh((products - means[:, :, None] * means[:, None]).cpu())
            self.whitening.copy_(axes * _compute_inverse_stds(variances)[:, None] @ axes.mT)
        self.input_means.copy_(means)
        output_means = torch.as_tensor(moments.output_sums) / moments.output_count
        output_variances = moments.output_squares / moments.output_count - output_means.square()
        self.output_stds.copy_(output_variances.clamp(min=0).sqrt())

    def whiten_gradients(self) -> None:
        """Replace the weight's gradient with that of U, up to a factor for each output."""
        weight_gradient, *bias_gradients = (target.grad for target in self.targets if target.grad is not None)
        gradient = self._to_groups(weight_gradient)
        for bias_gradient in bias_gradients:
            gradient = gradient - bias_gradient.view(len(gradient), -1, 1, 1) * self.input_means[:, None, None]
        weight_gradient.copy_(self._from_groups(self._apply_whitening(gradient)))

    def convert_updates(self) -> None:
        """Replace the updates of U and of the standardized bias, which `targets` hold, with those of the layer."""
        weight, *biases = self.targets
        scales = self._step_scale * self.output_stds.view(len(self.input_means), -1, 1, 1)
        update = self._apply_whitening(self._to_groups(weight)) * scales
        weight.copy_(self._from_groups(update))
        for bias in biases:
            bias.mul_(self.output_stds).sub_((update * self.input_means[:, None, None]).sum((2, 3)).flatten())

    def _to_groups(self, weight: Tensor) -> Tensor:
        """Return `weight` as (groups, outputs in a group, kernel positions, inputs in a group)."""
        group_count, input_count = self.input_means.shape
        return weight.movedim(1, -1).reshape(group_count, len(weight) // group_count, -1, input_count)

    def _from_groups(self, values: Tensor) -> Tensor:
        return values.reshape(self.targets[0].movedim(1, -1).shape).movedim(-1, 1)

    def _apply_whitening(self, values: Tensor) -> Tensor:
        if self._is_diagonal:
            return values * self.whitening[:, None, None]
        return (values.flatten(1, 2) @ self.whitening).view(values.shape)


class InputWhitening(nn.Module):
    """Whitens the updates of the trainable convolutions and dense layers of `network`, which must be on the CPU.

    Their learning rate becomes a fraction of each output's standard deviation, and they have no weight decay.
    """

    def __init__(self, network: Backbone) -> None:
        super().__init__()
        self._layers_by_weight: dict[Tensor, _LayerWhitening] = {}
        trace_calls(network, network.create_probe_images(), self._add_layer)
        self.layers = nn.ModuleList(self._layers_by_weight.values())
        self.targets = {target for layer in self._layers_by_weight.values() for target in layer.targets}
        """The parameters whose updates are whitened."""

    @torch.no_grad()
    def fit_statistics(self, network: Backbone, image_batches: Iterable[Tensor]) -> None:
        """Measure the layers' inputs and outputs on `image_batches`. Until then, the layers do not change."""
        moments = {layer: _Moments() for layer in self._layers_by_weight.values()}

        def record_call(call: FunctionCall) -> None:
            if call.is_layer and (layer := self._layers_by_weight.get(call.arguments[1])) is not None:
                layer.accumulate_moments(moments[layer], call.arguments[0], call.output)

        for images in image_batches:
            trace_calls(network, images, record_call)
        for layer, layer_moments in moments.items():
            layer.fit_moments(layer_moments)

    @contextmanager
    def transform_step(self) -> Iterator[None]:
        """Enclose an optimizer's step. It starts from zeros, so that it leaves its exact updates in the parameters."""
        layers = [layer for weight, layer in self._layers_by_weight.items() if weight.grad is not None]
        targets = [target.detach() for layer in layers for target in layer.targets]
        previous_values = [target.clone() for target in targets]
        with torch.no_grad():
            for layer in layers:
                layer.whiten_gradients()
            for target in targets:
                target.zero_()
            yield
            for layer in layers:
                layer.convert_updates()
            for target, previous_value in zip(targets, previous_values, strict=True):
                target.add_(previous_value)

    def _add_layer(self, call: FunctionCall) -> None:
        if not call.is_layer:
            return
        inputs, weight, bias, *_ = (*call.arguments, None)
        # A dense layer's channels are its last axis, and a convolution's are its second.
        if isinstance(weight, nn.Parameter) and weight.requires_grad and inputs.dim() == weight.dim():
            trainable_bias = bias if isinstance(bias, nn.Parameter) else None
            self._layers_by_weight[weight] = _LayerWhitening(weight, trainable_bias, inputs.shape[1])


def _compute_inverse_stds(variances: Tensor) -> Tensor:
    """Return the damped inverse square roots of `variances`, or zeros if the input is constant."""
    variances = variances.clamp(min=0)
    damped_variances = (variances + _DAMPING * variances.mean()) / (1 + _DAMPING)
    return torch.where(damped_variances > 0, damped_variances.rsqrt(), 0)
