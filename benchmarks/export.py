"""`export --format webdataset` beside the usual script around `webdataset.ShardWriter`.

python -m benchmarks.export [SAMPLES]

The samples are LFW's photos as they are, repeated, twenty to a person. The baseline neither shuffles nor writes
attribution.
"""

import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np

from app import settings
from benchmarks.growth import measure_command
from curation.datasets.format import Sample, write_dataset
from curation.faces.align import ARCFACE
from curation.faces.face import Face

SAMPLES_PER_PERSON = 20
BASELINE_SCRIPT = """
import sys, webdataset
from pathlib import Path
from curation.datasets.format import FrozenDataset
with webdataset.ShardWriter(sys.argv[2] + "-%06d.tar", maxcount=10_000, verbose=0) as sink:
    for s in FrozenDataset(Path(sys.argv[1])):
        fields = {"name": s.name, "url": s.origin, "author": s.author, "license": s.license}
        fields["points"] = s.face.points.tolist()
        sink.write({"__key__": s.key, "jpg": s.jpeg, "cls": s.label, "json": fields})
"""


def generate_samples(count):
    jpegs = [path.read_bytes() for path in sorted(Path("../shared/faces/lfw/deep").glob("*/*.jpg"))[:200]]
    points = np.array(ARCFACE.template, np.float32) + 69
    face = Face(np.array([80, 70, 170, 190], np.float32), 1, points, points)
    for index, jpeg in zip(range(count), cycle(jpegs)):
        label = index // SAMPLES_PER_PERSON
        yield Sample(
            f"{index}-0-0",
            jpeg,
            face,
            None,
            label,
            f"Person {label}",
            origin=f"https://photos.example/{index}.jpg",
            author=f"A {index % 99}",
            license="CC BY 4.0",
        )


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 30_000
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory, "project")
        settings.create_settings_file(root)
        dataset_directory = write_dataset(root / "datasets/v1", generate_samples(count), {}).directory
        measure_command("-m", "app", "-C", root, "status")  # creates the catalog
        facemill_cost = measure_command(
            "-m", "app", "-C", root, "export", "v1", Path(temporary_directory, "out"), "--format", "webdataset"
        )
        baseline_cost = measure_command("-c", BASELINE_SCRIPT, dataset_directory, Path(temporary_directory, "train"))
    print(f"{count:,} samples; clock (CPU), memory")
    print(f"facemill export: {facemill_cost}")
    print(f"webdataset.ShardWriter: {baseline_cost}")
    print(f"{baseline_cost.seconds / facemill_cost.seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
