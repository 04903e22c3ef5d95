"""The root Typer application: the global options, and the commands of each module."""

import os
from pathlib import Path
from typing import Annotated

import typer

from app.cli import audit, collect, curate, evaluate, mask, operations, project, provenance, review, serve, train

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (project, audit, collect, curate, review, train, evaluate, mask, provenance, serve, operations):
    cli.add_typer(module.commands)


@cli.callback()
def _apply_global_options(
    ctx: typer.Context,
    project: Annotated[
        Path | None, typer.Option("-C", metavar="PROJECT_DIR", help="The project's directory, if not this one.")
    ] = None,
) -> None:
    """From tagged photos to a clean, balanced, masked face dataset and a trained, evaluated model."""
    ctx.obj = project
    if os.environ.get("FACEMILL_LOG"):
        from app.logging_config import configure_logging

        configure_logging()
