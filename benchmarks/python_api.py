"""The CPU time of the calls of `import facemill`, beside plain OpenCV and torchvision on the same photos and model."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import facemill
from app.services import stages
from benchmarks import projects
from curation.faces import align, model_registry


def measure_milliseconds(function, items):
    """Return the CPU time of `function` for each of `items`, after one call that loads the models."""
    function(items[0])
    start_time = time.process_time()
    for item in items:
        function(item)
    return 1000 * (time.process_time() - start_time) / len(items)


def measure_import_milliseconds(module):
    code = f"import time; start = time.process_time(); import {module}; print(time.process_time() - start)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", code]))


def measure_array_calls(paths, model_path):
    """Yield the title of each call, its time, and that of the baseline."""
    images = [facemill.read_image(path) for path in paths]
    detector = cv2.FaceDetectorYN.create(str(model_registry.locate_model(model_registry.YUNET)), "", (250, 250))
    network = cv2.dnn.readNetFromONNX(str(model_path))

    def embed_with_opencv(image, faces):
        crop = align.ARCFACE.crop_face(image, faces[0])
        network.setInput(cv2.dnn.blobFromImage(crop, 1 / 127.5, mean=(127.5,) * 3))
        return network.forward()

    def try_mask_faces(image):
        try:
            return facemill.mask_faces(image)
        except facemill.MaskError:
            return None

    detections = [(image, faces[:1]) for image in images if (faces := facemill.detect_faces(image))]
    bgr_images = [image[..., ::-1].copy() for image in images]
    yield (
        "detect",
        measure_milliseconds(facemill.detect_faces, images),
        measure_milliseconds(detector.detect, bgr_images),
    )
    baseline_milliseconds = measure_milliseconds(lambda detection: embed_with_opencv(*detection), detections)
    for fast in (False, True):
        embedder = facemill.load_embedder(model_path, fast=fast)
        milliseconds = measure_milliseconds(lambda pair, embedder=embedder: embedder.embed_faces(*pair), detections)
        yield f"embed, fast={fast}", milliseconds, baseline_milliseconds
    yield "mask", measure_milliseconds(try_mask_faces, images), None


def measure_dataset(paths):
    """Return the times of `FaceDataset`, and of `ImageFolder` on the same faces as JPEG files that are aligned."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        photo_directory = Path(temporary_directory, "photos")
        crop_directory = Path(temporary_directory, "crops")
        for path in paths:
            (photo_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
            (photo_directory / path.parent.name / path.name).write_bytes(path.read_bytes())
        with projects.create_collected_project(photo_directory) as project:
            directory = stages.freeze_dataset(project, "v1", projects.DEFAULT_SETTINGS).directory
            for index, (image, label) in enumerate(facemill.FaceDataset(directory, transform=lambda image: image)):
                (crop_directory / str(label)).mkdir(parents=True, exist_ok=True)
                image.save(crop_directory / str(label) / f"{index}.jpg", quality=95)
            transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
            datasets = facemill.FaceDataset(directory, transform=transform), ImageFolder(crop_directory, transform)
            return [measure_milliseconds(dataset.__getitem__, range(len(dataset))) for dataset in datasets]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faces", type=Path, default=Path("../shared/faces"))
    parser.add_argument("--embedder", type=Path, default=Path("../shared/models/mobilefacenet.onnx"))
    options = parser.parse_args()
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    paths = sorted((options.faces / "lfw/deep").glob("*/*"))[:200]
    rows = [
        ("import", measure_import_milliseconds("facemill"), measure_import_milliseconds("cv2")),
        *measure_array_calls(paths, options.embedder),
        ("dataset sample", *measure_dataset(paths)),
    ]
    for title, milliseconds, baseline_milliseconds in rows:
        baseline_text = f" (baseline {baseline_milliseconds:.2f} ms)" if baseline_milliseconds else ""
        print(f"{title}: {milliseconds:.2f} ms{baseline_text}")


if __name__ == "__main__":
    main()
