"""Detects, embeds and masks faces in arrays. An image is RGB, uint8, and (height, width, 3) or (height, width)."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from app.services.models import resolve_model_path
from curation.config import loader
from curation.config.settings import DetectorName
from curation.errors import FacemillError, Unusable, make_unreadable_error
from curation.faces import pipeline
from curation.faces.embedding import embedders
from curation.faces.face import Face
from curation.files import images
from curation.masks.batch import photos
from curation.masks.settings import MaskSettings
from facemill import validation


class MaskError(FacemillError):
    """`mask_faces` drew no mask, or could not mask the main face."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message, reason)  # both, so that it can be pickled
        self.reason = reason
        """Such as "no_face" or "already_masked"."""

    def __str__(self) -> str:
        return str(self.args[0])


class Embedder:
    """A face model from `load_embedder`. Its embeddings are unit vectors, so their dot product is the cosine."""

    def __init__(self, model: str, fast: bool = False) -> None:
        self.model = model
        """The path of the ONNX file, or else "dlib"."""
        self.fast = fast
        self.crop_size: int = self._load_network().alignment.size

    def embed_faces(self, image: NDArray[np.uint8], faces: Iterable[Face]) -> NDArray[np.float32]:
        """Return (len(faces), dimension) embeddings of `faces`, which `detect_faces` found in `image`."""
        return self.embed_crops(self.align_faces(image, faces))

    def align_faces(self, image: NDArray[np.uint8], faces: Iterable[Face]) -> NDArray[np.uint8]:
        """Return (len(faces), crop_size, crop_size, 3) crops, aligned as this model expects."""
        pixels = validation.validate_image(image)
        alignment = self._load_network().alignment
        crops = [alignment.crop_face(pixels, face) for face in validation.validate_faces(faces, pixels)]
        return np.array(crops, np.uint8).reshape(-1, self.crop_size, self.crop_size, 3)

    def embed_crops(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return (n, dimension) embeddings of (n, crop_size, crop_size, 3) `crops` that are aligned already."""
        crops = validation.validate_crops(crops, self.crop_size)
        network = self._load_network()
        if not len(crops):  # only running the model gives its dimension
            return network(np.zeros((1, *crops.shape[1:]), np.uint8))[:0]
        return network(crops)

    def _load_network(self) -> embedders.Embedder:
        """The network is cached for each process, not stored here, so that an `Embedder` can be pickled."""
        return embedders.load_fast_embedder(self.model) if self.fast else embedders.load_embedder(self.model)


def read_image(source: str | os.PathLike[str] | bytes) -> NDArray[np.uint8]:
    """Decode a file, or its content, to an upright RGB image. Raises FacemillError if it is no usable image."""
    label = "The data" if isinstance(source, bytes) else os.fspath(source)
    try:
        if not isinstance(source, bytes):
            with Path(source).open("rb") as file:
                source = file.read(images.MAX_BYTES + 1)
        return np.require(images.decode_image(source).pixels, requirements="W")
    except OSError as error:
        raise make_unreadable_error(label, error) from error
    except Unusable as error:
        raise FacemillError(f"{label} cannot be used: {error}.") from error


def detect_faces(image: NDArray[np.uint8], *, detector: DetectorName = "yunet") -> list[Face]:
    """Return the faces in `image`, the most prominent first: large and central."""
    pixels = validation.validate_image(image)
    validation.validate_choice(detector, get_args(DetectorName.__value__), "detector")
    faces = pipeline.refine_faces([(pixels, face) for face in pipeline.detect_faces(pixels, detector)], detector)
    if not faces:
        return []
    return [faces[index] for index in np.argsort(-pipeline.compute_face_prominences(faces, pixels), kind="stable")]


def load_embedder(model: str | os.PathLike[str], *, fast: bool = False) -> Embedder:
    """Load "sface", "buffalo_s", "buffalo_l", "dlib", an ArcFace-style ONNX file or a run's directory.

    With `fast`, it runs as in `curate`, which may be in 8 bits. Otherwise it runs as in `facemill embed`.
    """
    return Embedder(resolve_model_path(Path.cwd(), os.fspath(model)), fast)


def mask_faces(
    image: NDArray[np.uint8],
    *,
    seed: int = 0,
    styles: str | Iterable[str] = MaskSettings.styles,
    colors: str | Iterable[str] = (),
    patterns: str | Iterable[str] = (),
    texture: str | os.PathLike[str] | None = None,
    detector: DetectorName = "yunet",
) -> NDArray[np.uint8]:
    """Return an RGB copy of `image` with a mask on every bare face. `seed` chooses among the other options' values.

    Raises MaskError if no mask is drawn, or if the main face would stay bare.
    """
    pixels = validation.validate_image(image)
    validation.validate_choice(detector, get_args(DetectorName.__value__), "detector")
    overrides = {
        "styles": validation.to_string_list(styles),
        "colours": validation.to_string_list(colors),
        "patterns": validation.to_string_list(patterns),
        "texture": None if texture is None else os.fspath(texture),
    }
    settings = loader.apply_overrides(MaskSettings(), overrides, "mask.")
    coroutine = photos.create_photo_coroutine(pixels, validation.validate_integer(seed, 0, "seed"), settings, detector)
    (result,) = photos.run_interleaved([coroutine])
    if isinstance(result, Unusable):
        raise MaskError(f"The image cannot be masked: {result}.", result.reason.value)
    return result.pixels
