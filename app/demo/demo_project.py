"""A project of sample faces."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app import settings
from app.demo import sample_files
from app.demo.orl_faces import ORL_ATTRIBUTION, list_orl_faces
from app.services.project_creation import select_default_embedder
from app.services.projects import open_project
from crawler.registry.add import add_source
from curation.config.service_urls import DATABASE_URL_VARIABLE, ServiceUrls
from curation.errors import FacemillError
from curation.faces import model_registry
from curation.files import atomic
from curation.layout import SETTINGS_FILE
from curation.project import Project
from curation.runtime.progress import print_notice

TRAINING_OVERRIDES = {"steps": 40, "machine.log_steps": 2}
INTRODUCTION = f"The demo uses {ORL_ATTRIBUTION}. It plants {sample_files.DEFECTS_DESCRIPTION}, for curation to find."

_MARKER_FILE = ".demo"


@contextmanager
def open_demo_project(root: Path) -> Iterator[Project]:
    """Create or open the demo project in `root`. Raises FacemillError if `root` contains anything else."""
    if ServiceUrls.from_environment().database:
        raise FacemillError(
            f"The demo would add its faces to the catalog that {DATABASE_URL_VARIABLE} names. Unset the URLs first."
        )
    if not (root / _MARKER_FILE).exists() and any(root.glob("*")):
        raise FacemillError(f"{root} holds files that are not the demo's. Name a new directory with -C.")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / _MARKER_FILE).touch()
    if not (root / SETTINGS_FILE).exists():
        curate_table = f'[curate]\ndetector = "{_choose_detector()}"\nembedder = "{select_default_embedder()}"\n'
        settings.create_settings_file(root, f"{curate_table}\n[freeze]\nholdout = 0.2\n")
    photos_directory = root / "photos"
    if not photos_directory.exists():
        with atomic.open_staging_path(photos_directory) as staging_directory:
            sample_files.write_noisy_photos(staging_directory, list_orl_faces())
    with open_project(root) as project:
        add_source(project, str(photos_directory))
        yield project


def _choose_detector() -> str:
    """Return "yunet", or "hog" if YuNet's model is unavailable."""
    try:
        model_registry.locate_model(model_registry.YUNET)
    except model_registry.ModelUnavailableError:
        print_notice(
            "YuNet could not be downloaded, so the demo uses dlib's HOG detector, which misses most masked faces."
        )
        return "hog"
    return "yunet"
