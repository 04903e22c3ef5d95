"""What an ONNX embedder's metadata can declare: its alignment and the normalization of its input."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces.align import Alignment

ALIGNMENT_KEY = "facemill.alignment"
"""The result of `serialize_alignment`. A file without it uses ArcFace's alignment."""
NORMALIZATION_KEY = "facemill.normalisation"
"""JSON with the fields of `Normalization`. For a file without it, the self-test finds the input range."""


@dataclass(frozen=True)
class Normalization:
    """A model's input is `(pixels - mean) / std`, for pixels from 0 to 255 in the order of `channels`."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels: Literal["RGB", "BGR"] = "RGB"

    def normalize_crops(self, crops: Pixels) -> Floats:
        """Convert (n, size, size, 3) RGB `crops` to the model's (n, 3, size, size) input."""
        ordered_crops = crops[..., ::-1] if self.channels == "BGR" else crops
        images = ordered_crops.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        images -= np.array(self.mean, np.float32)[:, None, None]
        images /= np.array(self.std, np.float32)[:, None, None]
        return images

    def describe_range(self) -> str:
        """Return a text such as "RGB from -1 to 1"."""
        minimum, maximum = ((value - self.mean[0]) / self.std[0] for value in (0, 255))
        return f"{self.channels} from {round(minimum, 1):g} to {round(maximum, 1):g}"


CANONICAL_NORMALIZATION = Normalization((127.5,), (127.5,))


def deserialize_normalization(text: str) -> Normalization:
    """Parse the value of `NORMALIZATION_KEY`, in which `mean` and `std` are one number or one per channel."""
    fields = json.loads(text)
    mean, std = (tuple(np.array(fields[name], float).ravel().tolist()) for name in ("mean", "std"))
    channels = fields.get("channels", "RGB")
    if {len(mean), len(std)} - {1, 3} or not min(std) > 0 or channels not in ("RGB", "BGR"):
        raise ValueError(f"{NORMALIZATION_KEY} needs 1 or 3 values for mean and for std > 0, and RGB or BGR channels")
    return Normalization(mean, std, channels)


def serialize_alignment(alignment: Alignment) -> str:
    return json.dumps(asdict(alignment))


def deserialize_alignment(text: str) -> Alignment:
    fields = json.loads(text)
    return Alignment(**fields | {"template": tuple(map(tuple, fields["template"]))})
