import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from app import settings
from app.services.projects import open_project
from crawler.registry.add import add_source
from tests.support import http_server, projects


def count_photos_without_wal(root, tmp_path):
    copy_path = shutil.copyfile(root / "catalog.sqlite", tmp_path / "copy.sqlite")
    with closing(sqlite3.connect(copy_path)) as connection:
        return connection.execute("SELECT count(*) FROM photo").fetchone()[0]


@pytest.mark.parametrize("raises", [False, True])
def test_open_project_checkpoints_on_exit_despite_a_leaked_connection(tmp_path, raises):
    settings.create_settings_file(tmp_path / "project")
    with suppress(KeyboardInterrupt), open_project(tmp_path / "project") as project:
        leaked_connection = project.catalog.read()
        projects.add_and_collect(
            project, http_server.write_file_tree(tmp_path / "photos", {"Ann/1.jpg": None, "Bo/1.jpg": None})
        )
        if raises:
            raise KeyboardInterrupt
    assert count_photos_without_wal(project.root, tmp_path) == 2
    leaked_connection.close()


def test_commands_leave_no_wal_after_success_or_error(tmp_path, facemill):
    root = tmp_path / "project"
    settings.create_settings_file(root)
    with open_project(root) as project:
        add_source(project, str(http_server.write_file_tree(tmp_path / "photos", {"Ann/1.jpg": None})))
    facemill("-C", root, "collect")
    assert [path.name for path in root.glob("catalog.*")] == ["catalog.sqlite"]
    facemill("-C", root, "sources", "remove", "7", "--yes", code=1)
    assert [path.name for path in root.glob("catalog.*")] == ["catalog.sqlite"]
    assert count_photos_without_wal(root, tmp_path) == 1


def test_sigterm_checkpoints_the_catalog(tmp_path):
    root = tmp_path / "project"
    settings.create_settings_file(root)
    script = (
        "import crawler.collect, signal; from app.cli.main import main\n"
        "crawler.collect._finalize_sources = lambda *_: signal.raise_signal(signal.SIGTERM)\n"
        "main()"
    )
    with open_project(root) as project:
        add_source(project, str(http_server.write_file_tree(tmp_path / "photos", {"Ann/1.jpg": None})))
    assert subprocess.run([sys.executable, "-c", script, "-C", root, "collect"], capture_output=True).returncode == 130
    assert count_photos_without_wal(root, tmp_path) == 1
