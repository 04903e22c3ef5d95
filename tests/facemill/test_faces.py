import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import facemill
from tests.support import projects
from tests.support.embedders import parametrize_embedders, resolve_embedder
from trainer.evaluation.photo_embedding import PhotoInput, embed_photos

pytestmark = pytest.mark.usefixtures("yunet")


@pytest.fixture(scope="module")
def photo_path():
    return projects.get_lfw_photo_path("Alejandro_Toledo", 0)


@pytest.fixture
def image(photo_path):
    return facemill.read_image(photo_path)


@parametrize_embedders
def test_embed_faces_agrees_with_embed_command(embedder_name, photo_path, image):
    model = resolve_embedder(embedder_name)
    embedder = facemill.load_embedder(model)
    (expected,) = embed_photos(model, [PhotoInput(photo_path)])
    embeddings = embedder.embed_faces(image, facemill.detect_faces(image))
    assert embeddings[0] @ expected.embedding > 0.99
    fast_embedder = facemill.load_embedder(model, fast=True)
    assert fast_embedder.embed_faces(image, facemill.detect_faces(image))[0] @ embeddings[0] > 0.97
    assert embedder.embed_faces(image, []).shape == (0, embeddings.shape[1])
    assert pickle.loads(pickle.dumps(embedder)).crop_size == embedder.crop_size


def test_detect_faces_accepts_views_and_grayscale_and_sorts_by_prominence(image):
    (expected, *_) = facemill.detect_faces(image)
    for variant in (image[..., ::-1].copy()[..., ::-1], np.asfortranarray(image), image[..., 1], image[..., 1:2]):
        assert facemill.detect_faces(variant)[0].box == pytest.approx(expected.box, abs=8)
    group = np.hstack([image, image, image])
    assert facemill.detect_faces(group)[0].center[0] == pytest.approx(250 + expected.center[0], abs=8)


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 400))
def test_detect_faces_finds_nothing_in_tiny_blank_image(height, width):
    assert facemill.detect_faces(np.zeros((height, width), np.uint8)) == []


@pytest.mark.parametrize(
    ("value", "error_type", "message"),
    [
        ("photo.jpg", TypeError, "read_image"),
        (Image.new("RGB", (9, 9)), TypeError, "np.asarray"),
        (np.zeros((9, 9, 3), np.float32), TypeError, "uint8, got float32"),
        (np.zeros((3, 9, 9), np.uint8), ValueError, "transpose"),
        (np.zeros((9, 9, 4), np.uint8), ValueError, "alpha"),
        (np.zeros((2, 9, 9, 3), np.uint8), ValueError, "one image at a time"),
        (np.zeros(9, np.uint8), ValueError, r"got \(9,\)"),
        (np.zeros((0, 9, 3), np.uint8), ValueError, "got 9 x 0"),
        (np.zeros((1, 70_000), np.uint8), ValueError, "got 70000 x 1"),
    ],
)
def test_functions_reject_invalid_image(value, error_type, message):
    embedder = facemill.load_embedder("dlib")
    for function in (facemill.detect_faces, facemill.mask_faces, lambda image: embedder.embed_faces(image, [])):
        with pytest.raises(error_type, match=message):
            function(value)


def test_functions_reject_other_invalid_arguments(image, tmp_path):
    embedder = facemill.load_embedder("dlib")
    faces = facemill.detect_faces(image)
    cases = [
        (lambda: embedder.embed_faces(image, faces[0]), TypeError, "must be a list"),
        (lambda: embedder.embed_faces(image, [faces[0].box]), TypeError, "Face objects"),
        (lambda: embedder.embed_faces(image[:20, :20], faces[:1]), ValueError, "outside the image"),
        (lambda: embedder.embed_crops(image[None]), ValueError, r"\(n, 150, 150, 3\)"),
        (lambda: facemill.detect_faces(image, detector="mtcnn"), ValueError, "yunet, hog"),
        (lambda: facemill.mask_faces(image, seed=-1), ValueError, "seed"),
        (lambda: facemill.mask_faces(image, styles="gas"), facemill.FacemillError, "surgical"),
        (lambda: facemill.mask_faces(image, texture=tmp_path / "a.png"), facemill.FacemillError, "a.png"),
        (lambda: facemill.load_embedder(tmp_path / "a.onnx"), facemill.FacemillError, "a.onnx"),
        (lambda: facemill.read_image(tmp_path / "a.jpg"), facemill.FacemillError, "a.jpg"),
        (lambda: facemill.read_image(b"text"), facemill.FacemillError, "cannot be used"),
    ]
    for function, error_type, message in cases:
        with pytest.raises(error_type, match=message):
            function()


def test_mask_faces_is_seeded_and_leaves_its_input(image):
    original = image.copy()
    first, repeated, other = (facemill.mask_faces(image, seed=seed) for seed in (1, np.int64(1), 2))
    assert np.array_equal(image, original)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    with pytest.raises(facemill.MaskError, match="cannot be masked") as raised:
        facemill.mask_faces(np.zeros_like(image))
    assert pickle.loads(pickle.dumps(raised.value)).reason == "no_face"
