"""Facemill's Python interface: detect, embed and mask faces, and read projects and frozen datasets.

Each name is imported on first use, so `import facemill` loads neither NumPy nor PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

from facemill.name_clashes import check_package_names

if TYPE_CHECKING:
    from curation.errors import FacemillError
    from curation.faces.face import Face
    from facemill.dataset import FaceDataset
    from facemill.faces import Embedder, MaskError, detect_faces, load_embedder, mask_faces, read_image
    from facemill.project import Project, open_project

__all__ = [
    "Embedder",
    "Face",
    "FaceDataset",
    "FacemillError",
    "MaskError",
    "Project",
    "detect_faces",
    "load_embedder",
    "mask_faces",
    "open_project",
    "read_image",
]

_MODULES_BY_NAME = {
    "Embedder": "facemill.faces",
    "Face": "curation.faces.face",
    "FaceDataset": "facemill.dataset",
    "FacemillError": "curation.errors",
    "MaskError": "facemill.faces",
    "Project": "facemill.project",
    "detect_faces": "facemill.faces",
    "load_embedder": "facemill.faces",
    "mask_faces": "facemill.faces",
    "open_project": "facemill.project",
    "read_image": "facemill.faces",
}

if not TYPE_CHECKING:  # a type checker would accept any misspelled name

    def __getattr__(name: str) -> object:
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'facemill' has no attribute {name!r}")
        check_package_names()
        globals()[name] = getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
