"""Runs the CLI in process."""

from typer.testing import CliRunner

from app.cli.application import cli


def run_cli(*arguments):
    """Run `facemill ARGUMENTS` and return its standard output. Exceptions propagate."""
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout
