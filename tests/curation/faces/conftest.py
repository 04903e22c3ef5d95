import pytest

from tests.support import projects
from tests.support.face_photos import read_pixels


@pytest.fixture(scope="session")
def portrait_pixels():
    return read_pixels(projects.get_lfw_photo_path("Alejandro_Toledo", 0))
