import csv
import json
import os
import pickle
import signal
import subprocess
import sys
import tarfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import select

from curation.catalog.tables.provenance import Export
from curation.datasets.export_formats import ExportFormat
from curation.datasets.exports import webdataset as webdataset_format
from curation.datasets.exports.writer import FORMATS, export_dataset
from curation.datasets.format import Subset
from curation.errors import FacemillError
from curation.faces.align import ARCFACE
from curation.files import images, recordio
from tests.support import http_server, projects
from tests.support.synthetic_datasets import generate_samples, get_label_color, write_synthetic_dataset
from trainer.evaluation.protocols.lfw_pairs_file import read_lfw_pairs

UNSAFE_NAMES = ["../x", "=1+1", "CON", "Ann Lee", "ann lee", "Ann Lee", "test", "a.b/c\\d", "李明", "<b>*", "x" * 200]
HOLDOUT_NAMES = ["Held One", "held one", "@train"]
TRAINING_COUNT = 6 * len(UNSAFE_NAMES)
HOLDOUT_COUNT = 7 * len(HOLDOUT_NAMES)


@pytest.fixture
def run_export(project, tmp_path):
    summary = {"created": "2026-01-02T03:04:05Z", "audit": {"audited": 50, "wrong": 1, "low": 0.004, "high": 0.105}}
    write_synthetic_dataset(project, "v1", generate_samples(UNSAFE_NAMES, HOLDOUT_NAMES), summary)
    return lambda format, **options: export_dataset(project, "v1", tmp_path / "out", format, **options).directory


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def decode_label(image):
    return round(np.asarray(image)[32, 32, 0] / 10) - 1


