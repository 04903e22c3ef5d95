"""How each command's time and memory grow with the number of photos.

    python -m benchmarks.growth [SIZE ...] [--keep DIRECTORY] [--only COMMAND,...] [--skip COMMAND,...]

Ten times the photos may cost at most 12 times the time by the clock, and twice the peak memory. So nothing
else may run meanwhile.

The photos are random crops of LFW's, sixty to a person, and one tag in twenty is wrong. Since they are copies,
near-duplicates are not looked for. Training takes the same 20 steps at every size. Memory is that of all of a
command's processes together, sampled 50 times a second, with the files that they map counted once.
"""

import argparse
import itertools
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageOps

from benchmarks.image_edits import EDITS, encode_jpeg
from curation.datasets.format import FrozenDataset, write_dataset

MAX_TIME_RATIO = 12
MAX_MEMORY_RATIO = 2
PHOTOS_PER_PERSON = 60
MIN_PEOPLE = 10
WRONG_TAG_RATE = 0.05
GROUPS = ("Caucasian", "Asian", "Indian", "African")


def format_person_name(person):
    return f"Person{person:06} Example"


def generate_photos(faces_directory, directory, count):
    """Write `count` photos as `photos/PERSON/PERSON_0001.jpg`, `roster.csv` and `pairs.txt` into `directory`."""
    rng = np.random.default_rng(0)
    source_photos = [sorted(person.glob("*.jpg")) for person in sorted(faces_directory.glob("lfw/[ds]*/*"))]
    source_photos = [source_photos[number] for number in rng.permutation(len(source_photos))]
    person_count = min(len(source_photos), max(MIN_PEOPLE, count // PHOTOS_PER_PERSON))
    same_pairs, different_pairs = [], []
    previous_stem = None
    for person, photo_numbers in enumerate(np.array_split(range(count), person_count)):
        stem = format_person_name(person).replace(" ", "_")
        (directory / "photos" / stem).mkdir(parents=True, exist_ok=True)
        person_images = [Image.open(path).convert("RGB") for path in source_photos[person]]
        for number in range(1, len(photo_numbers) + 1):
            is_mislabeled = number > 1 and rng.random() < WRONG_TAG_RATE
            image = (
                Image.open(source_photos[rng.integers(len(source_photos))][0])
                if is_mislabeled
                else person_images[number % len(person_images)]
            )
            image = EDITS["cropped"](ImageOps.mirror(image) if number % 2 else image, rng)
            (directory / "photos" / stem / f"{stem}_{number:04}.jpg").write_bytes(encode_jpeg(image))
        same_pairs += [f"{stem}\t{number}\t{number + 1}" for number in range(1, len(photo_numbers), 2)]
        different_pairs += [
            f"{stem}\t{number}\t{previous_stem}\t{number}"
            for number in range(1, len(photo_numbers), 2)
            if previous_stem
        ]
        previous_stem = stem
    roster = (f"{format_person_name(person)},{GROUPS[person % len(GROUPS)]}" for person in range(person_count))
    (directory / "roster.csv").write_text("\n".join(["name,group", *roster]))
    different_pairs += different_pairs[: len(same_pairs) - len(different_pairs)]
    (directory / "pairs.txt").write_text("\n".join([str(len(same_pairs)), *same_pairs, *different_pairs]))


def reset_project(directory):
    shutil.rmtree(directory / "project", ignore_errors=True)
    (directory / "project").mkdir()
    (directory / "project/facemill.toml").write_text("[curate]\nnear_duplicates = false\n")


def delete_datasets(directory):
    shutil.rmtree(directory / "project/datasets", ignore_errors=True)


def copy_project(directory):
    """Copy `project` to `out` with a symlink to the store, for a command that writes but deletes no photo."""

    def copy_file(source, target):
        if source.endswith(".bin"):  # shards are immutable, so a hard link is safe
            os.link(source, target)
        else:
            shutil.copy(source, target)

    shutil.copytree(
        directory / "project", directory / "out", copy_function=copy_file, ignore=shutil.ignore_patterns("store")
    )
    (directory / "out/store").symlink_to(directory / "project/store")


def copy_project_with_photos(directory):
    """Copy `project` to `out` with a hard-linked store, for a command that deletes photos."""
    copy_project(directory)
    (directory / "out/store").unlink()
    shutil.copytree(directory / "project/store", directory / "out/store", copy_function=os.link)


def create_second_dataset(directory):
    """Copy `project` to `out`, and add a dataset `v2` that lacks every tenth person of `v1`."""
    copy_project(directory)
    datasets_directory = directory / "out/datasets"
    samples = (sample for sample in FrozenDataset(datasets_directory / "v1") if sample.label % 10)
    write_dataset(datasets_directory / "v2", samples, {})


@dataclass(frozen=True)
class CommandSpec:
    arguments: tuple[str, ...]
    """`{}` is replaced with the directory of the size being measured. `{}/out` is deleted afterwards."""
    required_stage: str | None = None
    """The stage that the project must have reached."""
    prepare: Callable[[Path], None] | None = None
    project: str = "project"


def build_read_spec(*arguments, required_stage="curate"):
    """Return the spec of a command that runs on the project itself."""
    return CommandSpec(arguments, required_stage)


def build_write_spec(*arguments, required_stage="curate", prepare=copy_project):
    """Return the spec of a command that runs on the copy that `prepare` creates."""
    return CommandSpec(arguments, required_stage, prepare, "out")


STAGES = {
    "people": CommandSpec(("people", "{}/roster.csv"), None, reset_project),
    "add": CommandSpec(("add", "{}/photos"), "people"),
    "collect": CommandSpec(("collect",), "add"),
    "curate": CommandSpec(("curate",), "collect"),
    "freeze": CommandSpec(("freeze", "v1"), "curate", delete_datasets),
}
COMMANDS = {
    **STAGES,
    "collect-again": build_read_spec("collect"),
    "curate-again": build_read_spec("curate"),
    "freeze-again": build_read_spec("freeze", "v1", required_stage="freeze"),
    **{name: build_read_spec(name) for name in ("status", "sources", "lookalikes", "groups", "curriculum")},
    "list": build_read_spec("list", "--json"),
    "doctor": build_read_spec("doctor", "database", "store", "project"),
    "decide": build_write_spec("decide", "drop", "1", "2", "3"),
    "merge": build_write_spec("merge", format_person_name(1), format_person_name(2)),
    "explain-photo": build_read_spec("explain", "1", required_stage="freeze"),
    "explain-person": build_read_spec("explain", format_person_name(1), required_stage="freeze"),
    "explain-dataset": build_read_spec("explain", "v1", required_stage="freeze"),
    **{
        f"export-{export_format}": build_write_spec(
            "export", "v1", "{}/out/export", "--format", export_format, required_stage="freeze"
        )
        for export_format in ("folders", "webdataset", "recordio", "huggingface")
    },
    "diff": build_write_spec("diff", "v1", "v2", required_stage="freeze", prepare=create_second_dataset),
    "verify": build_read_spec("verify", required_stage="freeze"),
    "backup": build_read_spec("backup", "{}/out", required_stage="freeze"),
    "train": build_write_spec("train", "webly", "--dataset", "v1", "--set", "steps=20", required_stage="freeze"),
    "forget-photo": build_write_spec(
        "forget", "1", "--as", "photo", "--yes", required_stage="freeze", prepare=copy_project_with_photos
    ),
    "forget-person": build_write_spec(
        "forget", format_person_name(1), "--yes", required_stage="freeze", prepare=copy_project_with_photos
    ),
    "sources-remove": build_write_spec("sources", "remove", "1", "--yes", prepare=copy_project_with_photos),
    "mask": CommandSpec(("mask", "{}/photos", "{}/out"), project="."),
    "embed": CommandSpec(("embed", "dlib", "{}/photos", "{}/out/embeddings.parquet"), project="."),
    "evaluate": CommandSpec(("evaluate", "dlib", "--pairs", "{}/pairs.txt", "--images", "{}/photos"), project="."),
}


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:,.1f} s ({self.cpu_seconds:,.1f}), {self.megabytes:,.0f} MB"


def measure_command(*arguments):
    """Return the `ResourceUsage` of `python *arguments` and its subprocesses. Raise ChildProcessError if it fails."""
    with tempfile.TemporaryFile("w+") as stderr_file:
        start_time = time.perf_counter()
        times_before = os.times()
        peak_bytes = 0
        process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=stderr_file)
        for tick in itertools.count():
            if process.poll() is not None:
                break
            with suppress(psutil.NoSuchProcess):
                if tick % 10 == 0:
                    processes = [process, *process.children(recursive=True)]
                memory_infos = [member.memory_info() for member in processes]
                private_bytes = sum(info.rss - info.shared for info in memory_infos)
                shared_bytes = max(info.shared for info in memory_infos)
                peak_bytes = max(peak_bytes, private_bytes + shared_bytes)
            time.sleep(0.02)
        seconds = time.perf_counter() - start_time
        times_after = os.times()
        if process.returncode:
            stderr_file.seek(0)
            raise ChildProcessError(f"{' '.join(map(str, arguments))} failed:\n{stderr_file.read()}")
    return ResourceUsage(seconds, sum(times_after[2:4]) - sum(times_before[2:4]), peak_bytes / 1e6)


