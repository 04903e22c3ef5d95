"""A catalog of release 0.1 opens whole, and new rows use the released columns and values."""

import json
import shutil

import pytest

from tests.compatibility.golden_files import assert_includes_golden
from tests.compatibility.project_client import ProjectClient
from tests.support import released_api


def test_migration_preserves_every_row(old_project, release_directory):
    original = ProjectClient(release_directory / "project")
    assert original.query_scalar("SELECT version_num FROM alembic_version") == "0001"
    for table in ("decision", "person_decision", "answer", "tombstone", "export", "task", "pin", "stage_order"):
        assert original.query_scalar(f"SELECT count(*) FROM {table}") > 0

    old_project.run_cli("status")

    for table, columns in original.list_columns().items():
        statement = f"SELECT {', '.join(f'[{column}]' for column in columns)} FROM [{table}]"
        assert set(original.execute_sql(statement)) <= set(old_project.execute_sql(statement)), table


def test_list_reports_released_verdicts(old_project):
    fields = ("id", "state", "reason", "role", "person", "name", "origin", "sha256")
    rows = old_project.run_json("list")
    assert_includes_golden("verdicts", (" | ".join(str(row[field]) for field in fields) for row in rows))


@pytest.mark.usefixtures("yunet")
def test_curate_preserves_released_decisions(old_project):
    statement = "SELECT tag_id, state, person_id FROM verdict WHERE decision_id IS NOT NULL"
    expected_rows = set(old_project.execute_sql(statement))
    assert {state for _, state, _ in expected_rows} == {"kept", "dropped"}
    old_project.run_cli("curate")
    assert set(old_project.execute_sql(statement)) == expected_rows


def test_undo_reverts_released_decision(old_project):
    tag_id = old_project.query_scalar("SELECT tag_id FROM verdict WHERE reason = 'rejected'")
    old_project.run_cli("decide", "undo", tag_id)
    assert old_project.query_scalar("SELECT state FROM verdict WHERE tag_id = ?", tag_id) in ("kept", "review")


def test_enums_keep_stored_values():
    values = [f"{column} {member.value}" for column, enum in released_api.STORED_ENUMS.items() for member in enum]
    assert_includes_golden("enum_values", values + [f"job.step {name}" for name in released_api.STEP_NAMES])


@pytest.mark.usefixtures("yunet")
def test_curate_populates_released_columns(new_project, release_directory, tmp_path):
    """Record fields are matched to columns by name, so a renamed field would leave its column null."""
    photo_directory = release_directory / "photos"
    shutil.copytree(photo_directory / "clean/volunteer 01", tmp_path / "test/volunteer 07")
    new_project.run_cli("add", photo_directory / "web")
    new_project.run_cli("add", tmp_path / "test", "--role", "test")
    new_project.run_cli("collect")
    new_project.run_cli("curate")
    populated_columns = [
        f"{table}.{column}"
        for table, columns in new_project.list_columns().items()
        for column in columns
        if new_project.query_scalar(f"SELECT count([{column}]) FROM [{table}]")
    ]
    lookalike_kinds = [f"lookalike.kind {kind}" for (kind,) in new_project.execute_sql("SELECT kind FROM lookalike")]
    assert_includes_golden("populated_columns", populated_columns + lookalike_kinds)


def test_add_stores_url_list_columns(new_project, tmp_path):
    url_list = tmp_path / "urls.csv"
    url_list.write_text(
        "url,person,caption,license,author,page,tags,date,sha256\n"
        f"https://photos.invalid/a.jpg,Ann Lee,Caption,CC0,Bo Ray,https://photos.invalid/a,red,2020-01-02,{'a' * 64}\n"
    )
    new_project.run_cli("add", url_list)
    columns = "origin, host, caption, license, author, page, keywords, taken_at, checksum, status"
    (row,) = new_project.execute_sql(f"SELECT {columns} FROM sighting")
    assert_includes_golden("sighting_columns", map("{} {}".format, columns.split(", "), row))


@pytest.mark.parametrize(
    ("kind", "location"),
    [
        ("page", "https://photos.invalid/gallery"),
        ("sitemap", "https://photos.invalid/sitemap.xml"),
        ("commons", "commons"),
        ("openverse", "openverse"),
        ("flickr", "flickr"),
    ],
)
def test_add_stores_remote_source_kind(old_project, kind, location):
    old_project.run_cli("add", location, "--kind", kind)
    assert old_project.query_scalar("SELECT kind FROM source WHERE location = ?", location) == kind


@pytest.mark.parametrize("kind", ["folder", "takeout", "webdataset", "recordio", "urls"])
def test_add_stores_local_source_kind(old_project, release_directory, tmp_path, kind):
    location = tmp_path / "source"
    if kind in ("webdataset", "recordio"):
        old_project.run_cli("export", "v1", location, "--format", kind)
    elif kind == "urls":
        location.write_text("url,person\nhttps://photos.invalid/a.jpg,Ann Lee\n")
    else:
        shutil.copytree(release_directory / "photos/test", location)
    old_project.run_cli("add", location, "--kind", kind)
    assert old_project.query_scalar("SELECT kind FROM source WHERE location = ?", str(location)) == kind


def test_add_stores_released_option_keys(old_project):
    old_project.run_cli("add", "openverse", "--query", "{name} smiling", "--per-person", 7, "--per-owner", 3)
    old_project.run_cli(
        "add", "https://a.invalid/", "--person", "Ann Lee", "--per-host", 2, "--allow-host", "a.invalid"
    )
    options = {}
    for (source_options,) in old_project.execute_sql("SELECT options FROM source WHERE kind != 'folder'"):
        options |= json.loads(source_options)
    assert_includes_golden("source_options", (f"{key} {value}" for key, value in options.items()))
