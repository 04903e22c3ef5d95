import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.config import loader
from curation.errors import FacemillError
from curation.files import tables

SCHEMA = tables.TableSchema({"url": ("link",), "person": ()}, lambda line: {"url": line} if "://" in line else None)
ROWS = [{"url": "h://a", "person": "Lee, Ann"}, {"url": "h://b"}]


def write_and_read(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    bad_lines = []
    return [row for _, row in tables.read_table(path, SCHEMA, lambda line, _: bad_lines.append(line))], bad_lines


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", 'url,person\nh://a,"Lee, Ann"\nh://b'),
        ("a.CSV", "\ufeffsep=;\r\nPerson ;Link;\r\n Lee, Ann ;h://a;\r\n;;\r\n;h://b;\r\n"),
        ("a.txt", "My list\rURL\tsomewhere\r\rurl\tperson\rh://a\tLee, Ann\rurl\tperson\rh://b\t"),
        ("a.csv", '```csv\nurl, person\nh://a, "Lee, Ann" \nh://b,\n```'),
        ("a.csv.gz", gzip.compress(b"url|person\nh://a|Lee, Ann\0\nh://b|")),
        ("a.json", "\ufeff// exported\n" + json.dumps(ROWS, indent=1)),
        ("a.jsonl", json.dumps(ROWS).replace("Lee, ", "Lee,\xa0")),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("a.jsonl", '{"URL": "h://a", "person": ["Lee, Ann"]}\n\n{"url": "h://b", "person": null}'),
    ],
)
def test_read_table_accepts_every_format(tmp_path, name, data):
    assert write_and_read(tmp_path / name, data) == (ROWS, [])


def test_read_table_treats_nested_cell_as_empty(tmp_path):
    lines = [
        '{"url": "h://a", "person": {"first": "Ann"}}',
        '{"url": "h://b", "person": ' + "[" * 700 + "]" * 700 + "}",
    ]
    assert write_and_read(tmp_path / "a.jsonl", "\n".join(lines)) == ([{"url": "h://a"}, {"url": "h://b"}], [])


@pytest.mark.parametrize("kind", [pyarrow.string(), pyarrow.binary()])
def test_read_table_accepts_parquet(tmp_path, kind):
    buffer = io.BytesIO()
    schema = pyarrow.schema(dict.fromkeys(SCHEMA.columns, kind))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS, schema), buffer)
    assert write_and_read(tmp_path / "a.parquet", buffer.getvalue()) == (ROWS, [])


def test_read_table_reports_bad_lines_and_keeps_the_rest(tmp_path):
    text = '\ufeffurl\tperson\nh://a\t"Ann\nLee"\nh://b\tBo\textra\nh://c\t"Cy\nh://d\tDee\n\tEve\nh://f\t"Flo"\n'
    rows, bad_lines = write_and_read(tmp_path / "a.tsv", text)
    assert [row["person"] for row in rows] == ["Ann\nLee", "Dee", "Flo"]
    assert sorted(bad_lines) == [4, 5, 7]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", "url\nh://é".encode("cp1252"), "not UTF-8"),
        ("a.csv", "address,person\nx,Ann", "no `url` column"),
        ("a.jsonl", '{"address": "x"}', "no `url` column"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.parquet", "url", "not a readable Parquet"),
        ("a.xlsx", "", "not a readable spreadsheet"),
        ("a.csv.gz", gzip.compress(b"x" * 3_000_000), "Line 1 .* characters"),
    ],
    ids=range(7),
)
def test_read_table_error_names_the_cause(tmp_path, name, data, message):
    with pytest.raises(FacemillError, match=message):
        write_and_read(tmp_path / name, data)


cells = st.text('ab ,;\t|"\né', min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cells, cells)), st.sampled_from(",;\t|"))
def test_read_table_round_trips_csv_writer_output(tmp_path_factory, pairs, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("url", "person"), *pairs])
    expected = [{"url": url, "person": person} for url, person in pairs]
    assert write_and_read(tmp_path_factory.getbasetemp() / "any.csv", text.getvalue()) == (expected, [])


@pytest.mark.parametrize("column_type", [pyarrow.binary(), pyarrow.string()])
def test_read_table_names_the_parquet_row_that_is_not_utf8(tmp_path, column_type):
    people = pyarrow.array(["Müller".encode(), "Möller".encode("latin-1")]).view(column_type)
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"url": ["h://a", "h://b"], "person": people}), buffer)
    with pytest.raises(FacemillError, match=r"not UTF-8 text, at row 2: b'M\\xf6ller'"):
        write_and_read(tmp_path / "a.parquet", buffer.getvalue())


@pytest.mark.parametrize(("name", "encode"), [("a.csv", bytes), ("a.csv.gz", gzip.compress)])
def test_read_table_names_the_line_that_is_not_utf8(tmp_path, name, encode):
    with pytest.raises(FacemillError, match="not UTF-8 text, at line 3"):
        write_and_read(
            tmp_path / name, encode("url,person\nh://a,Müller\n".encode() + "h://b,Möller\n".encode("latin-1"))
        )


def test_read_settings_text_names_the_line_that_is_not_utf8(tmp_path):
    (tmp_path / "facemill.toml").write_bytes('[groups]\nnames = ["Métis"]\n'.encode("latin-1"))
    with pytest.raises(FacemillError, match="not UTF-8 text, at line 2"):
        loader.read_settings_text(tmp_path / "facemill.toml")
