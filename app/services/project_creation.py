"""Writes a new project's settings, with the best embedder that is available."""

import os
from contextlib import closing
from pathlib import Path

from app import settings
from curation.config.service_urls import ServiceUrls
from curation.errors import FacemillError
from curation.faces import model_registry
from curation.layout import CATALOG_FILE, SETTINGS_FILE
from curation.runtime.progress import print_notice

_PREFERRED_EMBEDDER = "sface"
_FALLBACK_EMBEDDER = "dlib"
_DOWNLOAD_TIMEOUT_SECONDS = 5
"""Short, because a firewall that drops packets delays every new project by this much."""


def create_project_settings(root: Path, embedder: str | None = None) -> bool:
    """Write the settings file unless it exists, and return whether it was written.

    It records `embedder`, which must pass its self-test, or else the result of `select_default_embedder`.
    """
    if (root / SETTINGS_FILE).exists():
        if embedder:
            raise FacemillError(f"{root} is already a project. Set curate.embedder in its {SETTINGS_FILE}.")
        return False
    if embedder:
        embedder = _validate_embedder(embedder)
    elif _has_existing_catalog(root):
        return settings.create_settings_file(root)
    elif (embedder := select_default_embedder()) == _FALLBACK_EMBEDDER:
        print_notice(f'To change it later, set embedder = "{_PREFERRED_EMBEDDER}" in {SETTINGS_FILE}.')
    return settings.create_settings_file(root, settings.render_template(embedder))


def select_default_embedder() -> str:
    """Return "sface" if its file is available and passes the self-test, or else "dlib". Prints which, and why.

    FACEMILL_DEFAULT_EMBEDDER overrides the selection.
    """
    if name := os.environ.get("FACEMILL_DEFAULT_EMBEDDER"):
        embedder = _validate_embedder(name)
        print_notice(f"The embedder is {name}, from FACEMILL_DEFAULT_EMBEDDER.")
        return embedder
    model = model_registry.EMBEDDERS[_PREFERRED_EMBEDDER]
    try:
        model_registry.locate_model(model, _DOWNLOAD_TIMEOUT_SECONDS)
        _validate_embedder(_PREFERRED_EMBEDDER)
    except FacemillError as error:
        print_notice(
            f"The embedder is {_FALLBACK_EMBEDDER}, because the more accurate {_PREFERRED_EMBEDDER} is not usable. "
            f"{error}"
        )
        return _FALLBACK_EMBEDDER
    print_notice(f"The embedder is {_PREFERRED_EMBEDDER} ({model.license}).")
    return _PREFERRED_EMBEDDER


def _validate_embedder(embedder: str) -> str:
    """Self-test `embedder`, and return it as a setting: a built-in name or an absolute path."""
    if embedder == _FALLBACK_EMBEDDER:
        return embedder
    from curation.faces.embedding import embedders

    if embedder not in embedders.BUILT_IN_MODEL_NAMES:
        if not Path(embedder).is_file():
            names_text = ", ".join(embedders.BUILT_IN_MODEL_NAMES)
            raise FacemillError(f"There is no model {embedder}. Give an ONNX file, or one of {names_text}.")
        embedder = str(Path(embedder).resolve())
    embedders.run_self_test(embedder).require_pass(embedder)
    return embedder


def _has_existing_catalog(root: Path) -> bool:
    """Return whether the settings will belong to a catalog that dlib's descriptor may have curated."""
    database_url = ServiceUrls.from_environment().database
    if not database_url:
        return (root / CATALOG_FILE).exists()
    from sqlalchemy import inspect, select

    from curation.catalog.postgres import PostgresCatalog
    from curation.catalog.tables.analysis import Embedding

    with closing(PostgresCatalog(database_url)) as catalog, catalog.read() as connection:
        query = select(Embedding.face_id).where(Embedding.model == _FALLBACK_EMBEDDER).limit(1)
        return inspect(connection).has_table(Embedding.__tablename__) and connection.scalar(query) is not None
