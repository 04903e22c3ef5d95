"""Writes the verdicts that `facemill list` selects as CSV or Parquet."""

from pathlib import Path
from typing import TextIO

import pyarrow
import pyarrow.parquet

from curation.enums import PhotoState, Reason
from curation.errors import FacemillError
from curation.files import atomic, table_writers
from curation.project import Project
from curation.reports.verdict_table import VERDICT_SCHEMA, iter_verdict_batches
from curation.roster import require_person_id


def write_verdicts(
    project: Project, output: TextIO | Path, state: PhotoState | None, reason: Reason | None, person_name: str | None
) -> None:
    """Write CSV to a stream, or Parquet to a path. A filter of None passes every photo.

    Raises FacemillError if the path exists and is not an earlier table of verdicts.
    """
    if isinstance(output, Path) and output.exists(follow_symlinks=False) and not _is_verdict_table(output):
        raise FacemillError(f"{output} exists and is not a table of verdicts. Give --parquet another path.")
    with project.catalog.read() as connection:
        person_id = require_person_id(connection, person_name) if person_name else None
        batches = iter_verdict_batches(connection, state, reason, person_id)
        if isinstance(output, Path):
            with atomic.stage_private_file(output) as staging_path:
                table_writers.write_parquet(staging_path, VERDICT_SCHEMA, batches)
        else:
            table_writers.write_csv(output, VERDICT_SCHEMA, batches)


def _is_verdict_table(path: Path) -> bool:
    try:
        return path.is_file() and bool(pyarrow.parquet.read_schema(path).metadata == VERDICT_SCHEMA.metadata)
    except OSError, pyarrow.ArrowException:
        return False
