"""Detects a user's module that hides one of Facemill's packages, whose names are short."""

import importlib.util
import os
import sys

PACKAGE_NAMES = ("app", "crawler", "curation", "trainer")


def check_package_names() -> None:
    """Raise ImportError if one of PACKAGE_NAMES resolves outside this installation. It runs none of the user's code."""
    # os.path, because importing pathlib would take longer than the rest of `import facemill`
    install_directory = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120
    for name in PACKAGE_NAMES:
        location = _locate_module(name)
        expected_location = os.path.join(install_directory, name, "__init__.py")  # noqa: PTH118
        if location is not None and os.path.realpath(location) != os.path.realpath(expected_location):
            raise ImportError(
                f"{location} hides Facemill's package `{name}`, because both have that name. Rename it, or take its "
                "directory off the module search path: the script's directory, the working directory and PYTHONPATH.",
                name=name,
                path=location,
            )


def _locate_module(name: str) -> str | None:
    """Return the file or directory that `import name` gives, or None if there is none."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) or repr(sys.modules[name])
    spec = importlib.util.find_spec(name)
    return spec.origin if spec else None
