"""The recipe for masked faces from photos to a model, and its accuracy beside that of the model it starts from.

python -m benchmarks.evaluate_recipe ../shared/faces WORK_DIRECTORY [--embedder MODEL] [--method webly] [--seed 1]

The project is that of benchmarks.train_accuracy, curated with `--embedder`. Results stay in WORK_DIRECTORY, which
serves one embedder, and a rerun resumes. Both models average each face with its mirror image.
"""

import json
import random
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.evaluate_table import build_tests_toml, format_test_table
from benchmarks.train_accuracy import ensure_frozen_project, run_facemill, time_command

ROF_PAIR_COUNT = 3000
ROF_TEST = "ROF"
REPORTED_MEASURES = {
    "MFR2": ("accuracy", "TAR at FAR 1e-2"),
    ROF_TEST: ("accuracy", "TAR at FAR 1e-2"),
    "LFW, all pairs": ("TAR at FAR 1e-3", "TAR at FAR 1e-4"),
    "LFW": ("accuracy",),
    "LFW, one side masked": ("accuracy",),
}


def write_rof_pairs(rof_directory, path):
    """Write distinct pairs of a masked and a bare photo, half of them of one person, from ROF's report half.

    Every second person, starting with the first, was used to choose settings, and is left out.
    """
    people = sorted(rof_directory.iterdir())[1::2]
    masked_photos, bare_photos = (
        [photo.relative_to(rof_directory) for person in people for photo in sorted(person.glob(f"{kind}_*"))]
        for kind in ("masked", "bare")
    )
    rng = random.Random(0)
    lines = []
    for is_same in (True, False):
        pairs = [(a, b) for a in masked_photos for b in bare_photos if (a.parent == b.parent) == is_same]
        lines += [f"{a} {b} {is_same:d}\n" for a, b in rng.sample(pairs, ROF_PAIR_COUNT // 2)]
    path.write_text("".join(lines))


def write_tests_file(faces_directory, work_directory):
    """Write the tests of `REPORTED_MEASURES`, and return the file's path."""
    pairs_path = work_directory / "rof-pairs.txt"
    write_rof_pairs(faces_directory / "rof", pairs_path)
    rof_table = format_test_table(ROF_TEST, pairs_path, faces_directory / "rof") + 'protocol = "paths"\n'
    lfw_images = json.dumps(str((faces_directory / "lfw/test").resolve()))
    all_pairs_table = f'\n[tests."LFW, all pairs"]\nprotocol = "all-pairs"\nimages = {lfw_images}\n'
    tests_path = work_directory / "tests.toml"
    tests_path.write_text(build_tests_toml(faces_directory) + rof_table + all_pairs_table)
    return tests_path


def print_comparison(results, start, run_name):
    """Print each of `REPORTED_MEASURES` for both models, from the JSON `results` of `evaluate`."""
    measures = {(result["model"], result["test"]): result["measures"] for result in results}
    print(f"{'':40}{'start':>8}{'tuned':>8}{'points':>8}{'errors':>8}")
    for test, names in REPORTED_MEASURES.items():
        for name in names:
            before, after = (measures[model, test][name]["value"] for model in (start, run_name))
            error_change = f"{(1 - after) / (1 - before) - 1:+.0%}" if before < 1 else ""
            print(f"{test + ', ' + name:40}{before:8.2%}{after:8.2%}{100 * (after - before):+8.2f}{error_change:>8}")


def main(
    faces: Path,
    work: Path,
    embedder: Annotated[str, typer.Option(help="dlib, a registry name or an ONNX file.")] = "dlib",
    method: str = "virface",
    seed: int = 0,
    assignments: Annotated[list[str], typer.Option("--set")] = [],  # noqa: B006
    name: Annotated[str | None, typer.Option(help="The run's name, if not METHOD-seedSEED.")] = None,
):
    start = str(Path(embedder).resolve()) if Path(embedder).is_file() else embedder
    project = ensure_frozen_project(faces / "lfw", work, start)
    run_name = name or f"{method}-seed{seed}"
    if not (project / "runs" / run_name / "model.onnx").exists():
        set_options = [f"--set={assignment}" for assignment in (f"seed={seed}", *assignments)]
        seconds, cpu_seconds = time_command(
            project, "train", method, "--dataset=lfw", f"--name={run_name}", *set_options
        )
        print(f"Training: {seconds} s, {cpu_seconds} processor seconds", flush=True)
    options = ("--tests", write_tests_file(faces, work), "--mirror", "--json", "--report", work / f"{run_name}.html")
    output = run_facemill(project, "evaluate", start, run_name, *options)
    (work / f"{run_name}.jsonl").write_text(output)
    print_comparison(map(json.loads, output.splitlines()), start, run_name)


if __name__ == "__main__":
    typer.run(main)
