"""Times `add`, `collect` and `curate`, as commands, beside plain loops on the same photos and cores.

The loops are dlib's usual one and, for an ONNX embedder, OpenCV's YuNet with that file in onnxruntime and in OpenCV.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dlib

from benchmarks import opencv_baseline, scenes
from benchmarks.dlib_baseline import load_dlib_models
from curation.faces import model_registry
from curation.runtime import worker_process

SCENES = (
    ("1280 pixels, a portrait", scenes.render_portrait, scenes.WEB_SIZE, 2000),
    ("1280 pixels, two to four people", scenes.render_group, scenes.WEB_SIZE, 2000),
    ("12 megapixels, two to four people", scenes.render_group, scenes.PHONE_SIZE, 200),
)


def run_dlib_pipeline(path):
    """Detect and embed every face in the image at `path`, and return the face count."""
    detector, predictor, network = load_dlib_models()
    image = dlib.load_rgb_image(str(path))
    return len([network.compute_face_descriptor(image, predictor(image, box)) for box in detector(image, 1)])


def time_facemill(directory, embedder):
    """Return each command's wall time in seconds, in a new project, and the count of photos without a face."""
    with tempfile.TemporaryDirectory() as root:
        command = [sys.executable, "-m", "app", "-C", root]
        subprocess.run([*command, "init", "--embedder", embedder], check=True, capture_output=True)
        seconds = {}
        for arguments in (["add", str(directory)], ["collect"], ["curate"]):
            start_time = time.perf_counter()
            subprocess.run([*command, *arguments], check=True, capture_output=True)
            seconds[arguments[0]] = time.perf_counter() - start_time
        status = json.loads(subprocess.run([*command, "status", "--json"], check=True, capture_output=True).stdout)
    return seconds, status["reasons"]["dropped"].get("no_face", 0)


def time_loop(process_photo, photos, sample_stride):
    """Return the seconds for `photos`, extrapolated from one in `sample_stride` and excluding model loading."""
    cpu_count = worker_process.count_cpus()
    barrier = multiprocessing.Barrier(cpu_count + 1)
    with multiprocessing.Pool(cpu_count, warm_up_worker, (process_photo, photos[0], barrier)) as pool:
        barrier.wait(timeout=300)
        start_time = time.perf_counter()
        pool.map(process_photo, photos[::sample_stride])
        return (time.perf_counter() - start_time) * len(photos) / len(photos[::sample_stride])


def warm_up_worker(process_photo, photo, barrier):
    process_photo(photo)
    barrier.wait()


def list_baselines(embedder):
    """Return each loop's function of a photo's path, by its title."""
    baselines = {"dlib": run_dlib_pipeline}
    if embedder != "dlib":
        path = model_registry.locate_embedder(embedder)
        for runtime in ("onnxruntime", "OpenCV"):
            baselines[f"YuNet and {runtime}"] = partial(opencv_baseline.run_opencv_pipeline, path, runtime)
    return baselines


def print_row(title, directory, options, sample_stride):
    """Print the table row for `directory`, using the median of `options.runs` Facemill runs."""
    photos = sorted(directory.glob("*/*"))
    results = [time_facemill(directory, options.embedder) for _ in range(options.runs)]
    seconds, no_face_count = sorted(results, key=lambda run: sum(run[0].values()))[len(results) // 2]
    facemill_seconds = seconds["collect"] + seconds["curate"]
    cells = [title, f"{len(photos):,}", f"{facemill_seconds:.1f} s", f"{seconds['add']:.1f} s", str(no_face_count)]
    for process_photo in list_baselines(options.embedder).values():
        loop_seconds = time_loop(process_photo, photos, sample_stride)
        cells.append(f"{loop_seconds:.1f} s, {loop_seconds / facemill_seconds:.1f} times as long")
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?", help="your own photos, in place of the standard sets")
    parser.add_argument("--faces", type=Path, default=Path("../shared/faces"))
    parser.add_argument("--embedder", default="dlib", help="a model's name or an ONNX file")
    parser.add_argument("--runs", type=int, default=3, help="Facemill runs; the median is reported")
    parser.add_argument("--stride", type=int, default=1, help="time the loops on one in this many of your own photos")
    options = parser.parse_args()
    titles = ["Photos", "Count", "`collect` and `curate`", "`add`", "Without a face", *list_baselines(options.embedder)]
    print(f"| {' | '.join(titles)} |")
    print("|---" * len(titles) + "|")
    if options.directory:
        print_row(options.directory.name, options.directory, options, options.stride)
        return
    for name in ("shallow", "deep"):
        print_row(f"`lfw/{name}`", options.faces / "lfw" / name, options, sample_stride=4)
    subject_paths, background_paths = (sorted(options.faces.glob(f"lfw/{name}/*/*")) for name in ("deep", "test"))
    for title, render_scene, size, count in SCENES:
        with tempfile.TemporaryDirectory() as directory:
            scenes.write_scenes(subject_paths[:count], background_paths, Path(directory), render_scene, size)
            print_row(title, Path(directory), options, sample_stride=20)


if __name__ == "__main__":
    main()
