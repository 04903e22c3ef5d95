"""Both methods through the command line on one frozen dataset, from random weights and from dlib's.

python -m benchmarks.train_accuracy ../shared/faces/lfw WORK_DIRECTORY

Half of `deep`'s people are the clean set. The other half are the web set, with a fifth of their photos under a wrong
name. `shallow` is unlabelled. LFW's test people, MFR2 and ROF are `test` sources, which keeps their faces out of
training under any name. Results stay in WORK_DIRECTORY, and a rerun resumes.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from app.settings import load_settings

WRONG_TAG_RATE = 0.2
PEOPLE_IN_ROF = ["Charles_Schumer"]
"""Excluded by name: ROF has him under another name, at an age too different for the overlap check to match."""
RUN_NAMES = ["virface-small", "webly-small", "virface-dlib", "webly-dlib"]


def run_facemill(project, *arguments):
    """Run the CLI on `project`, and return its stdout."""
    command = [sys.executable, "-m", "app", "-C", project, *arguments]
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def copy_photos(photos, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for photo in photos:
        shutil.copyfile(photo, directory / photo.name)


def create_source_directories(deep_directory, work_directory, wrong_tag_rate=WRONG_TAG_RATE):
    """Split the people of `deep_directory` into `clean` and `web`, mislabeling `wrong_tag_rate` of the latter."""
    rng = random.Random(0)
    people = sorted(deep_directory.iterdir())
    rng.shuffle(people)
    clean_people, web_people = people[::2], people[1::2]
    for person in clean_people:
        copy_photos(sorted(person.iterdir()), work_directory / "clean" / person.name)
    for person in web_people:
        for photo in sorted(person.iterdir()):
            tag = person
            if rng.random() < wrong_tag_rate:
                tag = rng.choice([other for other in web_people if other != person])
            copy_photos([photo], work_directory / "web" / tag.name)


def ensure_frozen_project(lfw_directory, work_directory, embedder="dlib"):
    """Return the project directory in `work_directory`, first creating it and its dataset `lfw` if needed."""
    project = work_directory / "project"
    if (project / "datasets/lfw").exists():
        if (existing_embedder := load_settings(project).curate.embedder) != embedder:
            sys.exit(f"{project} has the embedder {existing_embedder}, not {embedder}. Choose another directory.")
        return project
    create_source_directories(lfw_directory / "deep", work_directory)
    shutil.copytree(
        lfw_directory / "shallow",
        work_directory / "unlabeled",
        ignore=shutil.ignore_patterns(*PEOPLE_IN_ROF),
        dirs_exist_ok=True,
    )
    run_facemill(project, "init", "--embedder", embedder)
    for role in ("clean", "web", "unlabeled"):
        run_facemill(project, "add", (work_directory / role).resolve(), "--role", role)
    for directory in (lfw_directory / "test", lfw_directory.parent / "mfr2/images", lfw_directory.parent / "rof"):
        run_facemill(project, "add", directory.resolve(), "--role", "test")
    for command in (["collect"], ["curate"], ["freeze", "lfw"]):
        print(run_facemill(project, *command), file=sys.stderr)
    return project


def time_command(project, *arguments):
    """Run the CLI on `project`, and return its wall time and CPU time in seconds."""
    times_before = os.times()
    start_time = time.perf_counter()
    print(run_facemill(project, *arguments), file=sys.stderr)
    return round(time.perf_counter() - start_time), round(sum(os.times()[2:4]) - sum(times_before[2:4]))


def time_training(project, name, assignments):
    """Train the run `name`, which starts with METHOD-BACKBONE. Return its wall time and CPU time in seconds."""
    method, backbone, *_ = name.split("-")
    set_options = [f"--set={assignment}" for assignment in (f"backbone={backbone}", *assignments)]
    return time_command(project, "train", method, "--dataset=lfw", "--preset=quick", f"--name={name}", *set_options)


def main(
    lfw: Path,
    work: Path,
    run: Annotated[list[str], typer.Option(help="METHOD-BACKBONE, or dlib itself.")] = ["dlib", *RUN_NAMES],  # noqa: B006
    assignments: Annotated[list[str], typer.Option("--set")] = [],  # noqa: B006
):
    project = ensure_frozen_project(lfw, work)
    for name in run:
        record = {"model": name}
        if name != "dlib":
            record["seconds"], record["cpu_seconds"] = time_training(project, name, assignments)
        for mask in ("none", "one"):
            pair_arguments = ("--pairs", lfw / "pairsDevTest.txt", "--images", lfw / "test")
            result = json.loads(run_facemill(project, "evaluate", name, *pair_arguments, "--mask", mask, "--json"))
            record[f"mask {mask}"] = {key: result[key] for key in ("accuracy", "undetected", "left_bare")}
        print(json.dumps(record), flush=True)


if __name__ == "__main__":
    typer.run(main)
