"""Reads the weights of dlib's descriptor network from its `.dat` file.

An integer is one byte (low four bits: length; 0x80: negative), then that many little-endian bytes. A float is two
integers, mantissa and binary exponent. A tensor is a version, four sizes, then raw float32. Layers come input first,
each after its name. The file's hash is checked beforehand, so its layout is known.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from curation.arrays import Floats

CONVOLUTION_COUNT = 29


class Convolution(NamedTuple):
    """A convolution, with the affine layer that follows it folded in."""

    filters: Floats
    bias: Floats
    stride: int
    padding: int


@dataclass(frozen=True)
class DescriptorWeights:
    mean: Floats
    """Per RGB channel. The network's input is (RGB - mean) / 256."""
    convolutions: list[Convolution]
    projection: Floats
    """(outputs, inputs)"""


class _Cursor:
    """Reads dlib's serialized values in sequence."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0

    def skip_past(self, name: bytes) -> None:
        self._offset = self._data.index(name, self._offset) + len(name)

    def read_integer(self) -> int:
        control_byte = self._data[self._offset]
        start = self._offset + 1
        self._offset = start + (control_byte & 0x0F)
        value = int.from_bytes(self._data[start : self._offset], "little")
        return -value if control_byte & 0x80 else value

    def read_float(self) -> float:
        return math.ldexp(self.read_integer(), self.read_integer())

    def read_tensor(self) -> Floats:
        """Return the tensor's values as a flat array."""
        self.read_integer()  # the version
        count = math.prod(self.read_integer() for _ in range(4))
        values = np.frombuffer(self._data, "<f4", count, self._offset)
        self._offset += 4 * count
        return values.astype(np.float32)


def read_descriptor_weights(path: Path) -> DescriptorWeights:
    """Parse the file of `model_registry.DESCRIPTOR`."""
    cursor = _Cursor(path.read_bytes())
    cursor.skip_past(b"input_rgb_image_sized")
    mean = np.array([cursor.read_float() for _ in range(3)], np.float32)
    convolutions = []
    for _ in range(CONVOLUTION_COUNT):
        cursor.skip_past(b"con_4")
        values = cursor.read_tensor()
        filter_count, kernel_height, kernel_width, stride, _, padding = (cursor.read_integer() for _ in range(6))
        cursor.skip_past(b"affine_")
        scale, shift = cursor.read_tensor().reshape(2, filter_count)
        filters = values[:-filter_count].reshape(filter_count, -1, kernel_height, kernel_width)
        bias = values[-filter_count:]
        convolutions.append(Convolution(filters * scale[:, None, None, None], bias * scale + shift, stride, padding))
    cursor.skip_past(b"fc_2")
    output_dim = cursor.read_integer()
    input_dim = cursor.read_integer()
    projection = cursor.read_tensor().reshape(input_dim, output_dim).T.copy()
    return DescriptorWeights(mean, convolutions, projection)
