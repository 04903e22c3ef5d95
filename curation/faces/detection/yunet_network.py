"""The YuNet network (Wu, Peng and Yu), run in onnxruntime at any image size."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces import model_registry, onnx_sessions

SIZE_MULTIPLE = 32
"""The network takes heights and widths that are multiples of this."""

# The columns of a detection
BOX = slice(0, 4)
POINTS = slice(4, 14)
COORDINATES = slice(0, 14)
"""The box's two corners and the five points: seven (x, y) pairs."""
SCORE = 14

NMS_IOU_THRESHOLD = 0.3

_STRIDES = (8, 16, 32)
_HEAD_NAME_FORMAT = "bbox_head.multi_level_{}.{}.{}"


class YuNet:
    def __init__(self) -> None:
        path = onnx_sessions.ensure_converted_model(model_registry.YUNET, "one-head.onnx", _convert_to_dynamic_size)
        self._session = onnx_sessions.create_session(path)

    def __call__(self, pixels: Pixels, min_score: float) -> Floats:
        """Return the (n, 15) detections that score above `min_score`, best first: `BOX`, `POINTS` and `SCORE`.

        The height and width of `pixels` must be multiples of `SIZE_MULTIPLE`.
        """
        bgr = pixels.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
        (outputs,) = self._session.run(None, {"input": bgr})
        inverse_odds = np.exp(-np.maximum(outputs[:, :2].T, -40, order="C"))
        scores = ((1 + inverse_odds[0]) * (1 + inverse_odds[1])) ** -0.5
        indices = np.flatnonzero(scores > min_score)
        if not len(indices):
            return np.empty((0, 15), np.float32)
        anchors = _build_anchor_grid(*pixels.shape[:2])[indices]
        anchor_xy = anchors[:, :2]
        stride = anchors[:, 2:]
        offsets = outputs[indices, 2:]
        scores = scores[indices]
        size = np.exp(offsets[:, 2:4]) * stride
        top_left = anchor_xy + offsets[:, :2] * stride - size / 2
        points = (anchor_xy[:, None] + offsets[:, 4:].reshape(-1, 5, 2) * stride[:, None]).reshape(-1, 10)
        nms_indices = cv2.dnn.NMSBoxes(np.hstack([top_left, size]).tolist(), scores.tolist(), 0, NMS_IOU_THRESHOLD)
        return np.column_stack([top_left, top_left + size, points, scores])[list(nms_indices)]


@cache
def _build_anchor_grid(height: int, width: int) -> Floats:
    """Return the x, y and stride of each output cell."""
    grids = []
    for stride in _STRIDES:
        y, x = np.mgrid[0:height:stride, 0:width:stride]
        grids.append(np.column_stack([x.ravel(), y.ravel(), np.full(x.size, stride)]))
    return np.vstack(grids).astype(np.float32)


def _convert_to_dynamic_size(source_path: Path) -> bytes:
    """Return the published model, which takes only 640 pixels, with a dynamic size and each stride's heads merged.

    The output is (cells, 16): the class and objectness logits, then the offsets of the box and of the five points.
    """
    import onnx
    from onnx import numpy_helper
    from onnx.helper import make_node, make_tensor_value_info

    model = onnx.load(source_path)
    graph = model.graph
    for dimension, name in zip(graph.input[0].type.tensor_type.shape.dim[2:], ("height", "width"), strict=True):
        dimension.dim_param = name
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs_by_weight = {node.input[1]: node.input[0] for node in graph.node if node.op_type == "Conv"}
    first_head_weight = _HEAD_NAME_FORMAT.format("cls", 0, "conv1.weight")
    first_head_index = [node.input[1:2] for node in graph.node].index([first_head_weight])
    del graph.node[first_head_index:]
    for level in range(len(_STRIDES)):
        feature_map = inputs_by_weight[_HEAD_NAME_FORMAT.format("cls", level, "conv1.weight")]
        for layer, groups, padding in (("conv1", 1, 0), ("conv2", 16, 1)):
            names = [f"{layer}.{kind}" for kind in ("weight", "bias")]
            for name in names:
                head_weights = [
                    weights[_HEAD_NAME_FORMAT.format(head, level, name)] for head in ("cls", "obj", "bbox", "kps")
                ]
                weights[f"{name}{level}"] = np.concatenate(head_weights)
            inputs = [feature_map, *(f"{name}{level}" for name in names)]
            feature_map = f"{layer}{level}"
            graph.node.append(make_node("Conv", inputs, [feature_map], group=groups, pads=[padding] * 4))
        graph.node.append(make_node("Transpose", [feature_map], [f"last{level}"], perm=[0, 2, 3, 1]))
        graph.node.append(make_node("Flatten", [f"last{level}"], [f"cells{level}"], axis=3))
    graph.node.append(make_node("Concat", [f"cells{level}" for level in range(len(_STRIDES))], ["cells"], axis=0))
    used_names = {name for node in graph.node for name in node.input}
    del graph.output[:], graph.value_info[:], graph.initializer[:]
    graph.initializer.extend(
        numpy_helper.from_array(values, name) for name, values in weights.items() if name in used_names
    )
    graph.output.append(make_tensor_value_info("cells", onnx.TensorProto.FLOAT, ["count", 16]))
    return bytes(model.SerializeToString())
