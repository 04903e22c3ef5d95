"""The command that masks photos, with or without a project."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli import context, output
from curation.masks.registry import PATTERNS, STYLES
from curation.text import names

if TYPE_CHECKING:
    from curation.masks.batch.directories import MaskFileResult

commands = typer.Typer()


@commands.command()
def mask(
    ctx: typer.Context,
    source: Annotated[Path, typer.Argument(metavar="IN", help="A photo, or a directory tree of photos.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A directory, or a .jpg or .png file for one photo.")],
    style: Annotated[list[str] | None, typer.Option(help=f"{', '.join(STYLES)}. Repeat for a mix.")] = None,
    colour: Annotated[list[str] | None, typer.Option("--colour", "--color", help="A CSS name or #rrggbb.")] = None,
    pattern: Annotated[list[str] | None, typer.Option(help=f"{', '.join(PATTERNS)}.")] = None,
    texture: Annotated[Path | None, typer.Option(help="An image to print on every mask.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other masks.")] = 0,
    png: Annotated[bool, typer.Option("--png", help="Write JPEG photos as PNG too, which is lossless.")] = False,
    as_json: output.JsonLinesOption = False,
) -> None:
    """Put a mask on every bare face in a photo or a directory tree."""
    from curation.config import loader
    from curation.masks.batch import directories
    from curation.masks.settings import Recipe

    settings = context.get_settings(ctx)
    list_options = {"styles": style, "colours": colour, "patterns": pattern}
    overrides: dict[str, object] = {name: values for name, values in list_options.items() if values}
    if texture or colour or pattern:
        overrides["texture"] = texture and str(texture)
    mask_config = Recipe(loader.apply_overrides(settings.mask, overrides, "mask."), seed, settings.curate.detector)
    counts: Counter[str] = Counter()
    for result in directories.mask_files(source, target, mask_config, png):
        counts.update({"written" if result.output else "skipped": 1, "masks": result.mask_count})
        if as_json or result.reasons:
            print(_format_result_json(result) if as_json else _format_result_text(result))
    if not as_json:
        print(
            f"Faces masked: {counts['masks']:,}. Photos written: {counts['written']:,}, skipped: {counts['skipped']:,}."
        )


def _format_result_text(result: MaskFileResult) -> str:
    source_name = names.escape_for_terminal(str(result.source))
    if result.output:
        explanations = "; ".join(reason.explanation for reason in dict.fromkeys(result.reasons))
        return f"{source_name}: other faces left as they are: {explanations}"
    detail = f" ({result.detail})" if result.detail else ""
    return f"{source_name}: skipped: {result.reasons[0].explanation}{detail}"


def _format_result_json(result: MaskFileResult) -> str:
    return json.dumps(
        {
            "origin": str(result.source.absolute()),
            "output": result.output and str(result.output.absolute()),
            "masks": result.mask_count,
            "reason": None if result.output else result.reasons[0],
            "detail": result.detail or None,
            "other_faces": result.reasons if result.output else [],
        }
    )
