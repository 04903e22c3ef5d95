"""InsightFace's RecordIO files (`train.rec` and `train.idx`), without mxnet."""

import math
import re
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

from curation.enums import Reason
from curation.errors import FacemillError, Unusable, make_unreadable_error
from curation.files.images import MAX_BYTES

MAGIC = struct.pack("<I", 0xCED7230A)
FRAME_STRUCT = struct.Struct("<4sI")
"""The magic, then the kind of part in the top 3 bits and its length in the low 29."""
HEADER_STRUCT = struct.Struct("<IfQQ")
"""How many labels follow, the label if none does, and two ids."""
FRAME_COMPLETE, FRAME_FIRST, FRAME_MIDDLE, FRAME_LAST = range(4)
LENGTH_BITS = 29


class ImageRecord(NamedTuple):
    labels: tuple[float, ...]
    image: bytes


class RecordIOReader:
    """Random access to the `.rec` file at `path`, through the `.idx` file beside it."""

    def __init__(self, path: Path) -> None:
        self._offsets = read_index(path.with_suffix(".idx"))
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise make_unreadable_error(path, error) from error
        if self._file.read(len(MAGIC)) != MAGIC:
            self._file.close()
            raise FacemillError(f"{path} is not a RecordIO file. Download it again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def list_image_keys(self) -> list[int]:
        """Return the sorted keys of the images. If record 0 has no image, its first label is the end of their range."""
        keys = sorted(self._offsets)
        try:
            header_record = self.read_record(0) if 0 in self._offsets else None
        except Unusable:
            return keys
        if not header_record or header_record.image:
            return keys
        return [key for key in keys if 0 < key < header_record.labels[0]]

    def read_record(self, key: int) -> ImageRecord:
        """Return the labels and the encoded image of record `key`. Raises Unusable if it is damaged."""
        return _unpack_record(self._read_payload(key))

    def read_label(self, key: int) -> int:
        """Return the class of record `key`, reading only its header where possible. Raises Unusable."""
        self._file.seek(self._offsets[key])
        prefix = self._file.read(FRAME_STRUCT.size + HEADER_STRUCT.size)
        is_single_frame = (
            len(prefix) == FRAME_STRUCT.size + HEADER_STRUCT.size
            and prefix[:4] == MAGIC
            and prefix[7] >> 5 == FRAME_COMPLETE
        )
        label_count, label, _, _ = (
            HEADER_STRUCT.unpack_from(prefix, FRAME_STRUCT.size) if is_single_frame else (1, 0, 0, 0)
        )
        label = self.read_record(key).labels[0] if label_count else label
        if not math.isfinite(label):
            raise Unusable(Reason.CORRUPT, "its label is not a number")
        return int(label)

    def _read_payload(self, key: int) -> bytes:
        """Read the frames of record `key` and join them. The writer splits a payload wherever it contains MAGIC."""
        self._file.seek(self._offsets[key])
        chunks: list[bytes] = []
        size = 0
        while True:
            magic, word = FRAME_STRUCT.unpack(self._read_exactly(FRAME_STRUCT.size))
            kind, length = divmod(word, 1 << LENGTH_BITS)
            if magic != MAGIC or kind not in ((FRAME_MIDDLE, FRAME_LAST) if chunks else (FRAME_COMPLETE, FRAME_FIRST)):
                raise Unusable(Reason.CORRUPT, "the index does not point at a record")
            size += length + len(MAGIC)
            if size > MAX_BYTES:
                raise Unusable(Reason.TOO_MANY_BYTES)
            chunks.append(self._read_exactly(length))
            if kind in (FRAME_COMPLETE, FRAME_LAST):
                return MAGIC.join(chunks)
            self._file.read(-length % 4)

    def _read_exactly(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise Unusable(Reason.TRUNCATED)
        return data


class RecordIOWriter(ExitStack):
    """Writes the `.rec` file at `path` and the `.idx` file beside it. Use it as a context manager."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file = self.enter_context(path.open("wb"))
        self._index_file = self.enter_context(path.with_suffix(".idx").open("wb"))

    def write_record(self, key: int, labels: Sequence[float], image: bytes = b"") -> None:
        """Append a record in mxnet's layout: a single label is stored in the header, and several follow it."""
        extra_labels = labels if len(labels) > 1 else ()
        header = HEADER_STRUCT.pack(len(extra_labels), 0 if extra_labels else labels[0], key, 0)
        header += struct.pack(f"<{len(extra_labels)}f", *extra_labels)
        chunks = _split_payload(header + image)
        kinds = [FRAME_COMPLETE] if len(chunks) == 1 else [FRAME_FIRST, *[FRAME_MIDDLE] * (len(chunks) - 2), FRAME_LAST]
        self._index_file.write(b"%d\t%d\n" % (key, self._file.tell()))
        for kind, chunk in zip(kinds, chunks, strict=True):
            self._file.writelines(
                (FRAME_STRUCT.pack(MAGIC, kind << LENGTH_BITS | len(chunk)), chunk, bytes(-len(chunk) % 4))
            )


def _split_payload(payload: bytes) -> list[bytes]:
    """Split where the magic lies on a four-byte boundary, since a reader that scans would take it for a record."""
    split_offsets = [match.start() for match in re.finditer(re.escape(MAGIC), payload) if match.start() % 4 == 0]
    return [payload[start + len(MAGIC) : end] for start, end in pairwise([-len(MAGIC), *split_offsets, len(payload)])]


def _unpack_record(payload: bytes) -> ImageRecord:
    try:
        label_count, label, _, _ = HEADER_STRUCT.unpack_from(payload)
        labels = struct.unpack_from(f"<{label_count}f", payload, HEADER_STRUCT.size) if label_count else (label,)
    except struct.error:
        raise Unusable(Reason.CORRUPT, "the record is shorter than its header") from None
    return ImageRecord(labels, payload[HEADER_STRUCT.size + 4 * label_count :])


def read_index(path: Path) -> dict[int, int]:
    """Return the byte offset of each record by its key, from the `.idx` file at `path`."""
    try:
        with path.open("rb") as file:
            offsets = {int(key): int(offset) for key, offset in (line.split() for line in file if line.strip())}
        if not all(0 <= offset < 1 << 62 for offset in offsets.values()):
            raise ValueError(path)
    except OSError as error:
        raise FacemillError(f"The index {path} cannot be read: {error.strerror}. Put it beside the .rec.") from error
    except ValueError as error:
        raise FacemillError(
            f"{path} is not a RecordIO index, with a key and an offset a line. Download it again."
        ) from error
    return offsets
