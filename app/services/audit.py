"""Audits a dataset in a temporary project, which refers to the photos instead of copying them."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

from filelock import FileLock

from app.services import stages
from app.services.models import resolve_model_path
from app.services.project_creation import select_default_embedder
from app.settings import ProjectSettings, create_settings_file, load_settings
from crawler.registry.add import AddSourceResult
from curation import layout
from curation.audit import report, tables
from curation.audit.findings import compute_findings, include_unlabeled_test_photos
from curation.audit.records import AuditFindings
from curation.audit.statistics import compute_statistics
from curation.audit.summary import AuditSummary, summarize_audit
from curation.config.service_urls import ServiceUrls
from curation.errors import FacemillError
from curation.files import atomic
from curation.project import Project
from curation.runtime.progress import print_notice
from curation.steps.pipeline import run_curation
from curation.store.reference import ReferenceStore

REPORT_FILE = "report.html"
CLEANED_FILE = "cleaned.csv"
VERDICTS_CSV_FILE = "verdicts.csv"
VERDICTS_PARQUET_FILE = "verdicts.parquet"
OUTPUT_FILES = (REPORT_FILE, CLEANED_FILE, VERDICTS_CSV_FILE, VERDICTS_PARQUET_FILE)

_DEFAULT_DIRECTORY = "facemill-audit"
_TEMPORARY_PREFIX = "facemill-audit-project-"
_LOCK_FILE = "audit.lock"


@dataclass(frozen=True)
class AuditResult:
    summary: AuditSummary
    output_directory: Path

    def as_json(self) -> str:
        return json.dumps(asdict(self.summary) | {"directory": str(self.output_directory.resolve())})

    def __str__(self) -> str:
        return f"{self.summary}\nWrote {', '.join(OUTPUT_FILES)} to {self.output_directory}."


def load_audit_settings(root: Path, embedder: str | None) -> ProjectSettings:
    """Return the settings of the project in `root`, or those of a new project, with `embedder` if it is given.

    An embedder that is a run's name or a relative path is resolved here, since the audit runs in another project.
    """
    settings = load_settings(root)
    if not embedder and not (root / layout.SETTINGS_FILE).is_file():
        embedder = select_default_embedder()
    project_path = root / settings.curate.embedder
    embedder = embedder or (str(project_path) if project_path.is_file() else settings.curate.embedder)
    return replace(settings, curate=replace(settings.curate, embedder=resolve_model_path(root, embedder)))


def select_output_directory(requested: Path | None, input_paths: list[Path]) -> Path:
    """Return `requested`, or else a new directory in the working directory, or beside an input that contains that.

    Raises FacemillError if `requested` is inside one of `input_paths`, or has a file of `OUTPUT_FILES`.
    """
    input_paths = [Path(os.path.expanduser(path)).resolve() for path in input_paths]  # noqa: PTH111
    if requested:
        for path in input_paths:
            if requested.resolve().is_relative_to(path):
                raise FacemillError(f"--out {requested} is inside {path}, which audit does not change. Give another.")
        _require_no_outputs(requested)
        return requested
    containing_paths = [path for path in input_paths if Path.cwd().is_relative_to(path)]
    parent = min(containing_paths).parent if containing_paths else Path()
    paths = (parent / (f"{_DEFAULT_DIRECTORY}-{number}" if number > 1 else _DEFAULT_DIRECTORY) for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def audit_source(
    add_source: Callable[[Project], AddSourceResult], output_directory: Path, settings: ProjectSettings
) -> AuditResult:
    """Collect and curate what `add_source` registers, and write `OUTPUT_FILES`. Nothing else remains afterward."""
    with _open_output_directory(output_directory), _open_temporary_project() as project:
        curate_settings = stages.prepare_embedder(project, settings.curate)
        source = add_source(project)
        for line in (source, *source.notes):
            print_notice(str(line))
        earlier_splits = source.stats.earlier_splits if source.stats else {}
        stages.collect_sources(project, settings.collect)
        with project.catalog.write() as connection:
            include_unlabeled_test_photos(connection)
        with stages.open_curate_executor(project, curate_settings) as executor:
            run_curation(project, curate_settings, settings.groups, executor)
            findings = compute_findings(project, curate_settings, settings.groups, executor, earlier_splits)
        if not findings.annotations:
            raise FacemillError(f"{source.location} has no photos to audit.")
        heading = report.ReportHeading(Path(source.location).name, Path(curate_settings.embedder).name)
        return AuditResult(_write_outputs(output_directory, project, findings, heading), output_directory)


def _write_outputs(
    directory: Path, project: Project, findings: AuditFindings, heading: report.ReportHeading
) -> AuditSummary:
    """Write all files under temporary names first, so that a failure leaves none of them."""
    with ExitStack() as stack:
        paths = {name: stack.enter_context(atomic.stage_private_file(directory / name)) for name in OUTPUT_FILES}
        parquet_path = paths[VERDICTS_PARQUET_FILE]
        with project.catalog.read() as connection:
            tables.write_verdict_parquet(parquet_path, connection, findings)
        tables.write_verdict_csv(paths[VERDICTS_CSV_FILE], parquet_path)
        tables.write_cleaned_csv(paths[CLEANED_FILE], parquet_path, findings)
        statistics = compute_statistics(parquet_path)
        summary = summarize_audit(findings, statistics)
        report.write_report(paths[REPORT_FILE], project, heading, findings, statistics, summary)
        _require_no_outputs(directory)
    return summary


def _require_no_outputs(directory: Path) -> None:
    for name in OUTPUT_FILES:
        if os.path.lexists(directory / name):
            raise FacemillError(f"{directory / name} exists, and audit overwrites nothing. Give another --out.")


@contextmanager
def _open_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` before the work, so that an unwritable one fails early. A new one is removed on failure."""
    is_new = not directory.exists()
    try:
        directory.mkdir(atomic.PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise FacemillError(f"Cannot write to {directory}: {error.strerror}. Give another --out.") from error
    try:
        yield
    except BaseException:
        if is_new:
            with suppress(OSError):
                directory.rmdir()
        raise


@contextmanager
def _open_temporary_project() -> Iterator[Project]:
    """Yield an empty project on SQLite, whatever cluster the environment names, and delete it afterward."""
    _delete_abandoned_projects()
    with tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX) as name, FileLock(Path(name, _LOCK_FILE)):
        create_settings_file(Path(name))
        with closing(Project(Path(name), ServiceUrls())) as project:
            project.store = ReferenceStore(project.root / layout.STORE_DIRECTORY)
            yield project


def _delete_abandoned_projects() -> None:
    """Delete the temporary projects of killed audits. The settings file is written only after the lock is held."""
    for root in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):  # includes the lock's Timeout
            is_deletable = root.lstat().st_uid == os.getuid() and (root / layout.SETTINGS_FILE).is_file()
            if is_deletable and not root.is_symlink():
                with FileLock(root / _LOCK_FILE, blocking=False):
                    shutil.rmtree(root)