def run_command(name, directory):
    """Bring the project to the stage that `COMMANDS[name]` requires, run it, and return its `ResourceUsage`."""
    command = COMMANDS[name]
    marker = directory / "stage"
    stages = [None, *STAGES]
    stage_index = stages.index(marker.read_text() if marker.exists() else None)
    if name in STAGES and name != "freeze" and stage_index >= stages.index(name):
        stage_index = 0
        marker.unlink()
    for stage in stages[stage_index + 1 : stages.index(command.required_stage) + 1]:
        print(f"{directory.name} photos, {stage}: {run_command(stage, directory)}", file=sys.stderr, flush=True)
    shutil.rmtree(directory / "out", ignore_errors=True)
    if name == "freeze":
        marker.write_text(command.required_stage)
    if command.prepare:
        command.prepare(directory)
    os.sync()  # or the command would share the disk with what was written before it
    usage = measure_command(
        "-m", "app", "-C", directory / command.project, *(argument.format(directory) for argument in command.arguments)
    )
    if name in STAGES:
        marker.write_text(name)
    shutil.rmtree(directory / "out", ignore_errors=True)
    return usage


def compute_growth_ratios(sizes, usages):
    """Return the largest time ratio and memory ratio between consecutive `sizes`, scaled to a tenfold increase."""
    steps = [
        (1 / math.log10(larger_size / smaller_size), smaller, larger)
        for (smaller_size, smaller), (larger_size, larger) in itertools.pairwise(zip(sizes, usages, strict=True))
    ]
    time_ratios = [(larger.seconds / smaller.seconds) ** exponent for exponent, smaller, larger in steps]
    memory_ratios = [(larger.megabytes / smaller.megabytes) ** exponent for exponent, smaller, larger in steps]
    return max(time_ratios, default=math.nan), max(memory_ratios, default=math.nan)


