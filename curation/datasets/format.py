"""The frozen dataset format: a directory with `dataset.json`, a Parquet manifest and shards of concatenated JPEGs."""

import hashlib
import json
import mmap
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from curation.arrays import Floats, Pixels
from curation.config import loader
from curation.datasets.info import DatasetInfo
from curation.errors import FacemillError
from curation.faces.face import Face
from curation.files import atomic, hashing, images
from curation.layout import DATASET_INFO_FILE, DATASET_MANIFEST_FILE
from curation.masks.settings import MaskSettings

FORMAT_VERSION = 2
"""Format 1 has the same columns, but absolute paths as origins and no copy of its mask texture."""
TEXTURE_FILE = "mask-texture"
EMBEDDER_FILE = "embedder.onnx"
MAX_SHARD_BYTES = 1 << 30
UNLABELED_LABEL = -1
PHOTO_PREFIX_LENGTH = 20
"""A sample's key starts with this many digits of its photo's hash."""
LOCATION_COLUMNS = ("shard", "offset", "length")
CREDIT_COLUMNS = ("origin", "author", "license", "page", "source")
_WRITE_BATCH_SIZE = 8192
_READ_BATCH_SIZE = 2048


class Subset(StrEnum):
    CLEAN = "clean"
    WEB = "web"
    DOUBTFUL = "doubtful"
    """Still waiting for review. Only the webly method's second stage trains on these."""
    UNLABELED = "unlabeled"


class Split(StrEnum):
    TRAIN = "train"
    HOLDOUT = "holdout"
    """People whom training never sees, for calibration and evaluation."""


class MaskKind(StrEnum):
    NONE = "none"
    REAL = "real"
    SYNTHETIC = "synthetic"


@dataclass(frozen=True, slots=True)
class Sample:
    """One face. Coordinates are pixels of `jpeg`, a loose crop at the photo's own resolution."""

    key: str
    jpeg: bytes
    face: Face
    landmarks: Floats | None
    """(68, 2); None under a real mask."""
    label: int = UNLABELED_LABEL
    """People are numbered from 0 without gaps: first those of the training split, then those held out."""
    name: str | None = None
    group: str | None = None
    subset: Subset = Subset.CLEAN
    split: Split = Split.TRAIN
    mask: MaskKind = MaskKind.NONE
    original: str | None = None
    """For a synthetic mask, the key of the unmasked sample."""
    weight: float = 1
    """How often training should draw this sample, relative to the others."""
    confidence: float = 1
    stage: int = 0
    rank: int = 0
    """The curriculum: web and doubtful samples enter by stage, and by rank within one. Both count from 0."""
    photo: str | None = None
    """The SHA-256 of the original photo."""
    origin: str | None = None
    """A URL, or a path relative to the photo's source."""
    author: str | None = None
    license: str | None = None
    page: str | None = None
    """The page to link to in an attribution."""
    source: str | None = None
    """The kind of source that had the photo."""


class ManifestRow(TypedDict):
    """One row of the manifest, with the meanings of `Sample`. It contains only the columns that were requested."""

    key: str
    label: int
    name: str | None
    group: str | None
    subset: str
    split: str
    mask: str
    original: str | None
    weight: float
    confidence: float
    stage: int
    rank: int
    photo: str | None
    origin: str | None
    author: str | None
    license: str | None
    page: str | None
    source: str | None
    box: Floats
    points: Floats
    corners: Floats
    landmarks: Floats
    shard: int
    offset: int
    length: int


def format_sample_key(photo_sha256: str, label: int, center_x: int) -> str:
    """Return the key of a sample without a synthetic mask. `center_x` is in pixels of the original photo."""
    return f"{photo_sha256[:PHOTO_PREFIX_LENGTH]}-{label + 1}-{center_x}"


def get_face_key(sample_key: str) -> str:
    """Return `sample_key` without its label, which identifies one face in every dataset."""
    photo_prefix, _, remainder = sample_key.partition("-")
    return f"{photo_prefix}-{remainder.partition('-')[2]}"


