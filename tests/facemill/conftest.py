import shutil

import pytest

from app import settings
from app.services import stages
from curation.enums import SourceRole
from curation.project import Project
from tests.support import projects


@pytest.fixture(scope="package")
def example_directory(tmp_path_factory, yunet):
    """What docs/python.md describes: the project `faces` with the dataset `v1`, and three photos. It is read-only."""
    directory = tmp_path_factory.mktemp("examples")
    first_name, second_name, *_ = projects.copy_lfw_people(directory / "photos", 7, 3, start=1)
    for filename, name, index in (("ann-1", first_name, 0), ("ann-2", first_name, 1), ("bob", second_name, 0)):
        shutil.copyfile(projects.get_lfw_photo_path(name, index), directory / f"{filename}.jpg")
    settings.create_settings_file(directory / "faces")
    project = Project(directory / "faces")
    projects.add_and_collect(project, directory / "photos", SourceRole.CLEAN)
    projects.run_curation(project)
    stages.freeze_dataset(project, "v1", settings.ProjectSettings(), curated=True)
    project.close()
    return directory
