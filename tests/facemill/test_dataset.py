"""`Project` and `FaceDataset`."""

import json
import pickle
import shutil

import pyarrow.parquet as pq
import pytest
import torch

import facemill
from tests.support.released_api import invoke_cli


def test_read_verdicts_equals_list_json(example_directory):
    project = facemill.open_project(example_directory / "faces")
    expected = [json.loads(line) for line in invoke_cli("-C", project.root, "list", "--json").stdout.splitlines()]
    table = project.read_verdicts()
    assert table.to_pylist() == expected
    assert project.read_verdicts(person=expected[0]["name"]).num_rows == 3
    assert project.read_verdicts(reason="no_face").schema == table.schema
    assert project.load_embedder().model == "dlib"


def test_project_and_dataset_name_what_is_wrong(example_directory, tmp_path):
    project = facemill.open_project(example_directory / "faces")
    directory = project.get_dataset_directory("v1")
    cases = [
        (lambda: facemill.open_project(tmp_path), facemill.FacemillError, "not a Facemill project"),
        (lambda: project.read_verdicts(state="keep"), ValueError, "kept"),
        (lambda: project.read_verdicts(person="Nobody"), facemill.FacemillError, "Nobody"),
        (lambda: project.get_dataset_directory("v2"), facemill.FacemillError, "no dataset v2"),
        (lambda: facemill.FaceDataset(tmp_path), facemill.FacemillError, "not a frozen dataset"),
        (lambda: facemill.FaceDataset(directory, split="val"), ValueError, "train, holdout"),
        (lambda: facemill.FaceDataset(directory, subsets="all"), ValueError, "clean, web"),
        (lambda: facemill.FaceDataset(directory, size=0), ValueError, "size"),
    ]
    for function, error_type, message in cases:
        with pytest.raises(error_type, match=message):
            function()


def test_face_dataset_labels_and_weights_follow_manifest(example_directory):
    directory = example_directory / "faces/datasets/v1"
    manifest = pq.read_table(directory / "manifest.parquet").to_pylist()
    training_set = facemill.FaceDataset(directory)
    holdout_set = facemill.FaceDataset(directory, split="holdout", size=64, target_transform=float)
    assert not set(training_set.classes) & set(holdout_set.classes)
    for dataset, size in ((training_set, 112), (holdout_set, 64)):
        samples = list(dataset)
        assert [dataset.classes[int(label)] for _, label in samples] == [manifest[row]["name"] for row in dataset.rows]
        assert {label for _, label in samples} == set(range(len(dataset.classes)))
        assert {(image.shape, image.dtype) for image, _ in samples} == {((3, size, size), torch.uint8)}

    bare_set = facemill.FaceDataset(directory, synthetic_masks=False, size=None)
    assert 0 < len(bare_set) < len(training_set)
    assert bare_set.weights.sum() == pytest.approx(training_set.weights.sum())
    assert bare_set[-1][0].shape[1] > 112


def test_face_dataset_refuses_to_read_after_erasure(example_directory, tmp_path):
    root = shutil.copytree(example_directory / "faces", tmp_path / "faces")
    dataset = facemill.FaceDataset(root / "datasets/v1")
    pickled_dataset = pickle.dumps(dataset)
    assert torch.equal(pickle.loads(pickled_dataset)[0][0], dataset[0][0])
    assert invoke_cli("-C", root, "forget", dataset.classes[0], "--yes", "--no-by-face").exit_code == 0
    for stale_dataset in (dataset, pickle.loads(pickled_dataset)):
        with pytest.raises(facemill.FacemillError, match="has changed"):
            stale_dataset[0]
    assert facemill.FaceDataset(root / "datasets/v1").classes == dataset.classes[1:]
