"""The embedders that tests of calibration run with."""

import pytest

from tests.support import requirements

parametrize_embedders = pytest.mark.parametrize("embedder_name", ["dlib", "mobilefacenet"], scope="module")


def resolve_embedder(name):
    """Return the value of `curate.embedder` for "dlib" or "mobilefacenet"."""
    return name if name == "dlib" else str(requirements.require_shared_path("models", f"{name}.onnx"))
