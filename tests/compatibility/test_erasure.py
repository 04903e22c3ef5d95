"""Tombstones and interrupted erasures of release 0.1 keep their effect."""

import json
import shutil

import pyarrow.parquet as pq
from safetensors import safe_open

from tests.support import released_api

REDACTED_COLUMNS = {
    "sighting": ("caption", "keywords", "detail", "author", "owner", "page", "item", "license"),
    "source": ("error", "license"),
    "decision": ("reviewer",),
    "person_decision": ("reviewer",),
    "answer": ("reviewer", "undone_by"),
    "export": ("recipient", "path"),
}


def test_tombstones_block_listing(old_project, tmp_path):
    rows = [
        "https://photos.invalid/allowed.jpg,volunteer 01,,A portrait",
        "https://photos.invalid/redacted.jpg,volunteer 01,,With Zebulon today",
        "https://photos.invalid/name.jpg,ann marie EXAMPLE,,",
        "https://photos.invalid/single-word-name.jpg,Zebulon,,",
        "https://photos.invalid/Ann_Marie_Example.jpg,,,",
        "https://photos.invalid/erased.jpg,volunteer 01,,",
        "https://photos.invalid/author.jpg,volunteer 01,Erased Author,",
        "https://www.erased.invalid/site.jpg,volunteer 01,,",
    ]
    (tmp_path / "urls.csv").write_text("\n".join(["url,person,author,caption", *rows]))
    old_project.run_cli("add", tmp_path / "urls.csv")
    assert dict(old_project.execute_sql("SELECT origin, caption FROM sighting WHERE origin LIKE 'https:%'")) == {
        "https://photos.invalid/allowed.jpg": "A portrait",
        "https://photos.invalid/redacted.jpg": "With [erased] today",
    }


def test_tombstones_block_photo_content(old_project, release_directory, tmp_path):
    person_directory = tmp_path / "photos/volunteer 01"
    person_directory.mkdir(parents=True)
    for name, relative_path in {
        "allowed.jpg": "volunteer 09/0.jpg",
        "erased-photo.jpg": "volunteer 09/erased.jpg",
        "erased-person.jpg": "Ann Marie Example/0.jpg",
    }.items():
        shutil.copy(release_directory / "photos/web" / relative_path, person_directory / name)
    old_project.pause_sources()
    old_project.run_cli("add", tmp_path / "photos")
    old_project.run_cli("collect")
    statement = "SELECT origin FROM sighting WHERE status = 'stored' AND origin LIKE ?"
    assert old_project.execute_sql(statement, f"{tmp_path}%") == [(str(person_directory / "allowed.jpg"),)]


def test_open_finishes_interrupted_erasure(copy_project):
    project = copy_project("erasing", with_checkpoints=True)
    work = json.loads(project.query_scalar("SELECT work FROM erasure WHERE NOT finished"))
    manifest_path = project.root / "datasets/v1/manifest.parquet"
    old_hash = project.read_json("datasets/v1/dataset.json")["hash"]
    assert "volunteer 09" in pq.read_table(manifest_path)["name"].to_pylist()
    assert (project.root / "exports/v1").exists()
    log_path = project.root / "logs/task-1.log"
    log_path.parent.mkdir(exist_ok=True)
    log_path.write_text(f"unrelated\nstored {work['places'][-1]}\n")

    (report,) = project.run_json("verify")

    assert report["problems"] == []
    assert project.query_scalar("SELECT count(*) FROM erasure WHERE NOT finished OR work IS NOT NULL") == 0
    assert "volunteer 09" not in pq.read_table(manifest_path)["name"].to_pylist()
    assert project.read_json("datasets/v1/dataset.json")["retired"] == [old_hash]
    assert not (project.root / "exports/v1").exists()
    assert log_path.read_text() == "unrelated\n"
    assert project.read_json("runs/arcface-v1/run.json")["erased"]
    with safe_open(project.root / "runs/arcface-v1/checkpoint.safetensors", "numpy") as checkpoint:
        keys = checkpoint.keys()
    assert {key.partition(".")[0] for key in keys} == {"network"}


def test_forget_redacts_released_columns(old_project, tmp_path):
    (tmp_path / "people.csv").write_text("name\nCora Sample\n")
    old_project.run_cli("people", tmp_path / "people.csv")
    for table, columns in REDACTED_COLUMNS.items():
        assignments = ", ".join(f"{column} = 'by Cora Sample'" for column in columns)
        old_project.execute_sql(f"UPDATE {table} SET {assignments} WHERE id = 1")
    old_project.execute_sql("""INSERT INTO namesakes (person_id, candidates) VALUES (2, '{"Q1": "by Cora Sample"}')""")

    old_project.run_cli("forget", "Cora Sample", "--as", "person", "--yes", "--no-by-face")

    for table, columns in REDACTED_COLUMNS.items():
        (row,) = old_project.execute_sql(f"SELECT {', '.join(columns)} FROM {table} WHERE id = 1")
        assert dict(zip(columns, row, strict=True)) == dict.fromkeys(columns, "by [erased]"), table
    assert json.loads(old_project.query_scalar("SELECT candidates FROM namesakes")) == {"Q1": "by [erased]"}


def test_store_marker_matches_release():
    assert released_api.compute_store_marker(b"key") == b"fd349f45741b51f8518fcaa75bb1e88f"
