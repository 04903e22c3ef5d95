"""Commands for a whole project."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli import context, options, output
from curation.enums import SourceRole
from curation.layout import SETTINGS_FILE

commands = typer.Typer()


@commands.command()
def run(
    ctx: typer.Context,
    source: Annotated[
        str, typer.Argument(help="A directory with one subdirectory per person, an archive, or a URL list.")
    ],
    role: Annotated[Literal["web", "clean"], typer.Option(help="Check the tags, or trust them.")] = "web",
    method: options.MethodOption = "arcface",
    preset: options.PresetOption = None,
    assignments: options.AssignmentsOption = None,
    pairs: Annotated[Path | None, typer.Option(metavar="FILE", help="Also evaluate on these pairs.")] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The pairs' photos, kept out of training.")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(metavar="HOST", help="Allow this private address.")] = None,
    person_level: options.PersonLevelOption = None,
) -> None:
    """Do everything from init to evaluate, in ./facemill-project unless this is a project or -C names one."""
    from app.services.end_to_end import RunRequest, run_from_source

    request = RunRequest(
        source=source,
        role=SourceRole(role),
        allowed_hosts=allow_host or (),
        person_level=person_level,
        method=method,
        preset=preset,
        assignments=assignments or (),
        pairs_path=pairs,
        images_directory=images,
    )
    default_directory = "." if Path(SETTINGS_FILE).is_file() else "facemill-project"
    with closing(run_from_source(context.get_project_directory(ctx, default_directory), request)) as results:
        for result in results:
            output.print_results(result)


@commands.command()
def demo(
    ctx: typer.Context,
    port: options.PortOption = None,
    dashboard: Annotated[bool, typer.Option(help="End in the dashboard.")] = True,
) -> None:
    """Run the whole job on sample faces in ./facemill-demo, and open the dashboard."""
    from app.demo.demo_project import INTRODUCTION, TRAINING_OVERRIDES, open_demo_project
    from app.services.end_to_end import run_end_to_end
    from app.settings import load_settings

    root = context.get_project_directory(ctx, "facemill-demo")
    demo_project = ctx.with_resource(open_demo_project(root))
    output.print_results(INTRODUCTION)
    for result in run_end_to_end(demo_project, load_settings(root), preset="quick", overrides=TRAINING_OVERRIDES):
        output.print_results(result)
    if dashboard:
        from app.dashboard.server import serve_dashboard

        serve_dashboard(demo_project, port=port)


@commands.command()
def samples(out: Annotated[Path, typer.Argument(help="A new directory.")]) -> None:
    """Write a roster, tagged photos and test pairs from the sample faces, to try the other commands on."""
    from app.demo import sample_files
    from app.demo.orl_faces import ORL_ATTRIBUTION

    sample_files.write_sample_files(out)
    output.print_results(
        f"Wrote {ORL_ATTRIBUTION}, to {out}.", f"Planted in {out / 'photos'}: {sample_files.DEFECTS_DESCRIPTION}."
    )


@commands.command()
def init(
    ctx: typer.Context,
    embedder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A model's name or an ONNX file. Default: sface, or else dlib.")
    ] = None,
) -> None:
    """Create a project: its directory, settings, catalog and store."""
    from app.services.project_creation import create_project_settings

    is_new = create_project_settings(context.get_project_directory(ctx), embedder)
    root = context.get_project(ctx).root
    print(f"Created a project in {root}. Next: facemill add SOURCE" if is_new else f"{root} is already a project.")
