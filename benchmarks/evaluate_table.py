"""What curation, masks and each method gain, at a scale that one core trains in under half an hour.

python -m benchmarks.evaluate_table ../shared/faces WORK_DIRECTORY

The project is that of benchmarks.train_accuracy, and the plan is evaluate_table.toml. A rerun resumes.
"""

import json
from pathlib import Path

import typer

from benchmarks.train_accuracy import ensure_frozen_project, run_facemill


def format_test_table(name, pairs, images, mask="none"):
    paths = f"pairs = {json.dumps(str(pairs.resolve()))}\nimages = {json.dumps(str(images.resolve()))}"
    return f'\n[tests."{name}"]\n{paths}\nmask = "{mask}"\n'


def build_tests_toml(faces_directory):
    """Return the `[tests]` tables of a comparison plan: LFW, LFW with one side masked, and MFR2."""
    lfw = (faces_directory / "lfw/pairsDevTest.txt", faces_directory / "lfw/test")
    mfr2 = (faces_directory / "mfr2/pairs.txt", faces_directory / "mfr2/images")
    return (
        format_test_table("LFW", *lfw)
        + format_test_table("LFW, one side masked", *lfw, "one")
        + format_test_table("MFR2", *mfr2)
    )


def main(faces: Path, work: Path):
    project = ensure_frozen_project(faces / "lfw", work)
    (work / "plan.toml").write_text(Path(__file__).with_suffix(".toml").read_text() + build_tests_toml(faces))
    print(run_facemill(project, "compare", work / "plan.toml", "--report", work / "table.html"))


if __name__ == "__main__":
    typer.run(main)