_GEOMETRY_SHAPES = {"box": (4,), "points": (5, 2), "corners": (5, 2), "landmarks": (68, 2)}
_SCALAR_FIELDS = [field.name for field in fields(Sample) if field.name not in ("jpeg", "face", "landmarks")]
_NUMERIC_TYPES = {
    "label": pa.int32(),
    "stage": pa.int32(),
    "rank": pa.int64(),
    "weight": pa.float32(),
    "confidence": pa.float32(),
}
_SCHEMA = pa.schema(
    [(name, _NUMERIC_TYPES.get(name, pa.string())) for name in _SCALAR_FIELDS]
    + [(name, pa.list_(pa.float32(), int(np.prod(shape)))) for name, shape in _GEOMETRY_SHAPES.items()]
    + [("shard", pa.int32()), ("offset", pa.int64()), ("length", pa.int32())]
)


def write_dataset(
    directory: Path,
    samples: Iterable[Sample],
    summary: Mapping[str, object],
    texture: bytes | None = None,
    embedder_path: Path | None = None,
) -> "FrozenDataset":
    """Stream `samples` into a new dataset, which is created atomically.

    `summary` goes into `dataset.json`. It is read after the last sample, and is no part of the hash.
    `texture` is the content of the `mask.texture` file, which the dataset stores and its hash covers.
    `embedder_path` is the ONNX model that training starts from. The dataset stores a copy, outside its hash.
    """
    with atomic.open_staging_path(directory) as staging_directory:
        staging_directory.mkdir()
        if texture is not None:
            (staging_directory / TEXTURE_FILE).write_bytes(texture)
        digest = _start_digest(texture)
        sample_count = 0
        rows = _write_shards(staging_directory, samples, digest)
        with pq.ParquetWriter(staging_directory / DATASET_MANIFEST_FILE, _SCHEMA, compression="zstd") as manifest:
            for batch in batched(rows, _WRITE_BATCH_SIZE):
                manifest.write_table(pa.Table.from_pylist(list(batch), _SCHEMA))
                sample_count += len(batch)
        info = {**summary, "format": FORMAT_VERSION, "hash": digest.hexdigest(), "samples": sample_count}
        info["texture_sha256"] = hash_texture(texture)
        if embedder_path is not None and embedder_path.is_file():
            embedder_copy = shutil.copyfile(embedder_path, staging_directory / EMBEDDER_FILE)
            info.setdefault("embedder_sha256", hashing.compute_file_sha256(embedder_copy))
        atomic.write_bytes_atomically(staging_directory / DATASET_INFO_FILE, json.dumps(info, indent=2).encode())
    return FrozenDataset(directory)


def _write_shards(directory: Path, samples: Iterable[Sample], digest: "hashlib._Hash") -> Iterator[dict[str, Any]]:
    """Append each sample's JPEG to a shard, add the sample to `digest`, and yield its manifest row."""
    remaining_samples = iter(samples)
    sample = next(remaining_samples, None)
    shard = 0
    while sample:
        with (directory / _format_shard_name(shard)).open("wb") as file:
            while sample and file.tell() < MAX_SHARD_BYTES:
                yield _hash_sample(sample, digest) | {"shard": shard, "offset": file.tell(), "length": len(sample.jpeg)}
                file.write(sample.jpeg)
                sample = next(remaining_samples, None)
        shard += 1


def _hash_sample(sample: Sample, digest: "hashlib._Hash") -> dict[str, Any]:
    """Add a sample to `digest`, and return its columns."""
    scalar_fields = {name: getattr(sample, name) for name in _SCALAR_FIELDS}
    landmarks = np.full((68, 2), np.nan) if sample.landmarks is None else sample.landmarks
    arrays = (sample.face.box, sample.face.points, sample.face.corners, landmarks)
    geometry = {name: np.asarray(array, "<f4").ravel() for name, array in zip(_GEOMETRY_SHAPES, arrays, strict=True)}
    float_fields = {name: float(np.float32(scalar_fields[name])) for name in ("weight", "confidence")}
    digest.update(json.dumps([*(scalar_fields | float_fields).values(), len(sample.jpeg)]).encode())
    digest.update(b"".join(values.tobytes() for values in geometry.values()) + sample.jpeg)
    return scalar_fields | geometry


def hash_texture(texture: bytes | None) -> str | None:
    return None if texture is None else hashlib.sha256(texture).hexdigest()


def _start_digest(texture: bytes | None) -> "hashlib._Hash":
    return hashlib.sha256((hash_texture(texture) or "").encode())


def compute_dataset_hash(samples: Iterable[Sample], texture: bytes | None = None) -> str:
    """Return the hash that `write_dataset` computes for `samples` and `texture`."""
    digest = _start_digest(texture)
    for sample in samples:
        _hash_sample(sample, digest)
    return digest.hexdigest()


