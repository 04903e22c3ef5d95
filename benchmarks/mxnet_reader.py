"""Reads a RecordIO export and its `.bin` with mxnet, in the calls that arcface_torch makes.

python -m benchmarks.mxnet_reader PYTHON

PYTHON is the interpreter of an environment that has mxnet, such as Python 3.10 with `mxnet==1.9.1` and `numpy<1.24`.
The script compares each label and decoded image with Facemill's own, and exits with 1 if any differs.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from app import settings
from benchmarks.export import SAMPLES_PER_PERSON, generate_samples
from curation.datasets.exports.writer import export_dataset
from curation.datasets.format import UNLABELED_LABEL, Split, Subset, write_dataset
from curation.files import images, recordio
from curation.files.verification_pack import load_pack
from curation.project import Project

TRAINING_PEOPLE = 6
HOLDOUT_PEOPLE = 3
MAX_MEAN_PIXEL_DIFFERENCE = 1
"""Gray levels. The two JPEG decoders may round differently."""
SPLIT_PAYLOAD = b"head" + recordio.MAGIC + b"body" + 2 * recordio.MAGIC + b"x"
"""RecordIO stores a payload that contains its magic number as several frames."""

READER_SCRIPT = """
import json, numbers, pickle, sys
import mxnet as mx
import numpy as np

root, output_path = sys.argv[1:]
result = {"version": mx.__version__}
pixels = {}

def open_records(name, mode="r"):
    return mx.recordio.MXIndexedRecordIO(f"{root}/{name}.idx", f"{root}/{name}.rec", mode)

for name in ("train", "unlabeled"):
    records = open_records(name)
    header, _ = mx.recordio.unpack(records.read_idx(0))
    keys = range(1, int(header.label[0])) if header.flag > 0 else records.keys
    unpacked = [mx.recordio.unpack(records.read_idx(key)) for key in keys]
    result[name] = [int(h.label if isinstance(h.label, numbers.Number) else h.label[0]) for h, _ in unpacked]
    pixels[name] = np.stack([mx.image.imdecode(jpeg).asnumpy() for _, jpeg in unpacked])
    identity_keys = range(int(header.label[0]), int(header.label[1]))
    result[f"{name}_ranges"] = [mx.recordio.unpack(records.read_idx(key))[0].label.tolist() for key in identity_keys]

with open(f"{root}/holdout.bin", "rb") as file:
    jpegs, result["is_same"] = pickle.load(file)
pixels["holdout"] = np.stack([mx.image.imdecode(jpeg).asnumpy() for jpeg in jpegs])

payload = mx.recordio.unpack(open_records("split").read_idx(1))[1]
writer = open_records("copy", "w")
writer.write_idx(1, mx.recordio.pack(mx.recordio.IRHeader(0, 7, 1, 0), payload))
writer.close()
np.savez(output_path, **pixels)
print(json.dumps(result))
"""


def generate_split_samples():
    for sample in generate_samples((TRAINING_PEOPLE + HOLDOUT_PEOPLE + 1) * SAMPLES_PER_PERSON):
        if sample.label == TRAINING_PEOPLE + HOLDOUT_PEOPLE:
            yield replace(sample, label=UNLABELED_LABEL, name=None, subset=Subset.UNLABELED)
        else:
            yield replace(sample, split=Split.TRAIN if sample.label < TRAINING_PEOPLE else Split.HOLDOUT)


def write_export(directory):
    settings.create_settings_file(directory / "project")
    project = Project(directory / "project")
    write_dataset(project.get_dataset_directory("v1"), generate_split_samples(), {})
    export_directory = export_dataset(project, "v1", directory / "export", "recordio").directory
    with recordio.RecordIOWriter(export_directory / "split.rec") as writer:
        writer.write_record(1, (7,), SPLIT_PAYLOAD)
    return export_directory


def read_jpegs(rec_path):
    with recordio.RecordIOReader(rec_path) as records:
        return [records.read_record(key).image for key in records.list_image_keys()]


def compare_results(export_directory, result, pixels):
    """Return whether each check passed, by its description."""
    with (export_directory / "attribution.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    pack_jpegs, is_same = load_pack(export_directory / "holdout.bin")
    jpegs_by_split = {name: read_jpegs(export_directory / f"{name}.rec") for name in ("train", "unlabeled")}
    checks = {}
    for name in jpegs_by_split:
        expected_labels = [int(row["label"]) for row in rows if row["split"] == name]
        checks[f"{name}.rec: {len(expected_labels)} labels"] = result[name] == expected_labels
    for name, jpegs in (jpegs_by_split | {"holdout": pack_jpegs}).items():
        expected_pixels = np.stack([images.decode_image(jpeg).pixels for jpeg in jpegs])
        difference = np.abs(expected_pixels.astype(np.int16) - pixels[name]).mean(axis=(1, 2, 3)).max()
        description = f"{name}: {len(jpegs)} images, mean difference at most {difference:.2f} gray levels"
        checks[description] = difference < MAX_MEAN_PIXEL_DIFFERENCE
    labels_by_range = [set(result["train"][int(start) - 1 : int(end) - 1]) for start, end in result["train_ranges"]]
    checks["train.rec: identity records"] = labels_by_range == [{label} for label in range(TRAINING_PEOPLE)]
    checks[f"holdout.bin: {len(is_same)} pairs"] = result["is_same"] == list(is_same)
    copy_bytes, split_bytes = ((export_directory / f"{name}.rec").read_bytes() for name in ("copy", "split"))
    checks["a record of several frames, read and rewritten by mxnet, has the same bytes"] = copy_bytes == split_bytes
    return checks


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.mxnet_reader", description=__doc__)
    parser.add_argument("python", help="the interpreter of an environment that has mxnet")
    interpreter = parser.parse_args().python
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_directory = write_export(Path(temporary_directory))
        pixels_path = Path(temporary_directory, "pixels.npz")
        command = [interpreter, "-I", "-c", READER_SCRIPT, export_directory, pixels_path]
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        with np.load(pixels_path) as pixels:
            checks = compare_results(export_directory, result, pixels)
    print(f"mxnet {result['version']}")
    for description, has_passed in checks.items():
        print(f"{'ok' if has_passed else 'FAILED':<8}{description}")
    sys.exit(0 if all(checks.values()) else 1)


if __name__ == "__main__":
    main()
