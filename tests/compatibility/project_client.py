"""Accesses a project directory as a user does: through the CLI and sqlite3."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tests.support.released_api import invoke_cli


@dataclass(frozen=True)
class ProjectClient:
    root: Path

    def run_cli(self, *arguments):
        """Return the stdout of a command, which must succeed."""
        result = invoke_cli("-C", self.root, *arguments)
        if result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        assert result.exit_code == 0, result.output
        return result.stdout

    def run_json(self, *arguments):
        """Return the objects that a command prints with --json."""
        return [json.loads(line) for line in self.run_cli(*arguments, "--json").splitlines()]

    def execute_sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.root / "catalog.sqlite")) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    def query_scalar(self, statement, *parameters):
        ((value,),) = self.execute_sql(statement, *parameters)
        return value

    def list_columns(self):
        """Return the column names of each table."""
        statement = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        return {
            table: [column for (column,) in self.execute_sql("SELECT name FROM pragma_table_info(?)", table)]
            for (table,) in self.execute_sql(statement)
            if table != "alembic_version"
        }

    def get_person_id(self, name):
        return self.query_scalar("SELECT id FROM person WHERE name = ?", name)

    def read_json(self, relative_path):
        return json.loads((self.root / relative_path).read_bytes())

    def pause_sources(self):
        """Exclude the fixture's sources from collection, as their directories no longer exist."""
        for (source_id,) in self.execute_sql("SELECT id FROM source"):
            self.run_cli("sources", "pause", source_id)

    def run_task(self, kind, **arguments):
        """Run a task row in the released format, which must finish, and return its `progress`."""
        task_id = self.query_scalar(
            "INSERT INTO task (kind, arguments, state, stopping, progress, created_at) "
            "VALUES (?, ?, 'queued', 0, '{}', datetime('now')) RETURNING id",
            kind,
            json.dumps(arguments),
        )
        output = self.run_cli("task", task_id)
        assert self.query_scalar("SELECT state FROM task WHERE id = ?", task_id) == "finished", output
        return json.loads(self.query_scalar("SELECT progress FROM task WHERE id = ?", task_id))
