"""Reads and replaces the text of a project's `facemill.toml`."""

from pathlib import Path

from app.settings import ProjectSettings
from curation.config import loader
from curation.errors import FacemillError
from curation.files import atomic
from curation.layout import SETTINGS_FILE


def read_settings_file(root: Path) -> str:
    """Return the file's text. Raises FacemillError unless it is valid UTF-8, so a save cannot corrupt it."""
    return loader.read_settings_text(root / SETTINGS_FILE)


def save_settings_file(root: Path, text: str) -> None:
    """Replace the file atomically. Raises FacemillError, and keeps the old file, if `text` is not valid settings."""
    with atomic.open_staging_path(root / SETTINGS_FILE) as temporary_path:
        atomic.write_bytes_atomically(temporary_path, text.encode())
        try:
            loader.apply_overrides(ProjectSettings(), loader.read_toml(temporary_path))
        except FacemillError as error:
            message = str(error).replace(str(temporary_path), "The text")
            raise FacemillError(f"Not saved. {message}") from error