def _format_shard_name(shard_index: int) -> str:
    return f"shard-{shard_index:05}.bin"


class FrozenDataset:
    """Random access to a dataset's samples. It can be pickled, and reopens its files in the new process."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        try:
            self.info: DatasetInfo = json.loads((directory / DATASET_INFO_FILE).read_bytes())
            is_newer_format = self.info["format"] > FORMAT_VERSION
        except (FileNotFoundError, NotADirectoryError) as error:
            raise FacemillError(
                f"{directory} is not a frozen dataset. Make one with `facemill freeze NAME`."
            ) from error
        except (ValueError, KeyError, TypeError) as error:
            raise _create_damage_error(directory / DATASET_INFO_FILE, error) from error
        if is_newer_format:
            raise FacemillError(f"The dataset {directory} was written by a newer Facemill. Upgrade Facemill.")
        self.hash: str = self.info["hash"]
        self.hashes: list[str] = [*self.info.get("retired", ()), self.hash]
        """The retired hashes, one for each erasure, followed by the current hash."""
        self._columns: dict[str, NDArray[Any]] = {}
        self._shards: dict[int, mmap.mmap] = {}

    def __len__(self) -> int:
        return int(self.info["samples"])

    def __reduce__(self) -> tuple[type["FrozenDataset"], tuple[Path]]:
        return FrozenDataset, (self.directory,)

    @property
    def frozen_at(self) -> datetime:
        """When the catalog was read for this dataset, in UTC without a zone. Format 1 has whole seconds."""
        timestamp = self.info.get("planned_at") or self.info.get("created", "1970-01-01")
        return datetime.fromisoformat(timestamp).replace(tzinfo=None)

    def read_texture(self) -> bytes | None:
        """Return the stored mask texture, or None if the dataset stores none. Raises FacemillError if it is damaged."""
        if not (expected_hash := self.info.get("texture_sha256")):
            return None
        try:
            texture = (self.directory / TEXTURE_FILE).read_bytes()
            if hash_texture(texture) != expected_hash:
                raise ValueError(f"its SHA-256 is not {expected_hash}")
        except (OSError, ValueError) as error:
            raise _create_damage_error(self.directory / TEXTURE_FILE, error) from error
        return texture

    @property
    def embedder_path(self) -> Path | None:
        """The unverified copy of the project's ONNX embedder. None for dlib's descriptor, and in older datasets."""
        return self.directory / EMBEDDER_FILE if self.info.get("embedder_sha256") else None

    def locate_embedder(self) -> Path | None:
        """Return `embedder_path`. Raises FacemillError if the file is absent or has changed."""
        if (path := self.embedder_path) is None:
            return None
        expected_hash = self.info["embedder_sha256"]
        if not path.is_file() or hashing.compute_file_sha256(path) != expected_hash:
            raise FacemillError(
                f"{path} {'has changed' if path.is_file() else 'is missing'}. It is the dataset's copy of its "
                f"embedder, with the SHA-256 {expected_hash}. Copy it again, or choose another model with --set init."
            )
        return path

    def load_mask_settings(self) -> MaskSettings:
        """Return the mask settings of the freeze, with the stored texture in place of the original file."""
        settings = loader.apply_overrides(MaskSettings(), self.info.get("settings", {}).get("mask", {}))
        if self.read_texture() is None:
            return settings
        return replace(settings, texture=str(self.directory / TEXTURE_FILE))

    @cached_property
    def manifest(self) -> "pq.ParquetFile":
        try:
            return pq.ParquetFile(self.directory / DATASET_MANIFEST_FILE, pre_buffer=False)
        except (OSError, pa.ArrowException) as error:
            raise _create_damage_error(self.directory / DATASET_MANIFEST_FILE, error) from error

    def read_column(self, name: str) -> NDArray[Any]:
        """Return the manifest column `name` for all samples, and cache it. Absent `landmarks` are NaN."""
        if name not in self._columns:
            values = self.manifest.read([name]).column(0).combine_chunks()
            if name in _GEOMETRY_SHAPES:
                self._columns[name] = values.flatten().to_numpy().reshape(-1, *_GEOMETRY_SHAPES[name])
            else:
                self._columns[name] = values.to_numpy(zero_copy_only=False)
        return self._columns[name]

    def read_jpeg(self, index: int) -> bytes:
        """Return the JPEG of the sample at `index`, from a memory-mapped shard."""
        shard, offset, length = (int(self.read_column(name)[index]) for name in LOCATION_COLUMNS)
        try:
            if shard not in self._shards:
                with (self.directory / _format_shard_name(shard)).open("rb") as file:
                    self._shards[shard] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            data = self._shards[shard][offset : offset + length]
            _check_length(data, offset, length)
        except (OSError, ValueError) as error:
            raise _create_damage_error(self.directory / _format_shard_name(shard), error) from error
        return data

    def read_pixels(self, index: int) -> Pixels:
        return images.decode_image(self.read_jpeg(index)).pixels

    def read_face(self, index: int) -> Face:
        box, points, corners = (self.read_column(name)[index] for name in ("box", "points", "corners"))
        return Face(box, 1, points, corners, self.read_column("mask")[index] != MaskKind.NONE)

    def read_landmarks(self, index: int) -> Floats | None:
        """Return the (68, 2) landmarks of the sample at `index`, or None if it has a real mask."""
        landmarks: Floats = self.read_column("landmarks")[index]
        return None if np.isnan(landmarks[0, 0]) else landmarks

    def __getitem__(self, index: int) -> Sample:
        scalar_fields = {name: self.read_column(name)[index : index + 1].tolist()[0] for name in _SCALAR_FIELDS}
        geometry = {name: self.read_column(name)[index] for name in _GEOMETRY_SHAPES}
        return _build_sample(scalar_fields, self.read_jpeg(index), geometry)

    def iter_rows(self, columns: Sequence[str]) -> Iterator[ManifestRow]:
        """Yield `columns` of each manifest row, in bounded memory."""
        return cast(Iterator[ManifestRow], self._iter_column_values(columns))

    def _iter_column_values(self, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Geometry is converted through DLPack, because `to_numpy` would import pandas."""
        try:
            for batch in self.manifest.iter_batches(_READ_BATCH_SIZE, columns=columns, use_threads=False):
                values = [
                    np.from_dlpack(batch[name].flatten()).reshape(-1, *_GEOMETRY_SHAPES[name])
                    if name in _GEOMETRY_SHAPES
                    else batch[name].to_pylist()
                    for name in columns
                ]
                yield from (dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))
        except (OSError, KeyError, pa.ArrowException) as error:
            raise _create_damage_error(self.directory / DATASET_MANIFEST_FILE, error) from error

    def read_shard_range(self, shard: int, offset: int, length: int) -> bytes:
        """Return the JPEG at a row's `LOCATION_COLUMNS`. Unlike `read_jpeg`, this keeps no shard mapped."""
        try:
            with open(f"{self.directory}/{_format_shard_name(shard)}", "rb", buffering=0) as file:  # noqa: PTH123
                file.seek(offset)
                data = file.read(length)
            _check_length(data, offset, length)
        except (OSError, ValueError) as error:
            raise _create_damage_error(self.directory / _format_shard_name(shard), error) from error
        return data

    def __iter__(self) -> Iterator[Sample]:
        for row in self._iter_column_values(_SCHEMA.names):
            jpeg = self.read_shard_range(row["shard"], row["offset"], row["length"])
            yield _build_sample({name: row[name] for name in _SCALAR_FIELDS}, jpeg, row)


def _check_length(data: bytes, offset: int, expected_length: int) -> None:
    if len(data) != expected_length:
        raise ValueError(f"truncated: expected {expected_length} bytes at offset {offset}, got {len(data)}")


def _build_sample(scalar_fields: dict[str, Any], jpeg: bytes, geometry: Mapping[str, Floats]) -> Sample:
    scalar_fields |= {
        "subset": Subset(scalar_fields["subset"]),
        "split": Split(scalar_fields["split"]),
        "mask": MaskKind(scalar_fields["mask"]),
    }
    face = Face(geometry["box"], 1, geometry["points"], geometry["corners"], scalar_fields["mask"] is not MaskKind.NONE)
    landmarks = None if np.isnan(geometry["landmarks"][0, 0]) else geometry["landmarks"]
    return Sample(jpeg=jpeg, face=face, landmarks=landmarks, **scalar_fields)


def _create_damage_error(path: Path, error: Exception) -> FacemillError:
    return FacemillError(f"{path} is damaged ({error}). Copy it again, or delete the dataset and freeze another.")
