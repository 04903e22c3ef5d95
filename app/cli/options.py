"""Arguments and options that several commands share. Typer cannot read aliases made with `type`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from trainer.registry import METHODS

MethodOption = Annotated[Literal[*METHODS], typer.Option(help="What to train.")]  # type: ignore[valid-type]
MethodArgument = Annotated[str, typer.Argument(metavar="METHOD", help=f"One of {', '.join(METHODS)}.")]
PresetOption = Annotated[str | None, typer.Option(help="quick (the default), paper or released.")]
AssignmentsOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting, as in margin.scale=64.")
]
ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file of settings.")]
PersonLevelOption = Annotated[
    str | None,
    typer.Option(metavar="N", help="The directory level of the people, from 1; or parent, filename, none or auto."),
]
ScorerOption = Annotated[
    Literal["cosine", "relation"], typer.Option(help="How to score a pair. Only a webly run has a relation model.")
]
PortOption = Annotated[
    int | None, typer.Option(metavar="N", min=0, max=65535, help="The dashboard's, if not the first free from 8501.")
]
