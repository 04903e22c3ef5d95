"""Reads InsightFace's `.bin` verification packs: a pickle of aligned images, two per pair, and one label per pair."""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from curation.errors import FacemillError

MAX_BYTES = 2_000_000_000

_NUMPY_GLOBALS = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")


class VerificationPack(NamedTuple):
    encoded_images: list[bytes]
    """Two for each pair."""
    is_same: list[bool]
    """For each pair, whether it shows one person."""


class _ArrayStub:
    """Replaces NumPy's arrays, dtypes and scalars during unpickling, and keeps only their bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.__setstate__(arguments)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.data = next((bytes(part) for part in reversed(state) if isinstance(part, bytes | bytearray)), b"")


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves the few globals that a pack needs to stubs, so that the file cannot execute code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_GLOBALS:
            return _ArrayStub
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: str.encode(text, "latin-1")
        raise pickle.UnpicklingError(f"it would run {module[:40]}.{name[:40]}")


def load_pack(path: Path) -> VerificationPack:
    """Read the pack at `path` without executing its code. Raises FacemillError if it is too large or invalid."""
    if path.stat().st_size > MAX_BYTES:
        raise FacemillError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a pack. Split it.")
    data = path.read_bytes()
    try:
        # A damaged length or memo number would make the unpickler ask for gigabytes.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
                raise pickle.UnpicklingError(f"its memo index {argument} is out of range")
        images, labels = _RestrictedUnpickler(io.BytesIO(data), encoding="bytes").load()
        images = [image.data if isinstance(image, _ArrayStub) else image for image in images]
        if not images or len(images) % 2 or not all(isinstance(image, bytes) for image in images):
            raise ValueError("it does not hold pairs of encoded images")
        return VerificationPack(images, _parse_labels(labels, len(images) // 2))
    except Exception as error:
        raise FacemillError(f"{path} is not a verification pack: {error}. Check the path, or copy it again.") from error


def _parse_labels(labels: Any, count: int) -> list[bool]:
    if isinstance(labels, _ArrayStub):
        return [bool(row.any()) for row in np.frombuffer(labels.data, np.uint8).reshape(count, -1)]
    if len(labels) != count:
        raise ValueError(f"it has {count:,} pairs and {len(labels):,} labels")
    return [any(label.data) if isinstance(label, _ArrayStub) else bool(int(label)) for label in labels]
