import csv
import io
import json

import numpy as np
import pyarrow.parquet
import pytest

from app.services.verdict_files import write_verdicts
from curation.catalog.funnel import iter_photo_records
from curation.enums import PhotoState
from curation.errors import FacemillError
from curation.files import images
from curation.reports import verdict_table
from tests.support.projects import add_and_collect

NAMES = ["=1+1", 'Ann, "A" Lee', "Zoë"]


@pytest.fixture
def collected_project(project, tmp_path):
    for index, name in enumerate(NAMES):
        (tmp_path / "photos" / name).mkdir(parents=True)
        (tmp_path / "photos" / name / "0.jpg").write_bytes(images.encode_jpeg(np.full((16, 16, 3), 60 * index, "u1")))
    add_and_collect(project, tmp_path / "photos")
    return project


def test_write_verdicts_parquet_equals_json_records(collected_project, tmp_path, monkeypatch):
    monkeypatch.setattr(verdict_table, "BATCH_ROW_COUNT", 2)
    path = tmp_path / "verdicts.parquet"
    write_verdicts(collected_project, path, PhotoState.KEPT, None, None)
    assert pyarrow.parquet.read_table(path).shape == (0, len(verdict_table.VERDICT_SCHEMA))
    write_verdicts(collected_project, path, None, None, None)
    with collected_project.catalog.read() as connection:
        expected_records = json.loads(json.dumps(list(iter_photo_records(connection))))
    assert pyarrow.parquet.read_table(path).to_pylist() == expected_records
    assert pyarrow.parquet.read_metadata(path).num_row_groups == 2
    assert path.stat().st_mode & 0o777 == 0o600


def test_write_verdicts_csv_escapes_formulas(collected_project):
    stream = io.StringIO(newline="")
    write_verdicts(collected_project, stream, None, None, None)
    rows = list(csv.DictReader(io.StringIO(stream.getvalue())))
    assert [row["person"] for row in rows] == ["'=1+1", *NAMES[1:]]
    assert {row["state"] for row in rows} == {"pending"}


def test_write_verdicts_keeps_foreign_file(collected_project, tmp_path):
    path = tmp_path / "labels.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"path": ["a.jpg"]}), path)
    with pytest.raises(FacemillError, match="not a table of verdicts"):
        write_verdicts(collected_project, path, None, None, None)
    assert pyarrow.parquet.read_table(path).column_names == ["path"]