def parse_command_names(text):
    """Parse comma-separated keys of `COMMANDS`. A prefix that is not a key, like `export`, selects `export-*`."""
    names = []
    for prefix in text.split(","):
        matches = [prefix] if prefix in COMMANDS else [name for name in COMMANDS if name.startswith(f"{prefix}-")]
        if not matches:
            raise argparse.ArgumentTypeError(f"unknown command {prefix!r}; choose among {', '.join(COMMANDS)}")
        names += matches
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", type=int, nargs="*", default=[100, 10_000, 100_000])
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the photos and projects")
    parser.add_argument("--only", type=parse_command_names, default=list(COMMANDS), help=", ".join(COMMANDS))
    parser.add_argument("--skip", type=parse_command_names, default=[])
    parser.add_argument("--faces", type=Path, default=Path("../shared/faces"))
    options = parser.parse_args()
    sizes = sorted(set(options.sizes))
    all_passed = True
    with tempfile.TemporaryDirectory() as temporary_directory:
        directories = [(options.keep or Path(temporary_directory)).resolve() / str(size) for size in sizes]
        for size, directory in zip(sizes, directories, strict=True):
            if not (directory / "pairs.txt").exists():
                generate_photos(options.faces, directory, size)
        print(f"| Clock (CPU), memory | {' | '.join(f'{size:,} photos' for size in sizes)} | Time | Memory | |")
        print("|---" * (len(sizes) + 4) + "|", flush=True)
        for name in (name for name in COMMANDS if name in options.only and name not in options.skip):
            try:
                usages = [run_command(name, directory) for directory in directories]
            except ChildProcessError as error:  # the other commands are still worth measuring
                print(error, file=sys.stderr)
                print(f"| {name} |{' |' * (len(sizes) + 2)} FAIL |", flush=True)
                all_passed = False
                continue
            time_ratio, memory_ratio = compute_growth_ratios(sizes, usages)
            if time_ratio > MAX_TIME_RATIO or memory_ratio > MAX_MEMORY_RATIO:
                verdict = "FAIL"
                all_passed = False
            else:
                verdict = "pass" if len(sizes) > 1 else ""
            print(
                f"| {name} | {' | '.join(map(str, usages))} | {time_ratio:.1f} | {memory_ratio:.2f} | {verdict} |",
                flush=True,
            )
    raise SystemExit(not all_passed)


if __name__ == "__main__":
    main()
