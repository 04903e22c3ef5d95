"""What commands take from their environment: the directory that -C names, its project, and the user."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curation.errors import FacemillError

if TYPE_CHECKING:
    from app.settings import ProjectSettings
    from curation.project import Project

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def get_project_directory(ctx: typer.Context, default: str = ".") -> Path:
    """Return the value of -C, or `default` if that option is absent."""
    return Path(ctx.obj or default)


def get_project(ctx: typer.Context) -> Project:
    """Open the project until the command ends."""
    from app.services.projects import open_project

    return ctx.with_resource(open_project(get_project_directory(ctx)))


def get_settings(ctx: typer.Context) -> ProjectSettings:
    """Return the project's settings, or the defaults outside a project."""
    from app.settings import load_settings

    return load_settings(get_project_directory(ctx))


def get_reviewer_name() -> str:
    """Return the login name that is recorded with decisions."""
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no entry in /etc/passwd
        return f"user {os.getuid()}"


def require_confirmation(question: str, abort_message: str) -> None:
    """Raise FacemillError with `abort_message` if the user declines or stdin is at its end."""
    try:
        typer.confirm(question, abort=True, err=True)
    except typer.Abort:
        raise FacemillError(f"{abort_message} Answer y, or add --yes.") from None
