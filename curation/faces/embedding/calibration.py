"""Measures the range of each activation of an embedder's graph, for quantization."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, ValueInfoProto

from curation.arrays import Floats, Pixels
from curation.faces import onnx_sessions
from curation.faces.embedding.model_metadata import CANONICAL_NORMALIZATION


class ChannelStatistics(NamedTuple):
    """An activation's `shape` without the batch axis, and its statistics by channel."""

    shape: tuple[int, ...]
    minimum: Floats
    maximum: Floats
    mean: Floats


def measure_activations(model: ModelProto, crops: Pixels) -> dict[str, ChannelStatistics]:
    """Run the canonical `model` on `crops`, and return the statistics of each float feature map by name."""
    probed_model = ModelProto.FromString(model.SerializeToString())
    names = [node.output[0] for node in model.graph.node]
    del probed_model.graph.output[:]
    probed_model.graph.output.extend(ValueInfoProto(name=name) for name in names)
    session = onnx_sessions.create_session(probed_model.SerializeToString())
    input_name = model.graph.input[0].name
    samples_by_name: dict[str, list[ChannelStatistics]] = defaultdict(list)
    for crop in crops:
        images = CANONICAL_NORMALIZATION.normalize_crops(crop[None])
        for name, value in zip([input_name, *names], [images, *session.run(None, {input_name: images})], strict=True):
            if isinstance(value, np.ndarray) and value.ndim == 4 and value.dtype == np.float32:
                axes = (0, 2, 3)
                sample = ChannelStatistics(value.shape[1:], value.min(axes), value.max(axes), value.mean(axes))
                samples_by_name[name].append(sample)
    return {name: _merge_statistics(samples) for name, samples in samples_by_name.items()}


def _merge_statistics(samples: list[ChannelStatistics]) -> ChannelStatistics:
    shapes, minimums, maximums, means = zip(*samples, strict=True)
    return ChannelStatistics(shapes[0], np.min(minimums, 0), np.max(maximums, 0), np.mean(means, 0))
