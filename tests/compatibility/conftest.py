import shutil
import tarfile
from pathlib import Path

import pytest

from tests.compatibility.project_client import ProjectClient


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    """The extracted archive. Tests must not modify it or open its projects with the CLI."""
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).with_name("release-0.1.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def copy_project(release_directory, tmp_path_factory):
    def copy_directory(name="project", with_checkpoints=False):
        root = tmp_path_factory.mktemp("copy") / name
        ignore = None if with_checkpoints else shutil.ignore_patterns("checkpoint.safetensors")
        shutil.copytree(release_directory / name, root, ignore=ignore)
        return ProjectClient(root)

    return copy_directory


@pytest.fixture
def old_project(copy_project):
    """A copy of the released project, not yet migrated."""
    return copy_project()


@pytest.fixture
def new_project(tmp_path):
    project = ProjectClient(tmp_path / "project")
    project.run_cli("init")
    (project.root / "facemill.toml").write_text("[curate]\nworkers = 1\n")
    return project
