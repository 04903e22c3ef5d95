"""A CPU stand-in for a CUDA graph: it records operators with their arguments, and replays them on the same tensors."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from trainer import distributed, step_graph

# On a GPU, these wait for the device or copy from the host, which a capture forbids.
FORBIDDEN_OPERATORS = {"_local_scalar_dense", "equal", "lift_fresh", "masked_select", "nonzero", "_unique2"}


class RecordedGraph(TorchDispatchMode):
    """As in a CUDA graph, Python values and shapes are frozen, and tensors keep their addresses."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        has_boolean_index = name.startswith("index") and any(
            isinstance(leaf, torch.Tensor) and leaf.dtype == torch.bool for leaf in pytree.tree_leaves(args[1])
        )
        if name in FORBIDDEN_OPERATORS or has_boolean_index:
            raise RuntimeError(f"{name} is not permitted during a capture")
        result = operator(*args, **kwargs or {})
        if operator.namespace == "aten" and not operator.is_view:
            # Aliases keep this call's strides, which a later in-place view operator may change.
            aliases = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
            if torch.Tag.inplace_view not in operator.tags:
                self.calls.append((operator, *aliases))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, recorded_result in self.calls:
            result = operator(*args, **kwargs)
            for target, source in zip(pytree.tree_leaves(recorded_result), pytree.tree_leaves(result), strict=True):
                if isinstance(target, torch.Tensor):
                    target.data.copy_(source)


def record_graph(function):
    with RecordedGraph() as graph:
        function()
    return graph.replay


@contextmanager
def simulate_cuda_graphs(capture_graph=record_graph):
    """Make CPU runs capture their steps with `capture_graph`."""
    init_distributed = distributed.init_distributed

    @contextmanager
    def init_with_graphs(settings):
        with init_distributed(settings) as context:
            yield replace(context, capture_graphs=True)

    with (
        mock.patch.object(distributed, "init_distributed", init_with_graphs),
        mock.patch.object(step_graph, "warm_up_functions"),
        mock.patch.object(step_graph, "capture_graph", capture_graph),
    ):
        yield
