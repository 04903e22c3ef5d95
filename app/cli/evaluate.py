"""Commands that measure models, and compare ways of training them."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli import context, options, output

commands = typer.Typer()

ReportOption = Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Also write an HTML page.")]

_PROTOCOL_HELP = (
    "lfw, mfr2, calfw, cplfw, sllfw, cfp, rfw, ytf, bin, ijb, megaface, paths, all-pairs or few-shot. Unset, it goes "
    "by the list's published name, or is lfw."
)


@commands.command()
def evaluate(
    ctx: typer.Context,
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Runs' names, ONNX files, sface or dlib.")],
    pairs: Annotated[Path | None, typer.Option(metavar="FILE", help="The benchmark's list.")] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Its photos.")] = None,
    protocol: Annotated[str | None, typer.Option(metavar="NAME", help=_PROTOCOL_HELP)] = None,
    mask: Annotated[Literal["none", "one", "both"], typer.Option(help="How many sides of each pair to mask.")] = "none",
    far: Annotated[list[float] | None, typer.Option(metavar="RATE", help="A false accept rate to report at.")] = None,
    groups: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of name and group.")] = None,
    people: Annotated[int, typer.Option(help="few-shot: people in each draw.")] = 80,
    shots: Annotated[int, typer.Option(help="few-shot: known photos of each.")] = 10,
    distractors: Annotated[Path | None, typer.Option(metavar="FILE", help="megaface: their list.")] = None,
    distractor_images: Annotated[Path | None, typer.Option(metavar="DIR", help="megaface: their photos.")] = None,
    noise: Annotated[Path | None, typer.Option(metavar="DIR", help="megaface: holds the two noise lists.")] = None,
    tests: Annotated[Path | None, typer.Option(metavar="FILE", help="Several tests in TOML, instead.")] = None,
    mirror: Annotated[bool, typer.Option("--mirror", help="Average each face with its mirror image.")] = False,
    scorer: options.ScorerOption = "cosine",
    report_path: ReportOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each model and test.")] = False,
) -> None:
    """Measure models on a benchmark, or on several."""
    from app.services.evaluation import EvaluationRequest, evaluate_models
    from trainer.evaluation.protocols.base import BenchmarkConfig

    benchmark = BenchmarkConfig(
        protocol=protocol,
        pairs=pairs,
        images=images,
        mask=mask,
        far=tuple(far or ()),
        groups=groups,
        people=people,
        shots=shots,
        distractors=distractors,
        distractor_images=distractor_images,
        noise=noise,
    )
    request = EvaluationRequest(
        model_names=models, benchmark=benchmark, tests_path=tests, mirror=mirror, scorer=scorer, report_path=report_path
    )
    for evaluation in evaluate_models(context.get_project_directory(ctx), request):
        if as_json:
            print(json.dumps(evaluation.as_json()), flush=True)
        elif request.has_multiple_results:
            print(f"{evaluation.model} on {evaluation.test.name}\n{evaluation.result}\n", flush=True)
        else:
            print(evaluation.result, flush=True)


@commands.command()
def compare(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="PLAN", help="A TOML file of variants, and of tests.")],
    report_path: ReportOption = None,
    as_json: output.JsonObjectOption = False,
) -> None:
    """Train variants over several seeds on equal budgets, and say what each change gained."""
    from app.compare import plan, runner
    from app.compare.report import ComparisonReport
    from trainer.evaluation import report

    if report_path:
        report.validate_report_path(report_path)
    comparison_plan = plan.read_plan(file)
    results = runner.run_comparison(context.get_project(ctx), context.get_settings(ctx), comparison_plan)
    comparison_report = ComparisonReport(comparison_plan, results)
    print(json.dumps(comparison_report.as_json()) if as_json else comparison_report)
    if report_path:
        comparison_report.write_report(report_path)
