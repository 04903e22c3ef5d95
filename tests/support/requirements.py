"""External files and programs that tests require. If one is missing, the test is skipped, or fails in CI."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]


def skip_or_fail(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_shared_path(*path_segments):
    path = REPOSITORY_ROOT.parent.joinpath("shared", *path_segments)
    return path if path.exists() else skip_or_fail(f"{path} is missing")


def require_program(name):
    search_path = os.environ["PATH"] + os.pathsep + "/usr/sbin"
    return shutil.which(name, path=search_path) or skip_or_fail(f"{name} is not installed")
