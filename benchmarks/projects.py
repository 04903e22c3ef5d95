"""Temporary projects of real photos, for the curation benchmarks."""

import argparse
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select

from app import settings
from app.jobs.local_executor import LocalExecutor
from crawler.collect import collect_sources
from crawler.registry.add import add_source
from curation.catalog.person_decisions import PersonDecisions
from curation.catalog.tables.collection import Sighting, Tag
from curation.faces.embedding import embedders
from curation.project import Project
from curation.steps.analyze import AnalyzeStep
from curation.steps.load_embeddings import load_full_face_embeddings
from curation.steps.load_photos import load_tagged_photos

DEFAULT_SETTINGS = settings.ProjectSettings()


def parse_faces_directory(description):
    """Parse the command line, and return the absolute path of `--faces`."""
    return _create_parser(description).parse_args().faces.resolve()


def parse_faces_and_embedder(description):
    """Parse the command line, and return the absolute path of `--faces` and the settings for `--embedder`."""
    parser = _create_parser(description)
    parser.add_argument("--embedder", default=embedders.DLIB_MODEL_NAME, help="a built-in name or an ONNX file")
    options = parser.parse_args()
    return options.faces.resolve(), create_settings(options.embedder)


def _create_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--faces", type=Path, default=Path("../shared/faces"))
    return parser


@contextmanager
def create_collected_project(*directories, root=None):
    """Yield a project collected from `directories`. A flat directory is one person, named after it.

    The project is temporary, unless `root` names a directory to create it in or to reuse.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = root or Path(temporary_directory)
        is_new = not (root / "facemill.toml").exists()
        if is_new:
            root.mkdir(parents=True, exist_ok=True)
            settings.create_settings_file(root)
        project = Project(root)
        for directory in directories if is_new else ():
            is_flat = not any(path.is_dir() for path in directory.iterdir())
            add_source(project, str(directory), person=directory.name if is_flat else None)
        collect_sources(project, DEFAULT_SETTINGS.collect)
        yield project


def create_settings(embedder):
    """Return the default settings with `curate.embedder` set to a registry name or to the path of an ONNX file."""
    if embedder not in embedders.BUILT_IN_MODEL_NAMES:
        embedder = str(Path(embedder).resolve())
    return replace(DEFAULT_SETTINGS, curate=replace(DEFAULT_SETTINGS.curate, embedder=embedder))


def load_analyzed_items(project, curate_settings, executor):
    """Analyze the project, and return its `TaggedPhoto` records by source path, without verdicts."""
    model_name = embedders.get_model_name(curate_settings.embedder)
    executor.run_step(AnalyzeStep(project.store, curate_settings, model_name))
    with project.catalog.read() as connection:
        items = load_tagged_photos(connection, curate_settings.min_face, model_name, PersonDecisions())
        origins = dict(connection.execute(select(Tag.id, Sighting.origin).join(Sighting)).all())
    return dict(sorted((Path(origins[item.tag_id]), item) for item in items))


def analyze_project(project, curate_settings=DEFAULT_SETTINGS.curate):
    """Return the result of `load_analyzed_items`, and the `FaceEmbeddings` of all faces, background ones included."""
    model_name = embedders.get_model_name(curate_settings.embedder)
    with LocalExecutor(project.catalog) as executor:
        items = load_analyzed_items(project, curate_settings, executor)
        expanded_items = [
            replace(item, candidates=[*item.candidates, *item.background_faces]) for item in items.values()
        ]
        return items, load_full_face_embeddings(project, curate_settings, model_name, expanded_items, executor)
