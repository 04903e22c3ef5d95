"""Reads a project's verdicts, and finds its datasets and its embedder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow

from app.services import projects, stages
from app.settings import load_settings
from curation.enums import PhotoState, Reason
from curation.errors import FacemillError
from curation.reports import verdict_table
from curation.roster import require_person_id
from facemill import validation

if TYPE_CHECKING:
    from facemill.faces import Embedder


@dataclass(frozen=True)
class Project:
    """A project from `open_project`. It holds nothing open between calls, so it needs no closing."""

    root: Path

    def read_verdicts(
        self, *, state: str | None = None, reason: str | None = None, person: str | None = None
    ) -> pyarrow.Table:
        """Return a row for each tagged photo, with the fields of `facemill list --json`. Each argument filters."""
        batches = self.iter_verdict_batches(state=state, reason=reason, person=person)
        return pyarrow.Table.from_batches(batches, verdict_table.VERDICT_SCHEMA)

    def iter_verdict_batches(
        self, *, state: str | None = None, reason: str | None = None, person: str | None = None
    ) -> Iterator[pyarrow.RecordBatch]:
        """Yield the rows of `read_verdicts` in bounded memory, from one snapshot of the catalog."""
        for value, choices, parameter in ((state, PhotoState, "state"), (reason, Reason, "reason")):
            if value is not None:
                validation.validate_choice(value, list(choices), parameter)
        with projects.open_project(self.root) as project, project.catalog.read() as connection:
            yield from verdict_table.iter_verdict_batches(
                connection,
                None if state is None else PhotoState(state),
                None if reason is None else Reason(reason),
                None if person is None else require_person_id(connection, person),
            )

    def list_datasets(self) -> list[str]:
        """Return the names of the frozen datasets."""
        with projects.open_project(self.root) as project:
            return [directory.name for directory in project.list_dataset_directories()]

    def get_dataset_directory(self, name: str) -> Path:
        """Return the directory of the frozen dataset `name`, which `FaceDataset` takes."""
        with projects.open_project(self.root) as project:
            directory = project.get_dataset_directory(name)
        if not directory.is_dir():
            raise FacemillError(f"{self.root} has no dataset {name}. Make it with `facemill freeze {name}`.")
        return directory

    def load_embedder(self) -> Embedder:
        """Load the model of `curate.embedder`."""
        from facemill.faces import Embedder

        with projects.open_project(self.root) as project:
            return Embedder(stages.resolve_embedder(project, load_settings(self.root).curate).embedder)


def open_project(directory: str | os.PathLike[str] = ".") -> Project:
    """Open the project in `directory`. Like any command, this migrates its catalog and finishes a pending erasure."""
    with projects.open_project(Path(directory)) as project:
        return Project(project.root)
