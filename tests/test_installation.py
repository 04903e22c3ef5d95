"""The Python version is stated once, and installation needs no compiler."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support.requirements import REPOSITORY_ROOT

PYTHON_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()
PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]


def test_python_version_is_the_running_one():
    assert tuple(map(int, PYTHON_VERSION.split("."))) == sys.version_info[:2]


def test_requires_python_accepts_only_python_version():
    versions = [f"3.{minor}" for minor in range(10, 20)]
    assert list(SpecifierSet(PROJECT["requires-python"]).filter(versions)) == [PYTHON_VERSION]


@pytest.mark.parametrize("path", ["README.md", "CHANGELOG.md", "Dockerfile", "docs/deployment.md"])
def test_install_commands_use_python_version(path):
    versions = re.findall(r"(?:--python |PYTHON_VERSION=|FROM python:)([\d.]+)", (REPOSITORY_ROOT / path).read_text())
    assert set(versions) == {PYTHON_VERSION}


@pytest.mark.parametrize(("venv_version", "is_rebuilt"), [(PYTHON_VERSION, False), ("3.11", True), (None, True)])
def test_make_rebuilds_venv_of_another_python(tmp_path, venv_version, is_rebuilt):
    for name in ("Makefile", ".python-version", "pyproject.toml"):
        shutil.copy2(REPOSITORY_ROOT / name, tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    if venv_version:
        (tmp_path / ".venv/bin/python").write_text(f"#!/bin/sh\necho {venv_version}\n")
        (tmp_path / ".venv/bin/python").chmod(0o700)
    for name in ("pyvenv.cfg", "with-models"):
        (tmp_path / ".venv" / name).touch()
    environment = {"PATH": os.environ["PATH"]}
    commands = subprocess.check_output(["make", "--dry-run", "install"], cwd=tmp_path, env=environment, text=True)
    assert (f"venv --clear --no-project --python {PYTHON_VERSION} .venv" in commands) == is_rebuilt
    assert ("--editable" in commands) == is_rebuilt


def test_runtime_dependencies_need_no_compiler():
    """A wheel that was compiled during installation has a bare `linux_*` tag, which no index accepts."""
    extras = PROJECT["optional-dependencies"]
    pending = [Requirement(line) for line in PROJECT["dependencies"] + extras["cluster"] + extras["groups"]]
    wheel_metadata = {}
    while pending:
        requirement = pending.pop()
        if requirement.name not in wheel_metadata and (not requirement.marker or requirement.marker.evaluate()):
            installed = distribution(requirement.name)
            wheel_metadata[requirement.name] = installed.read_text("WHEEL")
            pending += map(Requirement, installed.requires or [])
    assert "manylinux" in wheel_metadata["dlib-bin"] or sys.platform != "linux"
    assert not [name for name, metadata in wheel_metadata.items() if re.search(r"Tag: .*-linux_", metadata)]
