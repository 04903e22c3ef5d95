"""Every tagged photo's verdict as Arrow record batches, with the fields of `facemill list --json` as columns."""

from collections.abc import Iterator
from itertools import batched
from typing import Any, get_args, get_origin, get_type_hints

import pyarrow
from sqlalchemy import Connection

from curation.catalog.funnel import PhotoRecord, iter_photo_records
from curation.enums import PhotoState, Reason

BATCH_ROW_COUNT = 10_000

_ARROW_TYPES = {bool: pyarrow.bool_(), int: pyarrow.int64(), float: pyarrow.float64(), str: pyarrow.string()}


def _to_arrow_type(annotation: Any) -> Any:
    """Map a scalar, a `StrEnum` or a list, each optionally `| None`, to its Arrow type."""
    if get_origin(annotation) is list:
        return pyarrow.list_(_to_arrow_type(get_args(annotation)[0]))
    if union_members := get_args(annotation):
        return _to_arrow_type(union_members[0])
    return _ARROW_TYPES[str if issubclass(annotation, str) else annotation]


VERDICT_SCHEMA = pyarrow.schema(
    {name: _to_arrow_type(annotation) for name, annotation in get_type_hints(PhotoRecord).items()},
    metadata={"facemill": "verdicts"},
)


def iter_verdict_batches(
    connection: Connection,
    state: PhotoState | None = None,
    reason: Reason | None = None,
    person_id: int | None = None,
) -> Iterator[pyarrow.RecordBatch]:
    """Yield batches of `VERDICT_SCHEMA` in order of id. `state`, `reason` and `person_id` each filter unless None."""
    for records in batched(iter_photo_records(connection, state, reason, person_id), BATCH_ROW_COUNT):  # noqa: B911, RUF100
        yield pyarrow.RecordBatch.from_pylist(records, VERDICT_SCHEMA)
