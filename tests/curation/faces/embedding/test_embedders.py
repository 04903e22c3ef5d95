import numpy as np
from scipy.spatial.distance import pdist

from curation.faces import align, pipeline
from curation.faces.embedding import embedders
from curation.faces.embedding.runtimes import Runtime
from curation.files import hashing
from tests.support import onnx_models, requirements


def test_dlib_embedder_preserves_descriptors_and_distances(crops, expected_descriptors):
    actual = embedders.load_embedder("dlib")(crops)
    expected = embedders.normalize_vectors(expected_descriptors)
    assert np.linalg.norm(actual - expected, axis=1).max() < 0.04
    assert np.abs(pdist(actual) - pdist(expected)).max() < 0.015


def test_dlib_embedder_is_independent_of_batch(crops):
    embedder = embedders.load_embedder("dlib")
    assert np.allclose(embedder(np.concatenate([crops] * 7))[-1], embedder(crops[-1:])[0], atol=1e-6)


def test_fast_embedder_is_quantized_and_agrees_on_real_photos(sface_variant, yunet):
    paths = sorted(requirements.require_shared_path("faces", "rmfrd").glob("*.jpg"))[:6]
    paths += sorted(requirements.require_shared_path("faces", "lfw", "shallow").glob("*/*"))[:6]
    results = (pipeline.find_faces(path.read_bytes()) for path in paths)
    crops = np.stack([align.ARCFACE.crop_face(image.pixels, faces[0]) for image, faces in results if faces])
    embedder = embedders.load_fast_embedder(str(sface_variant))
    cosines = np.vecdot(embedder(crops), embedders.load_embedder(str(sface_variant))(crops))
    assert embedder.runtime is Runtime.QUANTIZED
    assert cosines.mean() > 0.985
    assert np.array_equal(embedder(crops[-1:]), embedder(crops)[-1:])


def test_get_model_name_changes_only_for_file_that_release_fed_wrong_range(sface_variant, tmp_path):
    path = tmp_path / "model.onnx"
    onnx_models.save_with_normalization(onnx_models.build_residual_network(), path, mean=127.5, std=127.5)
    assert embedders.get_model_name(str(path)) == "onnx-" + hashing.compute_file_sha256(path)[:16]
    released_name = "onnx-" + hashing.compute_file_sha256(sface_variant)[:16]
    assert embedders.get_model_name(str(sface_variant)) == released_name + "-rgb-0-1"
