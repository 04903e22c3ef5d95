"""Observes the PyTorch functions that a forward pass calls, which works alike for modules and for ONNX graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trainer.backbones.base import Backbone


class FunctionCall(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    """The positional arguments, then the values of the keyword arguments."""
    output: Any

    @property
    def is_layer(self) -> bool:
        """Whether it is a convolution or a dense layer. Its arguments then start with input, weight and any bias."""
        return self.function in (functional.conv2d, functional.linear)


class _CallTracer(TorchFunctionMode):
    def __init__(self, on_call: Callable[[FunctionCall], None]) -> None:
        super().__init__()
        self._on_call = on_call

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        output = func(*args, **kwargs)
        self._on_call(FunctionCall(func, (*args, *kwargs.values()), output))
        return output


def trace_calls(network: Backbone, images: Tensor, on_call: Callable[[FunctionCall], None]) -> None:
    """Run `network` on `images` in evaluation mode, and pass each call to `on_call` as soon as it returns."""
    network.eval()
    with torch.no_grad(), _CallTracer(on_call):
        network.forward(images)