def read_all_bytes(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return b"".join(os.fsencode(path.relative_to(directory)) + path.read_bytes() for path in paths)


def list_export_rows(project):
    with project.catalog.read() as connection:
        return connection.execute(select(Export.__table__)).all()


def test_formats_table_covers_every_export_format():
    assert list(FORMATS) == list(ExportFormat)


def test_folders_export_has_one_torchvision_class_per_person(run_export):
    from torchvision.datasets import ImageFolder

    directory = run_export("folders")
    loaded = ImageFolder(directory / "train")
    labels = {row["folder"]: int(row["label"]) for row in read_csv(directory / "people.csv")}
    assert (len(loaded), len(loaded.classes)) == (TRAINING_COUNT, len(UNSAFE_NAMES))
    assert all(decode_label(image) == labels[loaded.classes[target]] for image, target in loaded)
    assert {"Ann_Lee", "李明"} <= set(loaded.classes)


def test_webdataset_reads_shuffled_shards(run_export, monkeypatch):
    import webdataset

    assert webdataset_format._build_tar_header(b"", 0) == tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
    monkeypatch.setattr(webdataset_format, "MAX_SHARD_SAMPLES", 25)
    paths = sorted(map(str, run_export("webdataset").glob("train-*.tar")))
    loaded = list(webdataset.WebDataset(paths, shardshuffle=False).decode("pil").to_tuple("jpg", "cls", "json"))
    assert (len(paths), len(loaded)) == (3, TRAINING_COUNT)
    assert all(decode_label(image) == label and UNSAFE_NAMES[label] == row["name"] for image, label, row in loaded)
    assert len({label for _, label, _ in loaded[:12]}) > 4


def test_huggingface_export_loads_every_split(run_export, tmp_path):
    script = (
        "import json, sys\n"
        "from datasets import load_dataset\n"
        "for loaded in load_dataset(sys.argv[1]), load_dataset('imagefolder', data_dir=sys.argv[1]):\n"
        "    print(json.dumps({split: [(r['name'], r['label'], r['image'].getpixel((32, 32))[0]) for r in rows]"
        " for split, rows in loaded.items()}))"
    )
    offline = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    command = [sys.executable, "-c", script, run_export("huggingface")]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | offline, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    by_card, by_directory = map(json.loads, result.stdout.splitlines())
    assert {split: len(rows) for split, rows in by_card.items()} == {
        "train": TRAINING_COUNT,
        "test": HOLDOUT_COUNT,
        "unlabeled": 2,
    }
    assert all(
        UNSAFE_NAMES[label] == name and abs(red - get_label_color(label)) < 4 for name, label, red in by_card["train"]
    )
    assert (by_directory["train"], by_directory["test"]) == (by_card["train"], by_card["test"])


@pytest.mark.parametrize("format", FORMATS)
def test_croissant_validates_and_loads(run_export, format):
    import mlcroissant

    dataset = mlcroissant.Dataset(run_export(format) / "croissant.json")
    assert not dataset.metadata.issues.errors
    assert not dataset.metadata.issues.warnings
    records = list(dataset.records("samples"))
    assert Counter(row["samples/split"] for row in records) == {
        b"train": TRAINING_COUNT,
        b"holdout": HOLDOUT_COUNT,
        b"unlabeled": 2,
    }
    if format in ("folders", "huggingface"):
        image_files = {row["images/file"] for row in dataset.records("images")}
        assert image_files == {row["samples/file"] for row in records}


def test_recordio_round_trips_through_the_importer(run_export, project):
    directory = run_export("recordio")
    assert (directory / "property").read_text() == f"{len(UNSAFE_NAMES)},112,112"
    with recordio.RecordIOReader(directory / "train.rec") as reader:
        start, end = map(int, reader.read_record(0).labels)
        for label, key in enumerate(range(start, end)):
            assert [reader.read_label(image_key) for image_key in range(*map(int, reader.read_record(key).labels))] == [
                label
            ] * 6
    (directory / "export.json").unlink()  # so that it is read as any other RecordIO dataset
    projects.add_and_collect(project, directory)
    rows = http_server.list_tag_rows(project)
    assert len(rows) == TRAINING_COUNT
    for row in rows:
        pixels = images.decode_image(project.store.get(row.sha256)).pixels
        assert pixels.shape == (112, 112, 3)
        assert row.name.endswith(f"#{decode_label(pixels)}")


def test_recordio_export_has_same_pairs_in_bin_and_list(run_export):
    directory = run_export("recordio")
    jpegs, is_same = pickle.loads((directory / "holdout.bin").read_bytes())
    pairs = read_lfw_pairs(directory / "pairs.txt", directory / "holdout")
    sides = np.stack([pairs.first_indices, pairs.second_indices], axis=1)
    assert [pairs.photos[side].read_bytes() for side in sides.ravel()] == jpegs
    assert is_same == pairs.is_same.tolist() == ([True] * 4 + [False] * 4) * 10
    labels = np.array([decode_label(images.decode_image(jpeg).pixels) for jpeg in jpegs])
    assert (labels[::2] == labels[1::2]).tolist() == is_same
    assert len({frozenset(pair) for pair in sides.tolist() if pair[0] != pair[1]}) == len(is_same)


def test_webdataset_round_trips_with_its_credits(project, tmp_path):
    write_synthetic_dataset(project, "v1", generate_samples(["Ann Lee", "Bo Ng"], unlabeled_count=0))
    projects.add_and_collect(project, export_dataset(project, "v1", tmp_path / "out", "webdataset").directory)
    credits = Counter((row.name, row.author, row.license) for row in http_server.list_tag_rows(project))
    assert credits[("Ann Lee", "Pat Lens", "CC BY-SA 4.0")] == 3
    assert credits[("Bo Ng", None, None)] == 2


@pytest.mark.parametrize("format", FORMATS)
def test_export_keeps_unsafe_names_safe_and_distinct(run_export, format, tmp_path):
    directory = run_export(format)
    assert {path.name for path in tmp_path.iterdir()} == {"project", "out"}
    people = read_csv(directory / "people.csv")
    rows = read_csv(directory / "attribution.csv")
    assert [person["name"].removeprefix("'") for person in people] == UNSAFE_NAMES + HOLDOUT_NAMES
    assert len({person["folder"].casefold() for person in people}) == len({row["label"] for row in rows}) - 1 == 14
    assert len({row["file"].casefold() for row in rows}) == len({row["key"] for row in rows}) == len(rows)
    text = [value for row in people + rows for column, value in row.items() if column != "label"]
    assert not any(value.startswith(("=", "+", "-", "@")) for value in text)
    assert not any(component.upper() in ("CON", "..") for row in rows for component in row["file"].split("/"))


@pytest.mark.parametrize("format", FORMATS)
def test_export_keeps_attribution_and_omits_private_data(run_export, format):
    directory = run_export(format)
    rows = {row["key"]: row for row in read_csv(directory / "attribution.csv")}
    assert {name: rows["000003-0001"][name] for name in ("author", "license", "license_url", "url", "page")} == {
        "author": "Pat Lens",
        "license": "CC BY-SA 4.0",
        "license_url": "https://creativecommons.org/licenses/by-sa/4.0/",
        "url": "https://photos.example/Ann_Lee/0.jpg",
        "page": "https://photos.example/Ann_Lee",
    }
    copies = [row for row in rows.values() if row["mask"] == "synthetic"]
    assert len(copies) == 14
    assert all(rows[row["original"]]["photo_sha256"] == row["photo_sha256"] for row in copies)
    datasheet = (directory / "README.md").read_text("utf-8")
    assert "| Asian | 7 | 43 |" in datasheet
    assert "| cc-by-sa-4.0 | 56 | credit, share alike |" in datasheet
    assert "1 of 50 kept faces" in datasheet
    (directory / "README.md").unlink()
    assert not [
        word
        for word in (b"/home/someone", b"Asian", b'"weight"', b",doubtful", b"Exif")
        if word in read_all_bytes(directory)
    ]


@pytest.fixture
def weighted_samples(project):
    """Five people of the group A, two of B, and a held-out person of B."""
    samples = []
    for sample in generate_samples(list("ABCDEFG"), ["Held"], photo_count=5):
        group, weight = ("A", 0.7) if sample.label < 5 else ("B", 1.75)
        samples.append(replace(sample, group=group, weight=weight) if sample.name else sample)
    write_synthetic_dataset(project, "weighted", samples)
    return [sample for sample in samples if sample.subset != Subset.DOUBTFUL]


@pytest.mark.parametrize("format", FORMATS)
def test_export_levels_groups_by_repeating_faces(project, tmp_path, weighted_samples, format):
    directory = export_dataset(project, "weighted", tmp_path / "out", format, groups=True).directory
    rows = {row["key"]: row for row in read_csv(directory / "attribution.csv")}
    assert len({row["file"] for row in rows.values()}) == len(rows)
    training_rows = [row for row in rows.values() if row["split"] == "train"]
    assert Counter(row["group"] for row in training_rows if not row["original"]) == {"A": 20, "B": 20}
    assert {row["weight"] for row in training_rows} == {"1.0"}
    assert Counter(row["split"] for row in rows.values()) == {"train": len(training_rows), "holdout": 6, "unlabeled": 2}
    assert {row["photo_sha256"] for row in rows.values()} == {sample.photo for sample in weighted_samples}
    for row in rows.values():
        if row["original"]:
            assert (rows[row["original"]]["photo_sha256"], rows[row["original"]]["mask"]) == (
                row["photo_sha256"],
                "none",
            )
    if format == "recordio":
        with recordio.RecordIOReader(directory / "train.rec") as reader:
            assert reader.read_record(0).labels[0] == len(training_rows) + 1


def test_export_without_repeats_writes_each_sample_once_with_its_weight(project, tmp_path, weighted_samples):
    directory = export_dataset(project, "weighted", tmp_path / "out", groups=True, repeats=False).directory
    rows = read_csv(directory / "attribution.csv")
    assert len(rows) == len(weighted_samples)
    assert {row["weight"] for row in rows if row["split"] == "train"} == {"0.7", "1.75"}


def test_export_adds_groups_and_alignment_on_request(run_export):
    with tarfile.open(run_export("webdataset", groups=True, size=224) / "holdout-000000.tar") as shard:
        row = json.load(shard.extractfile("000012-0001.json"))
        assert Image.open(shard.extractfile("000012-0001.jpg")).size == (224, 224)
    assert (row["group"], row["weight"]) == ("Asian", 1)
    assert np.allclose(row["points"], ARCFACE.resize_to(224).template, atol=0.02)


@pytest.mark.parametrize("format", FORMATS)
def test_pseudonyms_hide_names_and_their_order(project, tmp_path, format):
    people = [f"Zebulon Quirk{letter}" for letter in "abcdefghijkl"]
    selfies = [
        replace(sample, author=f"Photo by {sample.name}.") if sample.label == 3 else sample
        for sample in generate_samples(people)
    ]
    write_synthetic_dataset(project, "v1", selfies)
    write_synthetic_dataset(project, "v2", generate_samples(people[:2]))
    first, second = (
        export_dataset(project, name, tmp_path / name, format, pseudonyms=True).directory for name in ("v1", "v2")
    )
    assert b"Pat Lens" in read_all_bytes(first)
    assert not [word for word in (b"ebulon", b"photos.example", b"0" * 44) if word in read_all_bytes(first)]
    names = [{row["name"] for row in read_csv(directory / "people.csv")} for directory in (first, second)]
    assert len(names[0]) == 12
    assert names[1] < names[0]
    if format == "folders":
        order = [decode_label(Image.open(first / row["file"])) for row in read_csv(first / "attribution.csv")][:-2]
        assert order != sorted(order)


def test_export_is_idempotent_and_rejects_used_directories(run_export, project):
    directory = run_export("folders", recipient="Lab")
    old_bytes = read_all_bytes(directory)
    run_export("folders")
    with pytest.raises(FacemillError, match="is not empty"):
        run_export("webdataset")
    with pytest.raises(FacemillError, match="project manages"):
        export_dataset(project, "v1", project.datasets_directory / "copy")
    assert read_all_bytes(directory) == old_bytes
    assert [(row.path, row.recipient, row.scratch) for row in list_export_rows(project)] == [
        (str(directory), "Lab", None)
    ]


def test_export_leaves_nothing_after_failure(run_export, project, tmp_path):
    shard = project.get_dataset_directory("v1") / "shard-00000.bin"
    shard.write_bytes(shard.read_bytes()[:-3000])
    with pytest.raises(FacemillError, match="damaged"):
        run_export("folders")
    assert [path.name for path in tmp_path.iterdir()] == ["project"]
    assert not list_export_rows(project)


def test_export_deletes_staging_directory_of_killed_export(run_export, project, tmp_path, facemill):
    script = (
        "import os, sys; from pathlib import Path; from curation.project import Project\n"
        "from curation.datasets.exports import datasheet, writer\n"
        "datasheet.format_datasheet = lambda *_: os.kill(os.getpid(), 9)\n"
        "writer.export_dataset(Project(Path(sys.argv[1])), 'v1', Path(sys.argv[2]))"
    )
    assert subprocess.run([sys.executable, "-c", script, project.root, tmp_path / "out"]).returncode == -signal.SIGKILL
    assert not (tmp_path / "out").exists()
    assert len(list(tmp_path.glob(".*"))) == 1
    assert "Left out: 11 samples" in facemill("-C", project.root, "export", "v1", tmp_path / "out").stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "project"]
    assert len(list_export_rows(project)) == 1
