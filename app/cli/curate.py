"""Commands that curate photos, show the result, and freeze it."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli import context, output
from curation.enums import PhotoState, Reason
from curation.errors import FacemillError
from curation.text import plurals

commands = typer.Typer()


@commands.command()
def curate(ctx: typer.Context) -> None:
    """Analyse new photos, then check labels, duplicates, test overlap and groups."""
    from app.services import stages
    from curation.reports import status

    project = context.get_project(ctx)
    analyzed_count = stages.curate_project(project, context.get_settings(ctx))
    print(f"Analysed {plurals.format_count(analyzed_count, 'new photo')}.")
    print(status.get_project_status(project))


@commands.command()
def status(ctx: typer.Context, as_json: output.JsonObjectOption = False) -> None:
    """Count the tagged photos in each state, with the reasons."""
    from curation.reports import status

    result = status.get_project_status(context.get_project(ctx))
    print(json.dumps(result.as_json()) if as_json else result)


@commands.command("list")
def list_photos(
    ctx: typer.Context,
    state: Annotated[PhotoState | None, typer.Option(help="Only photos in this state.")] = None,
    reason: Annotated[
        Reason | None, typer.Option("--reason", metavar="REASON", help="Only photos with this reason.")
    ] = None,
    person: Annotated[str | None, typer.Option(metavar="NAME", help="Only this person's photos.")] = None,
    as_json: output.JsonLinesOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every field as CSV.")] = False,
    parquet: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every field to this file.")] = None,
) -> None:
    """Print a line for each tagged photo: id, state, reason, confidence, person and origin."""
    if as_json + as_csv + bool(parquet) > 1:
        raise FacemillError("Give only one of --json, --csv and --parquet.")
    if as_csv or parquet:
        from app.services.verdict_files import write_verdicts

        write_verdicts(context.get_project(ctx), parquet or output.get_csv_stream(), state, reason, person)
        return
    from app.services import review

    with closing(review.iter_photos(context.get_project(ctx), state, reason, person)) as rows:
        output.print_records(rows, ("id", "state", "reason", "confidence", "person", "origin"), as_json)


@commands.command()
def freeze(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(help="The new version's name, such as v1.")],
    balance: Annotated[
        Literal["sample", "weights", "none"] | None, typer.Option(help="How to even out groups.")
    ] = None,
    mask_share: Annotated[float | None, typer.Option(help="The share of bare faces that get a masked copy.")] = None,
    holdout: Annotated[float | None, typer.Option(help="The share of people who are kept out of training.")] = None,
    seed: Annotated[int | None, typer.Option(help="Chooses who is held out or sampled, and the masks.")] = None,
    license: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this licence; repeat for more.")] = None,
    min_size: Annotated[int | None, typer.Option(help="Leave out faces that are fewer pixels wide.")] = None,
    max_blur: Annotated[float | None, typer.Option(help="Leave out blurrier faces; over 0.82 is visible.")] = None,
    max_yaw: Annotated[float | None, typer.Option(help="Leave out faces turned by more degrees.")] = None,
    max_pitch: Annotated[float | None, typer.Option(help="Leave out faces tilted up or down by more.")] = None,
    min_exposure: Annotated[float | None, typer.Option(help="Leave out darker faces; from 0 to 1.")] = None,
    max_exposure: Annotated[float | None, typer.Option(help="Leave out brighter faces; from 0 to 1.")] = None,
) -> None:
    """Balance, mask and order the curated faces, and write them as a dataset. Options override facemill.toml."""
    from app.services import stages
    from curation.config import loader
    from curation.datasets.summary import describe_dataset

    option_values = {
        "balance": balance,
        "mask_share": mask_share,
        "holdout": holdout,
        "seed": seed,
        "licenses": license or None,
        "min_size": min_size,
        "max_blur": max_blur,
        "max_yaw": max_yaw,
        "max_pitch": max_pitch,
        "min_exposure": min_exposure,
        "max_exposure": max_exposure,
    }
    overrides = {key: value for key, value in option_values.items() if value is not None}
    settings = loader.apply_overrides(context.get_settings(ctx), {"freeze": overrides})
    output.print_results(describe_dataset(stages.freeze_dataset(context.get_project(ctx), name, settings)))
