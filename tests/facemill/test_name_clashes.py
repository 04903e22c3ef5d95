import os
import subprocess
import sys

import pytest

from facemill.name_clashes import PACKAGE_NAMES
from tests.support.requirements import REPOSITORY_ROOT


def run_python(directory, *arguments):
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    return subprocess.run([sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True)


def test_import_loads_no_other_package(tmp_path):
    (tmp_path / "app").mkdir()  # a directory without __init__.py hides nothing
    code = "import sys, facemill; print(*sys.modules); facemill.FacemillError"
    result = run_python(tmp_path, "-c", code)
    assert result.returncode == 0, result.stderr
    assert not {"numpy", "torch", "cv2", "pyarrow", *PACKAGE_NAMES} & set(result.stdout.split())


@pytest.mark.parametrize("filename", [*(f"{name}.py" for name in PACKAGE_NAMES), "app/__init__.py"])
def test_api_and_command_name_the_hiding_file(tmp_path, filename):
    (tmp_path / filename).parent.mkdir(exist_ok=True)
    (tmp_path / filename).write_text("print('executed')")
    api_result = run_python(tmp_path, "-c", "from facemill import detect_faces")
    command_result = run_python(tmp_path, "-m", "facemill", "--help")
    for result in (api_result, command_result):
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{tmp_path / filename} hides Facemill's package" in result.stderr
    assert "Traceback" not in command_result.stderr


def test_api_names_the_running_script(tmp_path):
    (tmp_path / "app.py").write_text("import facemill\nfacemill.open_project()")
    assert f"ImportError: {tmp_path / 'app.py'} hides" in run_python(tmp_path, "app.py").stderr
