"""How often mask detection is right, on photos that it was not fitted to.

python -m benchmarks.mask_detection ../shared/faces
"""

import time
from pathlib import Path

import cv2
import typer

from curation.faces import mask_classifier, pipeline
from curation.files import images


def iter_photo_sets(faces_directory):
    """Yield each photo set's name, whether its faces are masked, and its paths."""
    rows = [line.split(", ") for line in (faces_directory / "mfr2/mfr2_labels.txt").read_text().splitlines() if line]
    mfr2 = {
        faces_directory / f"mfr2/images/{name}/{name}_{int(photo_number):04}.png": kind.strip() != "no-mask"
        for name, photo_number, kind in rows
    }
    yield "MFR2, masked", True, [path for path, is_masked in mfr2.items() if is_masked]
    for half, name in enumerate(("tuning", "report")):
        person_directories = sorted((faces_directory / "rof").iterdir())[half::2]
        paths = [path for directory in person_directories for path in sorted(directory.glob("masked_*"))]
        yield f"ROF, masked, {name} half", True, paths
    yield "MFR2, bare", False, [path for path, is_masked in mfr2.items() if not is_masked]
    yield "ROF, bare", False, sorted(faces_directory.glob("rof/*/bare_*"))
    yield "LFW test", False, sorted(faces_directory.glob("lfw/test/*/*.jpg"))
    for group in sorted(path for path in (faces_directory / "utkface").iterdir() if path.is_dir()):
        yield f"UTKFace, {group.name}", False, sorted(group.glob("*.jpg"))
    yield "CFP profiles", False, sorted(faces_directory.glob("cfp/Data/Images/*/profile/*.jpg"))


def main(faces: Path, mistakes: bool = False):
    cv2.setNumThreads(1)
    for name, is_masked, paths in iter_photo_sets(faces):
        misclassified_paths, seconds = [], []
        for path in paths:
            pixels = images.decode_image(path.read_bytes()).pixels
            if detections := pipeline.detect_faces(pixels):
                face = pipeline.select_main_face(detections, pixels)
                start_time = time.perf_counter()
                if mask_classifier.is_masked(pixels, face) != is_masked:
                    misclassified_paths.append(path)
                seconds.append(time.perf_counter() - start_time)
        count = len(seconds)
        median_ms = 1000 * sorted(seconds)[count // 2]
        error_count = len(misclassified_paths)
        accuracy_text = f"{count - error_count} of {count} right ({1 - error_count / count:.2%})"
        print(f"{name}: {accuracy_text}, {len(paths) - count} with no face found, {median_ms:.3f} ms a face")
        if mistakes:
            print(*(f"  {path}\n" for path in misclassified_paths), sep="", end="")
    dog_pixels = images.decode_image((faces / "groups/dogs.jpg").read_bytes()).pixels
    verdicts = [mask_classifier.is_masked(dog_pixels, face) for face in pipeline.detect_faces(dog_pixels)]
    print(f"Dogs: {sum(verdicts)} of {len(verdicts)} detections called masked")


if __name__ == "__main__":
    typer.run(main)
