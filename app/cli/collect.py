"""Commands that bring people and photos into a project."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli import context, options, output
from crawler.sources import SOURCE_CATEGORIES
from curation.enums import SourceRole
from curation.errors import FacemillError

commands = typer.Typer()

_KIND_HELP = f"The kind of source, if it is not detected: {', '.join(SOURCE_CATEGORIES)}."


@commands.command()
def people(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(help="Columns: name, and optionally aliases, group, nationality, wikidata.")],
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Its encoding, if not UTF-8.")] = None,
) -> None:
    """Import the roster: the people whom the project is about."""
    from curation.roster import import_roster
    from curation.runtime.progress import print_notice

    report = import_roster(context.get_project(ctx), file, encoding)
    for problem in (*report.problems, *report.notes):
        print_notice(problem)
    print(report)


@commands.command()
def add(
    ctx: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            help="A directory, zip or tar with a directory for each person; a label file; a URL list; "
            "a page or sitemap; a Takeout; WebDataset shards; a RecordIO file; or commons, openverse or flickr."
        ),
    ],
    role: Annotated[
        SourceRole | None, typer.Option(case_sensitive=False, help="What the photos are for; web at first.")
    ] = None,
    every: Annotated[str | None, typer.Option(metavar="CRON", help="Collect again on this schedule.")] = None,
    license: Annotated[str | None, typer.Option(metavar="ID", help="The licence of photos that give none.")] = None,
    allow_hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="HOST", help="Allow a private host, address or network. Repeatable."),
    ] = None,
    per_host: Annotated[int | None, typer.Option(metavar="N", help="Requests at a time to one host.")] = None,
    person: Annotated[str | None, typer.Option(metavar="NAME", help="Who is in the photos that name nobody.")] = None,
    queries: Annotated[
        list[str] | None,
        typer.Option("--query", metavar="TEXT", help="A search such as '{name} wearing a mask'. Repeatable."),
    ] = None,
    per_person: Annotated[int | None, typer.Option(metavar="N", help="A search's most photos of a person.")] = None,
    per_owner: Annotated[int | None, typer.Option(metavar="N", help="Of those, the most from one owner.")] = None,
    kind: Annotated[str | None, typer.Option(help=_KIND_HELP)] = None,
    images: Annotated[
        str | None, typer.Option(metavar="DIR", help="The directory or archive of a label file's photos.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="ROLE=COLUMN", help="A label file's column, as in label=2. Repeatable."),
    ] = None,
    person_level: options.PersonLevelOption = None,
    names: Annotated[str | None, typer.Option(metavar="TABLE", help="A table of the labels' ids and names.")] = None,
    join: Annotated[
        list[str] | None, typer.Option(metavar="TABLE", help="A table of splits, boxes or groups by path. Repeatable.")
    ] = None,
    aligned: Annotated[
        bool | None, typer.Option("--aligned/--no-aligned", help="Take the photos as ArcFace-aligned crops.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The encoding of tables and file names that are not UTF-8.")
    ] = None,
) -> None:
    """Register a source of photos. Adding it again changes the options that are given."""
    # `audit` inherits these options, and passes each to `add_source` under its parameter's name.
    from crawler.registry.add import add_source
    from curation.runtime.progress import print_notice

    report = add_source(
        context.get_project(ctx),
        source,
        role,
        kind=kind,
        every=every,
        license=license,
        allow_hosts=allow_hosts,
        per_host=per_host,
        person=person,
        queries=queries,
        per_person=per_person,
        per_owner=per_owner,
        images=images,
        columns=columns,
        person_level=person_level,
        names=names,
        join=join,
        aligned=aligned,
        encoding=encoding,
    )
    output.print_results(report)
    for line in report.notes:
        print_notice(line)


@commands.command()
def collect(
    ctx: typer.Context,
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask sites and search services again.")] = False,
) -> None:
    """Bring in every photo that is pending, local or remote."""
    from app.services.stages import collect_sources
    from crawler.collect import SourcesFailedError

    try:
        print(collect_sources(context.get_project(ctx), context.get_settings(ctx).collect, refresh=refresh))
    except SourcesFailedError as error:
        print(error.report, flush=True)
        raise


@commands.command()
def resolve(
    ctx: typer.Context,
    name: Annotated[str | None, typer.Argument(help="Leave it out to list the ambiguous names.")] = None,
    item: Annotated[str | None, typer.Argument(help="A Wikidata id such as Q42, or `none`.")] = None,
    different_person: Annotated[
        bool, typer.Option("--different-person", help="NAME is similar to an erased name, but is someone else.")
    ] = False,
    erased_person: Annotated[
        bool, typer.Option("--erased-person", help="NAME is another spelling of an erased person: block it.")
    ] = False,
) -> None:
    """Say which of several people on Wikidata a name means, or whether it means an erased person."""
    from app.services import review
    from curation import roster

    project = context.get_project(ctx)
    if different_person or erased_person:
        if not name or item or (different_person and erased_person):
            raise FacemillError("Give NAME with either --different-person or --erased-person, and no Wikidata id.")
        confirm_person = roster.confirm_different_person if different_person else roster.confirm_erased_person
        confirm_person(project, name)
        print("Saved. Next: facemill collect")
        return
    if name and item:
        review.set_wikidata_id(project, name, None if item.lower() == "none" else item)
        print("Saved. Next: facemill collect")
        return
    ambiguous_names = review.list_ambiguous_names(project, name)
    for entry in ambiguous_names:
        output.print_results(entry.name)
        for wikidata_id, description in entry.candidates.items():
            output.print_results(f"  {wikidata_id:<12}{description}")
    print("Choose with: facemill resolve NAME ID" if ambiguous_names else "No name is waiting for a choice.")


sources = typer.Typer(rich_markup_mode=None)
commands.add_typer(sources, name="sources")
_SourceArgument = Annotated[str, typer.Argument(help="Its number in `facemill sources`, or its path, URL or name.")]


@sources.callback(invoke_without_command=True)
def _print_sources(ctx: typer.Context, as_json: output.JsonLinesOption = False) -> None:
    """List the sources, or pause, resume, retry or remove one."""
    if ctx.invoked_subcommand:
        return
    from crawler.registry.manage import list_sources

    overviews = list_sources(context.get_project(ctx))
    for source in overviews:
        output.print_results(source.as_json() if as_json else source)
    if not overviews and not as_json:
        print("No sources yet. Next: facemill add SOURCE")


@sources.command()
def pause(ctx: typer.Context, source: _SourceArgument) -> None:
    """Exclude a source from `collect` and the schedule."""
    from crawler.registry.manage import find_source_id, set_paused

    project = context.get_project(ctx)
    set_paused(project, find_source_id(project, source), True)
    print("Paused.")


@sources.command()
def resume(ctx: typer.Context, source: _SourceArgument) -> None:
    """Resume a paused source."""
    from crawler.registry.manage import find_source_id, set_paused

    project = context.get_project(ctx)
    set_paused(project, find_source_id(project, source), False)
    print("Resumed.")


@sources.command()
def retry(ctx: typer.Context, source: _SourceArgument) -> None:
    """Have the next `collect` try all of a source's failures again."""
    from crawler.registry.manage import find_source_id, retry_failures

    project = context.get_project(ctx)
    retry_count = retry_failures(project, find_source_id(project, source))
    print(f"{retry_count:,} photos are pending again. Next: facemill collect")


@sources.command()
def remove(ctx: typer.Context, source: _SourceArgument, yes: context.YesOption = False) -> None:
    """Remove a source, and the project's copies of the photos that only it has."""
    from crawler.registry.manage import find_source_id, list_sources, remove_source
    from curation.runtime.progress import print_notice

    project = context.get_project(ctx)
    source_id = find_source_id(project, source)
    if not yes:
        source_overview = next(entry for entry in list_sources(project) if entry.id == source_id)
        print_notice(str(source_overview))
        context.require_confirmation("Remove it and the project's copies of its photos?", "Nothing is removed.")
    remove_source(project, source_id)
    print("Removed. Next: facemill curate")
