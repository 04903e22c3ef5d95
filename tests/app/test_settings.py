import re

import pytest

from app import settings
from curation.errors import FacemillError


def load_settings_text(root, text):
    (root / "facemill.toml").write_bytes(text.encode())
    return settings.load_settings(root)


def test_template_lists_only_valid_settings(tmp_path):
    settings.create_settings_file(tmp_path)
    assert settings.load_settings(tmp_path) == settings.ProjectSettings()
    text = re.sub(r"^# (?!texture)(\w+ = )", r"\1", (tmp_path / "facemill.toml").read_text(), flags=re.MULTILINE)
    assert load_settings_text(tmp_path, text).groups.nationalities == {"Singapore": "Asian"}


def test_load_settings_accepts_bom_crlf_and_uppercase(tmp_path):
    assert load_settings_text(tmp_path, "\ufeff[freeze]\r\nmask_share = 1\r\n").freeze.mask_share == 1.0
    assert load_settings_text(tmp_path, "[curate]\ndetector = 'HOG'").curate.detector == "hog"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[curate]\nmin_faces = 3", "Did you mean curate.min_face?"),
        ("[curate]\nmin_face = true", "curate.min_face must be a whole number"),
        ("[curate]\ndetector = 'mtcnn'", "one of yunet, hog"),
        ("[freeze]\nholdout = 1", "freeze.holdout must be at least 0"),
        ("[collect]\ndeadline = inf", "facemill.toml: The setting collect.deadline must be a number under"),
        ("[groups]\nnames = 'Asian'", "a list in square brackets"),
        ("freeze = 3", "write [freeze]"),
        ("[freeze\n", "line 1"),
    ],
)
def test_load_settings_names_invalid_setting(tmp_path, text, message):
    with pytest.raises(FacemillError, match=re.escape(message)):
        load_settings_text(tmp_path, text)


def test_load_settings_resolves_texture_against_project_directory(tmp_path, monkeypatch):
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(tmp_path)
    relative_root = root.relative_to(tmp_path)
    assert load_settings_text(relative_root, "mask.texture = 'fabric.png'").mask.texture == str(root / "fabric.png")
    absolute_path = str(tmp_path / "other.png")
    assert load_settings_text(relative_root, f"mask.texture = '{absolute_path}'").mask.texture == absolute_path
