"""Runs Facemill's commands in the test's process, and reads what a project directory holds."""

import csv
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import typer

from app.cli.application import cli
from app.services.projects import open_project
from curation.catalog.tombstones import NameStatus
from curation.datasets.format import FrozenDataset
from curation.roster import Roster, edit_people, get_or_create_person

COMMAND = typer.main.get_command(cli)


@dataclass(frozen=True)
class PhotoRow:
    tag_id: int
    name: str | None
    state: str
    reason: str | None


@dataclass(frozen=True)
class SampleRow:
    sha256: str
    name: str | None
    split: str
    jpeg: bytes


class ProjectDriver:
    """Each call opens and closes the project, as a command does. A refused command raises `FacemillError`."""

    def __init__(self, root: Path):
        self.root = root

    def run_command(self, *arguments) -> str:
        with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()):
            exit_code = COMMAND.main(["-C", str(self.root), *map(str, arguments)], standalone_mode=False)
        assert not exit_code, f"{arguments} exited with {exit_code}: {stdout.getvalue()}"
        return stdout.getvalue()

    def import_roster(self, rows):
        path = self.root.with_name("roster.csv")
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("name", "aliases", "group"), *rows])
        self.run_command("people", path)

    def rename_person(self, name, new_name):
        """No command renames, so this makes the dashboard's call."""
        with open_project(self.root) as project:
            with project.catalog.read() as connection:
                person_id = Roster(connection).find_person_id(name)
            edit_people(project, {person_id: {"name": new_name}})

    def add_person(self, name):
        """Make the dashboard's call for a face that a reviewer moves to a name that is not on the roster."""
        with open_project(self.root) as project, project.catalog.write() as connection:
            get_or_create_person(connection, name)

    def is_near_erased_name(self, name):
        """Whether `name` waits for the operator to say that it is a different person."""
        with open_project(self.root) as project, project.catalog.read() as connection:
            return Roster(connection).get_status(name) is NameStatus.NEAR

    def move_project(self, new_root):
        self.root = self.root.rename(new_root)

    def list_people(self) -> list[str]:
        return [record["person"] for record in self._read_records("groups")]

    def list_photos(self) -> dict[str, PhotoRow]:
        """Return the collected photos by SHA-256."""
        records = [record for record in self._read_records("list") if record["sha256"]]
        rows = {
            record["sha256"]: PhotoRow(record["id"], record["name"], record["state"], record["reason"])
            for record in records
        }
        assert len(rows) == len(records), "a photo with one origin has several tags"
        return rows

    def list_names_by_origin(self) -> dict[str, str | None]:
        return {record["origin"]: record["name"] for record in self._read_records("list")}

    def list_stored_hashes(self) -> set[str]:
        return {path.name for path in self.root.glob("store/??/*")}

    def read_samples(self, dataset_name) -> list[SampleRow]:
        dataset = FrozenDataset(self.root / "datasets" / dataset_name)
        return [SampleRow(sample.photo, sample.name, sample.split.value, sample.jpeg) for sample in dataset]

    def read_files(self) -> dict[str, bytes]:
        """Return every file by relative path. A Parquet file is followed by its decompressed strings."""
        paths = filter(Path.is_file, self.root.rglob("*"))
        return {str(path.relative_to(self.root)): path.read_bytes() + _decode_values(path) for path in paths}

    def _read_records(self, command):
        return [json.loads(line) for line in self.run_command(command, "--json").splitlines()]


def _decode_values(path):
    if path.suffix == ".parquet":
        columns = pq.ParquetFile(path).read(use_threads=False).columns
        return str([column.to_pylist() for column in columns if column.type == "string"]).encode()
    return b""
