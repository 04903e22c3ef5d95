"""Commands that export, compare, explain, verify and erase data."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli import context, output
from curation.datasets.export_formats import ExportFormat

commands = typer.Typer()

DatasetArgument = Annotated[str, typer.Argument(help="A frozen dataset.")]


@commands.command()
def export(
    ctx: typer.Context,
    name: DatasetArgument,
    out: Annotated[Path, typer.Argument(help="A new or empty directory.")],
    format: Annotated[ExportFormat, typer.Option(help="The layout.")] = ExportFormat.FOLDERS,
    pseudonyms: Annotated[bool, typer.Option("--pseudonyms", help="Replace names, and withhold links.")] = False,
    groups: Annotated[bool, typer.Option("--groups", help="Include each person's group.")] = False,
    repeats: Annotated[bool, typer.Option(help="Balance groups by repeating the faces of scarce ones.")] = True,
    size: Annotated[int | None, typer.Option(help="Align faces to squares of this side; 112 for recordio.")] = None,
    recipient: Annotated[str | None, typer.Option(help="Who gets it, to be told after an erasure.")] = None,
) -> None:
    """Write a dataset for other tools, with attribution, a datasheet and Croissant metadata."""
    from curation.datasets.exports import writer

    result = writer.export_dataset(
        context.get_project(ctx),
        name,
        out,
        format.value,
        pseudonyms=pseudonyms,
        groups=groups,
        repeats=repeats,
        size=size,
        recipient=recipient,
        workers=context.get_settings(ctx).curate.workers,
    )
    print(result)


@commands.command()
def diff(
    ctx: typer.Context, first: DatasetArgument, second: DatasetArgument, as_json: output.JsonObjectOption = False
) -> None:
    """Compare two datasets: people, faces, labels and settings, with decisions apart from side effects."""
    from curation.datasets.diff_history import diff_project_datasets

    result = diff_project_datasets(context.get_project(ctx), first, second)
    lines = [json.dumps(result.to_json())] if as_json else result.format_lines()
    output.print_results(*lines)


@commands.command()
def explain(
    ctx: typer.Context,
    subject: Annotated[str, typer.Argument(help="A person, dataset or run; or a photo's id, URL, path or SHA-256.")],
    kind: Annotated[
        Literal["photo", "person", "dataset", "run"] | None,
        typer.Option("--as", help="What it is, if that is unclear."),
    ] = None,
    as_json: output.JsonObjectOption = False,
) -> None:
    """Show where something came from, what was decided about it, and which datasets, runs and exports hold it."""
    from curation.provenance import explain

    record = explain.explain_subject(context.get_project(ctx), subject, kind)
    lines = [json.dumps(record)] if as_json else explain.format_explanation(record)
    output.print_results(*lines)


@commands.command()
def verify(
    ctx: typer.Context,
    repair: Annotated[
        bool, typer.Option("--mend", help="Recover unlisted photos, and have lost ones fetched again.")
    ] = False,
    as_json: output.JsonObjectOption = False,
) -> None:
    """Check the catalog, the store and the datasets against each other."""
    from curation.provenance.integrity import verify_project

    result = verify_project(context.get_project(ctx), repair)
    lines = [json.dumps(vars(result))] if as_json else result.format_lines()
    output.print_results(*lines)
    if result.problems:
        raise typer.Exit(1)


@commands.command()
def forget(
    ctx: typer.Context,
    subject: Annotated[
        str,
        typer.Argument(metavar="PERSON_OR_URL", help="A person; a photo's URL, path or SHA-256; an author; a site."),
    ],
    kind: Annotated[
        Literal["person", "photo", "author", "site"] | None,
        typer.Option("--as", help="What it is, if that is unclear or it is not collected yet."),
    ] = None,
    yes: context.YesOption = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    by_face: Annotated[bool, typer.Option(help="Search other people's photos for the person's face.")] = True,
) -> None:
    """Erase a person, photo, author or site everywhere, and block it from collection. Shows what goes, and asks."""
    from app.services.stages import preview_erasure
    from curation.erasure import service

    project = context.get_project(ctx)
    subject_kind = service.SubjectKind(kind) if kind else None
    erasure_preview = preview_erasure(project, subject, context.get_settings(ctx), subject_kind, by_face)
    output.print_results(*erasure_preview.format_lines())
    if dry_run:
        return
    if not yes:
        context.require_confirmation("Erase this for good?", "Nothing is erased.")
    output.print_results(*service.execute_erasure(project, erasure_preview).format_lines())
