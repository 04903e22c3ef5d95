import json

import pytest

from curation.errors import FacemillError
from curation.store.directory_sync import DirectorySync
from curation.store.object_storage import DirectoryStorage


@pytest.fixture
def storage(tmp_path):
    (tmp_path / "bucket").mkdir()
    return DirectoryStorage((tmp_path / "bucket").as_uri())


@pytest.fixture
def writer(storage, tmp_path):
    """Has pushed the run `first`."""
    sync = DirectorySync(storage, tmp_path / "writer", "runs")
    (sync.directory / "first").mkdir(parents=True)
    for name in ("run.json", "model.safetensors", "old.txt", ".lock"):
        (sync.directory / "first" / name).write_text(name)
    sync.push_all()
    return sync


@pytest.fixture
def reader(storage, tmp_path):
    return DirectorySync(storage, tmp_path / "reader", "runs")


def read_files(sync):
    return {path.name: path.read_text() for path in (sync.directory / "first").glob("[!.]*")}


def test_pull_applies_changes_and_deletions(writer, reader, storage):
    reader.pull()
    assert read_files(reader) == {name: name for name in ("run.json", "model.safetensors", "old.txt")}
    assert not (reader.directory / "first/.lock").exists()

    (writer.directory / "first/old.txt").unlink()
    (writer.directory / "first/run.json").write_text("modified run")
    writer.push("first")
    reader.pull("first")
    assert read_files(reader) == {"run.json": "modified run", "model.safetensors": "model.safetensors"}
    assert len(list(storage.list_objects("runs"))) == 2

    storage.delete("lists/runs/first")
    reader.pull()
    assert not (reader.directory / "first").exists()


def test_pull_keeps_format_of_state_file(writer, reader, storage):
    reader.pull()
    state = json.loads((reader.directory / "first/.mirror").read_text())
    stat = (reader.directory / "first/run.json").stat()
    digest = json.loads(storage.get("lists/runs/first"))["run.json"]
    assert state["version"] == dict(storage.list_objects("lists/runs"))["first"]
    assert state["files"]["run.json"] == [digest, stat.st_size, stat.st_mtime_ns]


def test_pull_rejects_corrupt_object(writer, reader, storage):
    digest = json.loads(storage.get("lists/runs/first"))["old.txt"]
    storage.put(f"runs/first/{digest}/old.txt", b"corrupt")
    with pytest.raises(FacemillError, match=r"old\.txt is damaged"):
        reader.pull()
    assert not (reader.directory / "first/run.json").exists()
