from functools import partial

import numpy as np
import onnx
import pytest

from benchmarks import model_variants
from curation.errors import FacemillError
from curation.faces import align, onnx_sessions
from curation.faces.embedding import canonical_model, embedders, model_cache
from curation.faces.embedding.model_metadata import CANONICAL_NORMALIZATION
from curation.faces.embedding.sample_faces import render_sample_crops
from tests.support import onnx_models


def embed_sample_faces(model, size=112):
    crops = render_sample_crops(align.ARCFACE.resize_to(size))[2:5]
    outputs = onnx_sessions.create_runner(model.SerializeToString())(CANONICAL_NORMALIZATION.normalize_crops(crops))
    return embedders.normalize_vectors(outputs)


@pytest.fixture(scope="module")
def expected_embeddings():
    return embed_sample_faces(onnx.load(onnx_models.get_mobilefacenet_path()))


def test_convert_model_detects_byte_range_and_folds_sface_structure(sface_variant, expected_embeddings):
    profile = model_cache.load_profile(sface_variant)
    model = onnx.load(model_cache.ensure_canonical_file(sface_variant))
    assert profile.source_normalization.describe_range() == "RGB from 0 to 255"
    assert profile.self_test.auc > 0.99
    assert np.allclose(embed_sample_faces(model), expected_embeddings, atol=1e-5)
    assert {node.op_type for node in model.graph.node} == {"Conv", "PRelu", "Add", "Flatten", "Gemm", "Reshape"}


def test_convert_model_accepts_unit_range_float16_channels_last_and_fixed_batch(tmp_path, expected_embeddings):
    path = model_variants.write_variant(
        onnx_models.get_mobilefacenet_path(),
        tmp_path / "model.onnx",
        partial(model_variants.normalize_in_graph, mean=0.5, scale=2),
        model_variants.use_channels_last,
        model_variants.widen_output,
        partial(model_variants.fix_batch_size, batch_size=8),
        model_variants.convert_to_float16,
    )
    model = canonical_model.load_canonical_model(str(path))
    embeddings = embed_sample_faces(model.proto)
    assert model.source_normalization.describe_range() == "RGB from 0 to 1"
    assert embeddings.shape == (3, 512)
    assert np.allclose(embeddings @ embeddings.T, expected_embeddings @ expected_embeddings.T, atol=2e-3)


@pytest.mark.parametrize("opset_version", [9, 11, 18])
def test_convert_model_applies_declared_normalization(tmp_path, opset_version):
    model = onnx_models.build_residual_network(opset_version=opset_version)
    expected = embed_sample_faces(model, onnx_models.SMALL_INPUT_SIZE)
    mean = np.array([100, 110, 120])
    model_variants.use_bgr(model)
    model_variants.normalize_in_graph(model, (127.5 - mean.reshape(3, 1, 1)) / 2, 2 / 127.5)
    path = onnx_models.save_with_normalization(
        model, tmp_path / "model.onnx", mean=mean.tolist(), std=2, channels="BGR"
    )
    converted_model = canonical_model.convert_model(path).proto
    assert np.allclose(embed_sample_faces(converted_model, onnx_models.SMALL_INPUT_SIZE), expected, atol=1e-5)


@pytest.mark.usefixtures("sface_variant")
def test_onnx_embedder_pads_batch_that_cannot_be_made_dynamic(tmp_path):
    network = onnx_models.SmallNetwork()
    network.add_node("Add", network.add_node("Flatten", "images"), np.zeros((4, 1)))
    path = onnx_models.save_with_normalization(
        network.build_model(batch_size=4), tmp_path / "model.onnx", mean=127.5, std=127.5
    )
    embedder = embedders.OnnxEmbedder(path, thread_count=1, is_exact=False)
    crops = render_sample_crops(embedder.alignment)[:7]
    expected = embedders.normalize_vectors(CANONICAL_NORMALIZATION.normalize_crops(crops).reshape(7, -1))
    assert np.allclose(embedder(crops), expected, atol=1e-6)


@pytest.mark.parametrize("factor", [1.0, 0.0, np.nan], ids=["pixels", "constant", "not-finite"])
def test_load_canonical_model_refuses_model_without_face_features(tmp_path, factor):
    network = onnx_models.SmallNetwork()
    network.add_node("Mul", network.add_node("Flatten", "images"), factor)
    onnx.save(network.build_model(), tmp_path / "model.onnx")
    with pytest.raises(FacemillError, match="cannot tell people apart"):
        canonical_model.load_canonical_model(str(tmp_path / "model.onnx"))


@pytest.mark.parametrize("byte_count", [0, 1000])
def test_convert_model_explains_truncated_file(tmp_path, byte_count):
    (tmp_path / "model.onnx").write_bytes(onnx_models.build_residual_network().SerializeToString()[:byte_count])
    with pytest.raises(FacemillError, match="is not a usable ONNX model"):
        canonical_model.convert_model(tmp_path / "model.onnx")


def test_convert_model_explains_invalid_normalization(tmp_path):
    path = onnx_models.save_with_normalization(
        onnx_models.build_residual_network(), tmp_path / "model.onnx", mean=0, std=0
    )
    with pytest.raises(FacemillError, match="std > 0"):
        canonical_model.convert_model(path)
