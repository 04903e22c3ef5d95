"""The pretrained models: their URLs and checksums, and how they are located or downloaded."""

import bz2
import hashlib
import io
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from curation.errors import FacemillError
from curation.files import atomic, hashing

_DLIB_BASE_URL = "https://github.com/davisking/dlib-models/raw/master/"
_INSIGHTFACE_BASE_URL = "https://github.com/deepinsight/insightface/releases/download/v0.7/"
_DOWNLOAD_TIMEOUT_SECONDS = 20
_OFFLINE_VARIABLE = "FACEMILL_OFFLINE"


class ModelUnavailableError(FacemillError):
    """A model is in no local directory, and cannot be downloaded."""


@dataclass(frozen=True)
class PretrainedModel:
    """A published model file. `url` may be a .bz2 or .zip archive; `sha256` is that of the extracted file."""

    filename: str
    sha256: str
    url: str
    license: str
    fallback_advice: str = ""
    """Appended to the error message when the download fails."""


YUNET = PretrainedModel(
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    "https://huggingface.co/opencv/face_detection_yunet/resolve/main/face_detection_yunet_2023mar.onnx",
    "MIT",
    'Or choose dlib\'s built-in detector, which is slower and misses masked faces: set detector = "hog" in '
    "facemill.toml, or FACEMILL_DETECTOR=hog.",
)
DESCRIPTOR = PretrainedModel(
    "dlib_face_recognition_resnet_model_v1.dat",
    "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30",
    _DLIB_BASE_URL + "dlib_face_recognition_resnet_model_v1.dat.bz2",
    "public domain",
)
LANDMARKS_5 = PretrainedModel(
    "shape_predictor_5_face_landmarks.dat",
    "c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888",
    _DLIB_BASE_URL + "shape_predictor_5_face_landmarks.dat.bz2",
    "public domain",
)
LANDMARKS_68 = PretrainedModel(
    "shape_predictor_68_face_landmarks.dat",
    "fbdc2cb80eb9aa7a758672cbfdda32ba6300efe9b6e6c7a299ff7e736b11b92f",
    _DLIB_BASE_URL + "shape_predictor_68_face_landmarks.dat.bz2",
    "non-commercial use only",
)

EMBEDDERS = {
    "sface": PretrainedModel(
        "face_recognition_sface_2021dec.onnx",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        "https://huggingface.co/opencv/face_recognition_sface/resolve/main/face_recognition_sface_2021dec.onnx",
        "Apache-2.0",
    ),
    "buffalo_s": PretrainedModel(
        "w600k_mbf.onnx",
        "9cc6e4a75f0e2bf0b1aed94578f144d15175f357bdc05e815e5c4a02b319eb4f",
        _INSIGHTFACE_BASE_URL + "buffalo_sc.zip",
        "non-commercial research only",
    ),
    "buffalo_l": PretrainedModel(
        "w600k_r50.onnx",
        "4c06341c33c2ca1f86781dab0e829f88ad5b64be9fba56e56bc9ebdefc619e43",
        _INSIGHTFACE_BASE_URL + "buffalo_l.zip",
        "non-commercial research only",
    ),
}
"""The ONNX face embedders, by the name that commands and settings accept."""


def locate_embedder(model: str) -> Path:
    """Return the file of `model`, which is a key of `EMBEDDERS` or a path."""
    return locate_model(EMBEDDERS[model]) if model in EMBEDDERS else Path(model)


def get_cache_directory() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("facemill")


@cache
def locate_model(model: PretrainedModel, timeout_seconds: float = _DOWNLOAD_TIMEOUT_SECONDS) -> Path:
    """Return the path of `model`'s file, from the directories in FACEMILL_MODELS, the user's cache or `model.url`.

    `timeout_seconds` limits each network operation. Nothing is downloaded if FACEMILL_OFFLINE is 1.
    Raises ModelUnavailableError if the download fails, and FacemillError if a local file has the wrong checksum.
    """
    for directory in filter(None, os.environ.get("FACEMILL_MODELS", "").split(os.pathsep)):
        path = Path(directory, model.filename)
        if path.is_file():
            return _verify_checksum(model, path)
    path = get_cache_directory() / model.filename
    if not path.is_file():
        _download_model(model, path, timeout_seconds)
    return _verify_checksum(model, path)


def _verify_checksum(model: PretrainedModel, path: Path) -> Path:
    digest = hashing.compute_file_sha256(path)
    if digest != model.sha256:
        raise FacemillError(
            f"{path} is not the expected model: its SHA-256 is {digest}, not {model.sha256}. "
            f"Delete it, or replace it with {model.url}."
        )
    return path


def _download_model(model: PretrainedModel, path: Path, timeout_seconds: float) -> None:
    import http.client  # imported lazily, so that workers start faster
    import urllib.request
    import zipfile
    import zlib

    from curation.runtime.progress import print_notice

    if os.environ.get(_OFFLINE_VARIABLE, "") not in ("", "0"):
        raise _build_download_error(model, f"{_OFFLINE_VARIABLE} is set")
    print_notice(f"Downloading {model.filename} ({model.license})")
    try:
        with urllib.request.urlopen(model.url, timeout=timeout_seconds) as response:
            data = response.read()
        if model.url.endswith(".bz2"):
            data = bz2.decompress(data)
        elif model.url.endswith(".zip"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                members = {PurePosixPath(name).name: name for name in archive.namelist()}
                data = archive.read(members[model.filename]) if model.filename in members else b""
    except (OSError, ValueError, EOFError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
        raise _build_download_error(model, str(error)) from error
    if hashlib.sha256(data).hexdigest() != model.sha256:
        raise ModelUnavailableError(f"{model.url} did not return the expected file. Try again, or set FACEMILL_MODELS.")
    atomic.write_bytes_atomically(path, data)


def _build_download_error(model: PretrainedModel, cause: str) -> ModelUnavailableError:
    return ModelUnavailableError(
        f"The model {model.filename} could not be downloaded from {model.url} ({cause}). Put the decompressed file "
        f"in a directory, and add that directory to FACEMILL_MODELS. {model.fallback_advice}".strip()
    )
