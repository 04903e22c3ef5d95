"""Other users cannot read the data of a project or an export."""

from dataclasses import replace

import pytest

from app import settings
from app.services.projects import open_project
from crawler.registry.add import add_source
from curation.datasets.exports import writer
from tests.support import http_server, synthetic_datasets
from tests.support.storage_scenario import (
    embedded_only,
)


@embedded_only
def test_export_is_private_and_escapes_control_characters(project, tmp_path):
    samples = synthetic_datasets.generate_samples(["Ann\x1b[2J", "Bo\x9b"], photo_count=2)
    synthetic_datasets.write_synthetic_dataset(
        project, "v1", (replace(sample, license="MIT\x1b]0;x\x07") for sample in samples)
    )
    writer.export_dataset(project, "v1", tmp_path / "out", workers=1)
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0
    texts = {path.name: path.read_text() for path in (tmp_path / "out").glob("*.*")}
    assert [name for name, text in texts.items() if set(text) & set("\x1b\x07\x9b")] == []
    assert "MIT\\x1b]0;x\\x07" in texts["attribution.csv"]


@pytest.mark.parametrize(("root_mode", "denied_bits"), [(0o755, 0o077), (0o775, 0o007)])
def test_open_project_restricts_data_in_a_public_directory(tmp_path, root_mode, denied_bits):
    root = tmp_path / "project"
    (root / "store").mkdir(parents=True)
    (root / "store").chmod(root_mode)
    root.chmod(root_mode)
    settings.create_settings_file(root)
    with open_project(root) as project:
        add_source(project, str(http_server.write_file_tree(tmp_path / "photos", {"Ann/1.jpg": None})))
        paths = [root / name for name in ("store", "datasets", "runs", "index", "logs")] + [*root.glob("catalog.*")]
        assert [path.name for path in paths if path.stat().st_mode & denied_bits] == []
    assert (root / "store").stat().st_mode & 0o777 == root_mode & ~denied_bits
