"""Commands that train and use a model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from app.cli import context, options, output
from curation.text import plurals

commands = typer.Typer()

_MAX_RUN_NAME_LENGTH = 80
_MAX_DISPLAYED_PROBLEMS = 10

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A run's name, an ONNX file, sface or dlib.")]


@commands.command()
def train(
    ctx: typer.Context,
    method: options.MethodArgument,
    dataset: Annotated[str, typer.Option(metavar="NAME", help="A frozen dataset's name, or its path.")],
    preset: options.PresetOption = None,
    name: Annotated[str | None, typer.Option(metavar="RUN", help="The run's name, if not METHOD-NAME.")] = None,
    assignments: options.AssignmentsOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Train a model on a frozen dataset, or resume a run."""
    from app.services import stages
    from app.services.dataset_import import resolve_dataset_name
    from app.services.models import parse_training_overrides
    from trainer.runs import resolve_init_path
    from trainer.summary import format_summary

    project = context.get_project(ctx)
    overrides = parse_training_overrides(method, preset, config, assignments or ())
    overrides = resolve_init_path(overrides, project.runs_directory)
    dataset = resolve_dataset_name(project, dataset)
    run_name = name or f"{method}-{dataset}"[:_MAX_RUN_NAME_LENGTH]
    print(format_summary(stages.train_model(project, method, dataset, run_name, preset, overrides)))


@commands.command()
def embed(
    ctx: typer.Context,
    model: ModelArgument,
    source: Annotated[Path, typer.Argument(metavar="IN", help="A photo, or a directory tree of them.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The Parquet file to write.")],
) -> None:
    """Write the embedding of each photo's most prominent face."""
    from app.services.models import resolve_model_path
    from curation.faces.embedding.gpu_server import serve_embedders
    from trainer import inference

    model_path = resolve_model_path(context.get_project_directory(ctx), model)
    ctx.with_resource(serve_embedders())
    problem_counts = inference.write_embeddings(model_path, source, out, context.get_settings(ctx).curate.detector)
    print(f"Embedded {problem_counts[None]:,} of {plurals.format_photo_count(problem_counts.total())}: {out}")
    del problem_counts[None]
    for problem, count in problem_counts.most_common(_MAX_DISPLAYED_PROBLEMS):
        print(f"  {count:,}: {problem}")


@commands.command()
def match(
    ctx: typer.Context,
    model: ModelArgument,
    first: Annotated[Path, typer.Argument(metavar="A", help="A photo.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Another photo.")],
    threshold: Annotated[float | None, typer.Option(min=-1, max=1, help="A score, in place of the model's.")] = None,
    scorer: options.ScorerOption = "cosine",
    as_json: output.JsonObjectOption = False,
) -> None:
    """Say whether two photos show one person, at the model's calibrated threshold."""
    from app.services.models import resolve_model_path
    from trainer import inference

    model_path = resolve_model_path(context.get_project_directory(ctx), model)
    result = inference.match_photos(
        model_path, first, second, threshold, context.get_settings(ctx).curate.detector, scorer
    )
    print(json.dumps(asdict(result)) if as_json else result)
