"""The command that checks an existing dataset without a project."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli import collect, context, output

commands = typer.Typer()


def _inherit_add_options(command: Callable[..., None]) -> Callable[..., None]:
    """Declare each option of `facemill add`, but for its schedule, in place of the `**` parameter of `command`."""
    signature = inspect.signature(command)
    parameters = [
        parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD
    ]
    parameters += [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(collect.add).parameters.items()
        if name not in (*signature.parameters, "every")
    ]
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


@commands.command()
@_inherit_add_options
def audit(
    ctx: typer.Context,
    source: Annotated[str, typer.Argument(help="A dataset, in any form that `facemill add` takes.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write, if not in a new ./facemill-audit.")
    ] = None,
    embedder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The face model: an ONNX file, a built-in name or a run's name.")
    ] = None,
    as_json: output.JsonObjectOption = False,
    **source_options: Any,
) -> None:
    """Check a dataset for wrong labels, copies and leaks, and write a report and a cleaned list. Needs no project."""
    from app.services import audit as audit_service
    from crawler.registry.add import add_source

    input_paths = [Path(location) for location in (source, source_options.get("images")) if location]
    output_directory = audit_service.select_output_directory(out, input_paths)
    settings = audit_service.load_audit_settings(context.get_project_directory(ctx), embedder)
    register_source = partial(add_source, location=source, **source_options)
    result = audit_service.audit_source(register_source, output_directory, settings)
    output.print_results(result.as_json() if as_json else result)
