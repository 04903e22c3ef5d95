"""What each method gains over its control, as TAR over all pairs of the test people, paired over five seeds.

python -m benchmarks.methods ../shared/faces ../shared/models/mobilefacenet.onnx WORK_DIRECTORY [--no-train]

The sources are those of benchmarks.train_accuracy, and the variants are in benchmarks.method_runs. Their training takes
an estimated twelve hours of one core. To train on a GPU node instead, run this with --no-train before and after that
module.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import typer

from app.compare.report import estimate_gain, estimate_score
from benchmarks import method_runs
from benchmarks.train_accuracy import create_source_directories, ensure_frozen_project, run_facemill
from curation.datasets.format import Sample, Split, write_dataset
from curation.faces import crop, pipeline
from curation.files import images
from curation.runtime.worker_process import count_cpus
from trainer.evaluation.protocols.list_files import list_photos_by_person
from trainer.evaluation.resampling import Outcomes, Participants


def freeze_wrong_tags(lfw_directory, percent, work_directory, dataset_directory):
    """Freeze the clean and web sources with `percent` of the web tags wrong, and none of them removed."""
    project = work_directory / "project"
    create_source_directories(lfw_directory / "deep", work_directory, percent / 100)
    run_facemill(project, "init")
    (project / "facemill.toml").write_text("[freeze]\ncheck_labels = false\nmask_share = 0\n")
    for role in ("clean", "web"):
        run_facemill(project, "add", (work_directory / role).resolve(), "--role", role)
    run_facemill(project, "collect")
    run_facemill(project, "freeze", "raw")
    shutil.move(project / "datasets/raw", dataset_directory)


def iter_test_samples(photos_directory):
    """Yield the main face of each photo. No curation applies, so that hard faces stay in the test."""
    for label, paths in enumerate(list_photos_by_person(photos_directory).values()):
        for path in paths:
            image, faces = pipeline.find_faces(path.read_bytes())
            if faces:
                pixels, face = crop.crop_face(image.pixels, pipeline.select_main_face(faces, image.pixels))
                yield Sample(path.stem, images.encode_jpeg(pixels), face, None, label, split=Split.HOLDOUT)


def ensure_datasets(faces_directory, work_directory):
    datasets_directory = work_directory / "datasets"
    if not (datasets_directory / "curated").exists():
        project = ensure_frozen_project(faces_directory / "lfw", work_directory)
        shutil.copytree(project / "datasets/lfw", datasets_directory / "curated")
    for percent in method_runs.WRONG_TAG_PERCENTS:
        if not (directory := datasets_directory / f"wrong{percent}").exists():
            freeze_wrong_tags(faces_directory / "lfw", percent, work_directory / directory.name, directory)
    for name, photos in (("lfw", "lfw/test"), ("mfr2", "mfr2/images")):
        if not (datasets_directory / name).exists():
            write_dataset(datasets_directory / name, iter_test_samples(faces_directory / photos), {})


def read_outcomes(variant, work_directory):
    """Return the outcomes of each seed by test and scorer, or nothing if a seed is missing."""
    paths = [variant.get_score_path(work_directory, seed) for seed in range(method_runs.SEED_COUNT)]
    if not all(path.exists() for path in paths):
        return {}
    seeds = [json.loads(path.read_text()) for path in paths]
    return {
        column: [
            Outcomes(np.array(seed[column]["accepted"]), Participants.from_people(np.array(seed[column]["people"])))
            for seed in seeds
        ]
        for column in seeds[0]
    }


def format_cell(outcomes, baseline_outcomes):
    scores = [entry.values.mean() for entry in outcomes]
    cell = f"{100 * estimate_score(scores, outcomes).value:.1f}"
    if not baseline_outcomes:
        return cell
    gain = estimate_gain(scores, [entry.values.mean() for entry in baseline_outcomes], outcomes, baseline_outcomes)
    low, high = gain.interval
    gain_text = f"{100 * gain.value:+.1f} ± {50 * (high - low):.1f}"
    return f"{cell} (**{gain_text}**)" if low > 0 or high < 0 else f"{cell} ({gain_text})"


def print_table(work_directory):
    outcomes = {variant.name: read_outcomes(variant, work_directory) for variant in method_runs.VARIANTS}
    columns = sorted({column for variant_outcomes in outcomes.values() for column in variant_outcomes})
    print("| Variant | Against |", *(f"{column} |" for column in columns))
    for variant in method_runs.VARIANTS:
        measured, baseline = outcomes[variant.name], outcomes.get(variant.against, {})
        cells = [
            format_cell(measured[column], baseline.get(column)) if column in measured else "" for column in columns
        ]
        print(f"| {variant.name} | {variant.against or ''} |", *(f"{cell} |" for cell in cells))


def main(faces: Path, start_model: Path, work: Path, train: bool = True):
    ensure_datasets(faces, work)
    shutil.copyfile(start_model, work / method_runs.START_MODEL_FILE)
    if train:
        method_runs.run_missing_variants(work, count_cpus())
    print_table(work)


if __name__ == "__main__":
    typer.run(main)
