"""`facemill mask` against dlib's HOG and 68 landmarks alone, and one crop's mask against its JPEG round trip.

python -m benchmarks.mask_speed ../shared/faces/lfw/shallow
"""

import io
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache, partial
from itertools import batched
from pathlib import Path

import dlib
import numpy as np
import typer
from PIL import Image

from curation.faces import model_registry
from curation.runtime import worker_process
from curation.runtime.process_pool import map_in_processes


@cache
def _load_dlib_models(model):

    return dlib.get_frontal_face_detector(), dlib.shape_predictor(model)


def _run_dlib_batch(job):
    model_path, paths = job
    detector, predictor = _load_dlib_models(model_path)
    for path in paths:
        pixels = np.asarray(Image.open(path).convert("RGB"))
        for box in detector(pixels, 1):
            predictor(pixels, box)


def _time_call(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_mask_command(paths):
    """Print the wall time of `facemill mask` on `paths`, and that of dlib's detection and landmarks alone."""
    model = str(model_registry.locate_model(model_registry.LANDMARKS_68))
    with tempfile.TemporaryDirectory() as temporary_directory:
        for path in paths:
            person_directory = Path(temporary_directory, "in", path.parent.name)
            person_directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, person_directory)
        command = [sys.executable, "-m", "app", "mask", f"{temporary_directory}/in", f"{temporary_directory}/out"]
        facemill_seconds = _time_call(lambda: subprocess.run(command, check=True, capture_output=True))
    jobs = [(model, batch) for batch in batched(paths, 16)]
    dlib_seconds = _time_call(lambda: list(map_in_processes(_run_dlib_batch, jobs, worker_process.count_cpus())))
    print(
        f"{len(paths)} photos on {worker_process.count_cpus()} cores: "
        f"facemill mask {facemill_seconds:.2f} s, dlib alone {dlib_seconds:.2f} s"
    )
    print(f"  {dlib_seconds / facemill_seconds:.2f} times as fast")


def measure_single_crop(paths):
    """Print the time to mask one aligned crop, relative to its JPEG round trip in three libraries."""
    # Imported here, so that the baseline's worker processes do not load them while they are timed.
    import cv2

    from curation.errors import Unusable
    from curation.faces import align, pipeline
    from curation.faces.face import Face
    from curation.faces.landmarks import predictor
    from curation.files import images
    from curation.masks.render import wear

    cv2.setNumThreads(1)
    crops = []
    for path in paths:
        pixels = images.decode_image(path.read_bytes()).pixels
        face = pipeline.select_main_face(pipeline.detect_faces(pixels), pixels)
        point_sets = (face.box.reshape(2, 2), face.points, face.corners, predictor.predict_landmarks_68(pixels, face))
        box, points, corners, crop_landmarks = (
            align.transform_points(align.ARCFACE.compute_matrix(face), point_set) for point_set in point_sets
        )
        crops.append(
            (align.ARCFACE.crop_face(pixels, face), Face(box.ravel(), face.score, points, corners), crop_landmarks)
        )

    def mask_crops(epoch):
        for index, crop in enumerate(crops):
            with suppress(Unusable):
                wear(*crop, epoch * len(crops) + index)

    round_trips = {
        "Facemill's own": lambda crop: images.decode_image(images.encode_jpeg(crop)),
        "Pillow's": lambda crop: np.asarray(Image.open(io.BytesIO(images.encode_jpeg(crop)))),
        "OpenCV's": lambda crop: cv2.imdecode(cv2.imencode(".jpg", crop)[1], cv2.IMREAD_COLOR),
    }

    def run_round_trips(round_trip):
        return [round_trip(crop[0]) for crop in crops]

    timings = []
    for epoch in range(7):
        mask_seconds = _time_call(partial(mask_crops, epoch))
        round_trip_seconds = [_time_call(partial(run_round_trips, round_trip)) for round_trip in round_trips.values()]
        timings.append([mask_seconds, *round_trip_seconds])
    mask_ms, *round_trip_ms = np.median(timings, axis=0) * 1000 / len(crops)
    print(f"One 112-pixel crop: {mask_ms:.3f} ms")
    for name, milliseconds in zip(round_trips, round_trip_ms, strict=True):
        print(
            f"  {mask_ms / milliseconds:.1f} times {name} JPEG encode and decode at quality 95 ({milliseconds:.3f} ms)"
        )


def main(directory: Path, photos: int = 2000):
    paths = sorted(directory.glob("*/*.jpg"))[:photos]
    measure_mask_command(paths)
    measure_single_crop(paths[:300])


if __name__ == "__main__":
    typer.run(main)
