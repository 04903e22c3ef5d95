"""Commands with which a reviewer works from the terminal."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli import context, output
from curation.enums import ReviewAction
from curation.errors import FacemillError
from curation.text import plurals

commands = typer.Typer()

_MAX_ID = 2**31 - 1
"""The largest value of an id column."""


@commands.command()
def decide(
    ctx: typer.Context,
    action: Annotated[
        ReviewAction, typer.Argument(metavar="ACTION", case_sensitive=False, help="keep, drop, reassign or undo.")
    ],
    ids: Annotated[
        list[int], typer.Argument(metavar="ID...", min=1, max=_MAX_ID, help="As `facemill list` prints them.")
    ],
    to: Annotated[str | None, typer.Option(metavar="PERSON", help="For reassign: whose face it is.")] = None,
) -> None:
    """Keep, drop or reassign tagged photos, or undo that. Keeping a near-duplicate keeps its best copy too."""
    from app.services import review

    if (action is ReviewAction.REASSIGN) != bool(to):
        raise FacemillError("reassign needs --to PERSON, and no other action takes it.")
    decision_count = review.decide_photos(context.get_project(ctx), ids, action, to, context.get_reviewer_name())
    print(f"Decisions saved: {decision_count:,}. The next `facemill curate` learns from them.")


decisions = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Export or import review decisions.")
commands.add_typer(decisions, name="decisions")


@decisions.command("export")
def export_decisions(ctx: typer.Context, file: Annotated[Path, typer.Argument(help="The CSV file to write.")]) -> None:
    """Write the decisions about photos, merges and groups that are in effect."""
    from curation.review import decision_export

    decision_count = decision_export.export_decisions(context.get_project(ctx), file)
    print(f"Exported {plurals.format_count(decision_count, 'decision')}: {file}")


@decisions.command("import")
def import_decisions(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(help="A table from `facemill decisions export`.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let the file win its conflicts.")] = False,
) -> None:
    """Apply exported decisions, and list the rows that conflict with the project's own or match nothing."""
    from curation.review import decision_import

    print(decision_import.import_decisions(context.get_project(ctx), file, context.get_reviewer_name(), overwrite))


@commands.command()
def lookalikes(ctx: typer.Context, as_json: output.JsonLinesOption = False) -> None:
    """List people who seem to be under two names (merge) or in a test source too (overlap), with scores."""
    from app.services import review

    rows = review.list_lookalikes(context.get_project(ctx))
    output.print_records(rows, ("kind", "person", "other", "score"), as_json)


@commands.command()
def merge(
    ctx: typer.Context,
    person: Annotated[str, typer.Argument(help="A name or an alias.")],
    into: Annotated[str, typer.Argument(metavar="OTHER", help="The name that stays.")],
    distinct: Annotated[bool, typer.Option("--distinct", help="Say that they are two people; undoes a merge.")] = False,
) -> None:
    """Say that PERSON is OTHER, whose name their photos then take."""
    from app.services import review

    review.decide_person_pair(context.get_project(ctx), person, into, distinct, context.get_reviewer_name())
    print("Saved. Next: facemill curate")


@commands.command()
def groups(
    ctx: typer.Context,
    assign: Annotated[
        tuple[str, str] | None,
        typer.Option("--set", metavar="PERSON GROUP", help="Overrule a group; '' withdraws that."),
    ] = None,
    as_json: output.JsonLinesOption = False,
) -> None:
    """List everyone with their kept photos, group, its basis, and any estimate with its confidence."""
    from app.services import review

    project = context.get_project(ctx)
    if assign:
        person_name, group = assign
        review.set_person_group(project, person_name, group, context.get_reviewer_name())
        print("Saved.")
    else:
        rows = review.list_people(project, context.get_settings(ctx).groups)
        output.print_records(rows, ("person", "kept", "group", "basis", "estimate", "confidence"), as_json)


@commands.command()
def curriculum(
    ctx: typer.Context,
    order: Annotated[
        str | None, typer.Option(metavar="2,1,3,4", help="Train the stages in this order; 1 is the easiest.")
    ] = None,
    person: Annotated[
        tuple[str, int] | None, typer.Option("--pin", metavar="PERSON STAGE", help="Stage 0 unpins.")
    ] = None,
    photo: Annotated[
        tuple[int, int] | None, typer.Option("--pin-photo", metavar="ID STAGE", help="Stage 0 unpins.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Remove every change first.")] = False,
) -> None:
    """Change the order in which web photos enter training, and show the stages that `freeze` would write."""
    from app.services.curriculum_edits import CurriculumEdit, edit_curriculum

    if photo and not 0 < photo[0] <= _MAX_ID:
        raise FacemillError(f"There is no photo {photo[0]}. `facemill list` prints each photo's id.")
    stage_order = _parse_stage_order(order) if order else None
    edit = CurriculumEdit(reset=reset, stage_order=stage_order, person_pin=person, photo_pin=photo)
    print(edit_curriculum(context.get_project(ctx), context.get_settings(ctx), edit))


def _parse_stage_order(text: str) -> list[int]:
    numbers = text.replace(",", " ").split()
    if not all(number.isdecimal() for number in numbers):
        raise FacemillError(f"--order takes stage numbers, as in 2,1,3,4, not {text!r}.")
    return [int(number) for number in numbers]
