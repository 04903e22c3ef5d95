"""Commands that run, check, move and back up an installation."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli import context
from curation.errors import FacemillError
from curation.text import plurals

commands = typer.Typer()

_NO_CLUSTER_MESSAGE = (
    "This command needs a cluster: set FACEMILL_DATABASE_URL, FACEMILL_BROKER_URL and FACEMILL_STORE_URL. "
    "On one machine, commands and `facemill serve` do their own work."
)


@commands.command()
def worker(
    ctx: typer.Context,
    queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="fetch, curate or train, if not all. Repeatable.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="If not one for each core, or one to train.")
    ] = None,
) -> None:
    """Do a cluster's work on this machine. It needs no project directory."""
    from app.logging_config import configure_logging
    from curation.config.service_urls import ServiceUrls
    from curation.runtime import cpu

    urls = ServiceUrls.from_environment()
    if not urls.broker:
        raise FacemillError(_NO_CLUSTER_MESSAGE)
    cpu.configure_worker_process()
    from app.jobs.cluster import broker
    from app.jobs.cluster.worker import run_worker

    if unknown_queues := set(queue or ()) - set(broker.QUEUES):
        raise FacemillError(f"There is no queue {unknown_queues.pop()}. The queues are {', '.join(broker.QUEUES)}.")
    configure_logging(is_service=True)
    run_worker(context.get_project_directory(ctx) / ".facemill-worker", urls, queue or broker.QUEUES, processes)


@commands.command()
def scheduler(ctx: typer.Context) -> None:
    """On a cluster, collect the sources that have a schedule, and reclaim what killed processes left."""
    from app.logging_config import configure_logging

    project = context.get_project(ctx)
    if not project.cluster:
        raise FacemillError(_NO_CLUSTER_MESSAGE)
    from app.tasks.beat import run_beat

    configure_logging(is_service=True)
    run_beat(project, project.cluster)


@commands.command()
def doctor(
    ctx: typer.Context,
    checks: Annotated[list[str] | None, typer.Argument(metavar="[CHECK]...", help="Only these checks.")] = None,
) -> None:
    """Check the database, broker, store, project, workers, models and gpu, and say how to repair each."""
    from app.services.diagnostics import run_checks

    has_fault = False
    for result in run_checks(context.get_project_directory(ctx), checks or ()):
        print(result, flush=True)
        has_fault |= result.status == "fault"
    if has_fault:
        raise typer.Exit(1)


@commands.command()
def move(ctx: typer.Context) -> None:
    """Move this project's catalog, photos, datasets and runs onto an empty cluster."""
    from app.services import backup

    photo_count = backup.move_to_cluster(context.get_project_directory(ctx))
    print(f"Moved the project, with {plurals.format_photo_count(photo_count)}, onto the cluster.")


@commands.command()
def backup(ctx: typer.Context, out: Annotated[Path, typer.Argument(help="A new directory.")]) -> None:
    """Copy the catalog, photos, datasets and runs into a directory, which is itself a project."""
    from app.services import backup

    photo_count = backup.create_backup(context.get_project(ctx), out)
    print(f"Backed up the project, with {plurals.format_photo_count(photo_count)}: {out}")


@commands.command()
def restore(
    ctx: typer.Context,
    source: Annotated[Path, typer.Argument(metavar="BACKUP", help="A directory that `backup` made.")],
) -> None:
    """Fill an empty cluster from a backup."""
    from app.services import backup

    photo_count = backup.restore_backup(source, context.get_project_directory(ctx))
    print(f"Restored the project, with {plurals.format_photo_count(photo_count)}, onto the cluster.")
