import numpy as np
import pytest

from curation.errors import FacemillError
from curation.faces.embedding.embedders import normalize_vectors
from trainer.evaluation import protocols, roc
from trainer.evaluation.protocols import all_pairs
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.templates import compute_pair_cosines


@pytest.mark.parametrize("seed", range(3))
def test_measure_all_pairs_in_blocks_equals_full_matrix(seed, monkeypatch):
    monkeypatch.setattr(all_pairs, "_BLOCK_PAIR_COUNT", 500)
    monkeypatch.setattr(all_pairs, "MAX_IMPOSTOR_SCORES", 400)
    rng = np.random.default_rng(seed)
    labels = rng.integers(20, size=90)
    vectors = normalize_vectors(rng.normal(size=(20, 16))[labels] + rng.normal(size=(2, 90, 16))).reshape(180, 16)
    vectors[3] = np.nan
    rows = np.arange(180).reshape(2, 90)
    result = all_pairs.measure_all_pairs(vectors, rows, labels, compute_pair_cosines, [1e-2, 1e-1])

    first, second = np.triu_indices(90, 1)
    scores = (vectors[:90] @ vectors[90:].T)[first, second]
    is_same = labels[first] == labels[second]
    expected = roc.RocCurve.from_scores(scores[is_same], scores[~is_same])
    assert [metric.value for metric in result.measures.values()] == [
        expected.compute_tar(far).value for far in (1e-2, 1e-1)
    ]
    assert result.outcomes.values.mean() == pytest.approx(result.headline[1].value)
    assert result.undetected == np.isnan(scores[is_same]).sum()


def test_read_all_pairs_rejects_people_with_one_photo_each(tmp_path):
    for person_index in range(12):
        (tmp_path / str(person_index)).mkdir()
        (tmp_path / str(person_index) / "1.jpg").touch()
    with pytest.raises(FacemillError, match="a person with 2 photos"):
        protocols.read_benchmark(BenchmarkConfig(protocol="all-pairs", images=tmp_path))
