import numpy as np

from curation.duplicates.index import FaceIndex
from curation.faces.embedding.embedders import normalize_vectors


def update_index(path, ids, vectors):
    index = FaceIndex(path, 32)
    pairs = {tuple(sorted(pair)) for batch in index.update(ids, vectors[ids], ids, 0.2) for pair in batch.tolist()}
    index.save()
    return pairs


def test_face_index_searches_only_new_faces_and_removes_old(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "index"
    vectors = normalize_vectors(rng.standard_normal((3000, 32)))
    for original, copy in ((1, 2), (3, 2500), (4, 2995), (5, 2996)):
        vectors[copy] = normalize_vectors(vectors[original] + 0.005 * rng.standard_normal(32))
    assert update_index(path, np.arange(100), vectors) == {(1, 2)}
    assert update_index(path, np.arange(2990), vectors) == {(3, 2500)}

    ids = np.delete(np.arange(3000), 5)
    assert update_index(path, ids, vectors) == {(4, 2995)}
    assert sorted(FaceIndex(path, 32).ids) == ids.tolist()
    assert vectors[5].astype(np.float16).tobytes() not in path.read_bytes()
    assert vectors[6].astype(np.float16).tobytes() in path.read_bytes()


def test_face_index_rebuilds_damaged_file(tmp_path):
    (tmp_path / "index").write_bytes(b"junk")
    assert update_index(tmp_path / "index", np.arange(2), np.ones((2, 32), np.float32)) == {(0, 1)}
