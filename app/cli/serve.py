"""The dashboard's commands."""

from typing import Annotated

import typer

from app.cli import context, options

commands = typer.Typer()


@commands.command()
def serve(
    ctx: typer.Context,
    port: options.PortOption = None,
    address: Annotated[
        str, typer.Option(metavar="A", help="Any but loopback needs a password in FACEMILL_PASSWORD.")
    ] = "127.0.0.1",
) -> None:
    """Run the dashboard, and collect the sources that have a schedule."""
    project = context.get_project(ctx)
    from app.dashboard.server import serve_dashboard

    serve_dashboard(project, port, address)


@commands.command(hidden=True)
def task(ctx: typer.Context, task_id: int) -> None:
    """Run a task that the dashboard has recorded."""
    from app.tasks.runner import run_task

    run_task(context.get_project(ctx), task_id)
