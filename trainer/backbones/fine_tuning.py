"""Prepares any pre-trained backbone for fine-tuning, from the layers that one forward pass calls."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from trainer.backbones.base import Backbone
from trainer.backbones.call_tracing import FunctionCall, trace_calls

_ACTIVATION_COST = 40
"""The time that a CPU spends on reading and writing one output value, in multiply-adds."""


@dataclass(frozen=True)
class _Layer:
    """A convolution or dense layer, and the normalization and activation up to the next one."""

    cost: int
    parameters: list[nn.Parameter]
    slopes: list[nn.Parameter]


def estimate_cost(network: Backbone) -> int:
    """Return the CPU time of embedding one face, in multiply-adds."""
    return sum(layer.cost for layer in _list_layers(network))


def prepare_network(network: Backbone, frozen_fraction: float) -> None:
    """Freeze the first layers of `network`, which account for `frozen_fraction` of its cost, but never the last one.

    BatchNorm statistics and PReLU slopes are frozen throughout, and learning rates become relative to each parameter's
    current magnitude. The same settings then suit networks of any depth, with or without folded BatchNorm.
    """
    layers = _list_layers(network)
    remaining_cost = frozen_fraction * sum(layer.cost for layer in layers)
    frozen_parameters = [slope for layer in layers for slope in layer.slopes]
    for layer in layers[:-1]:
        if layer.cost / 2 > remaining_cost:
            break
        remaining_cost -= layer.cost
        frozen_parameters += layer.parameters
    for parameter in frozen_parameters:
        parameter.requires_grad_(False)
    network.has_frozen_statistics = True
    network.use_relative_lr()


def _list_layers(network: Backbone) -> list[_Layer]:
    """Return the layers in order of use, after one without a cost for whatever precedes them."""
    layers = [_Layer(0, [], [])]
    # An operator may receive a view of its parameter.
    parameters_by_address = {parameter.data_ptr(): parameter for parameter in network.parameters()}

    def record_call(call: FunctionCall) -> None:
        if call.is_layer:
            layers.append(_Layer(call.output.numel() * (call.arguments[1][0].numel() + _ACTIVATION_COST), [], []))
        addresses = (argument.data_ptr() for argument in call.arguments if isinstance(argument, Tensor))
        parameters = [parameters_by_address[address] for address in addresses if address in parameters_by_address]
        if call.is_layer or call.function is functional.batch_norm:
            layers[-1].parameters.extend(parameters)
        elif call.function is functional.prelu:
            layers[-1].slopes.extend(parameters)

    trace_calls(network, network.create_probe_images(), record_call)
    return layers
