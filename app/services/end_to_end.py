"""Runs every stage, from a source to an evaluated model."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

from app.services import stages
from app.services.models import parse_training_overrides
from app.services.project_creation import create_project_settings
from app.services.projects import open_project
from app.settings import ProjectSettings, load_settings
from crawler.registry.add import add_source
from crawler.sources.detection import detect_source_kind
from curation.datasets.summary import describe_dataset
from curation.enums import SourceRole
from curation.errors import FacemillError
from curation.project import Project
from curation.reports import status
from trainer.evaluation.protocols.lfw_pairs_file import LfwPairs, read_lfw_pairs
from trainer.runs import resolve_init_path
from trainer.summary import format_summary


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The arguments of `facemill run`."""

    source: str
    role: SourceRole
    allowed_hosts: Sequence[str]
    person_level: str | None
    method: str
    preset: str | None
    assignments: Sequence[str]
    """Training overrides, as KEY=VALUE."""
    pairs_path: Path | None
    images_directory: Path | None
    """The photos of `pairs_path`. They become a test source, so that their people stay out of training."""

    def __post_init__(self) -> None:
        if (self.pairs_path is None) != (self.images_directory is None):
            raise FacemillError("--pairs and --images go together: give both or neither.")
        if self.images_directory and self.images_directory.resolve() == Path(self.source).resolve():
            raise FacemillError(
                f"--images {self.images_directory} is the source itself, so nobody is left to train on. "
                "Omit --pairs and --images."
            )


def run_from_source(root: Path, request: RunRequest) -> Generator[str]:
    """Create or open the project in `root`, add the sources and run every stage. Yield the text of each result."""
    # Invalid input must fail before the project is created, or it would leave an empty one behind.
    detect_source_kind(request.source)
    pairs = None
    if request.pairs_path and request.images_directory:
        pairs = read_lfw_pairs(request.pairs_path, request.images_directory)
    overrides = parse_training_overrides(request.method, request.preset, None, request.assignments)

    sources = [(request.source, request.role, request.person_level)]
    if request.images_directory:
        sources.append((str(request.images_directory), SourceRole.TEST, None))
    create_project_settings(root)
    with open_project(root) as project:
        yield f"Project: {project.root}"
        for location, role, person_level in sources:
            result = add_source(project, location, role, allow_hosts=request.allowed_hosts, person_level=person_level)
            yield str(result)
            yield from result.notes
        settings = load_settings(root)
        overrides = resolve_init_path(overrides, project.runs_directory)
        yield from run_end_to_end(project, settings, request.method, request.preset, overrides, pairs)


def run_end_to_end(
    project: Project,
    settings: ProjectSettings,
    method: str = "arcface",
    preset: str | None = None,
    overrides: Mapping[str, Any] = MappingProxyType({}),
    pairs: LfwPairs | None = None,
) -> Iterator[str]:
    """Collect, curate, freeze, train and evaluate, and yield the text of each result. A second call resumes."""
    yield str(stages.collect_sources(project, settings.collect))
    stages.curate_project(project, settings)
    yield str(status.get_project_status(project))
    dataset = stages.freeze_dataset(project, None, settings, curated=True)
    yield describe_dataset(dataset)

    dataset_name = dataset.directory.name
    training_run = stages.train_model(project, method, dataset_name, f"{method}-{dataset_name}", preset, overrides)
    yield format_summary(training_run)
    if pairs:
        from curation.faces.embedding.gpu_server import serve_embedders
        from trainer.evaluation.suite import evaluate_pairs

        with serve_embedders():
            result = evaluate_pairs(str(training_run.model), pairs, detector=settings.curate.detector)
        yield str(result)
    elif not (training_run.result and training_run.result["holdout"]):
        yield "Too few people to hold any out, so accuracy is unmeasured. Add people, or give --pairs and --images."
