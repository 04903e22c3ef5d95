import pytest

from app.demo import orl_faces
from tests.support import requirements
from tests.support.face_photos import analyze_photo


@pytest.fixture(scope="session")
def orl_paths():
    return [paths[0] for paths in orl_faces.list_orl_faces().values()]


@pytest.fixture(scope="session")
def lfw_paths():
    return sorted(requirements.require_shared_path("faces/lfw/deep").glob("*/*_0001.jpg"))


@pytest.fixture(scope="session")
def gray_photo(yunet, orl_paths):
    return analyze_photo(orl_paths[0])


@pytest.fixture(scope="session")
def color_photo(yunet, lfw_paths):
    return analyze_photo(lfw_paths[0])
