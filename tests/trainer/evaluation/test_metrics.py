import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from curation.errors import FacemillError
from curation.faces.embedding.embedders import normalize_vectors
from trainer.evaluation import accuracy, identification, roc
from trainer.evaluation.protocols.fewshot import score_predictions
from trainer.evaluation.resampling import Participants
from trainer.evaluation.result import Metric
from trainer.evaluation.roc import RocCurve
from trainer.evaluation.templates import compute_pair_cosines


def make_floats(*values):
    return np.array(values, np.float32)


def generate_scores(seed, digits=2):
    """Rounded, so that many scores tie."""
    rng = np.random.default_rng(seed)
    same = rng.random(6000) < 0.3
    return (rng.normal(size=6000) + 2 * same).round(digits).astype(np.float32), same


def generate_embeddings(rng, people, width=16, noise=0.8):
    return normalize_vectors(
        rng.normal(size=(people.max() + 1, width))[people] + noise * rng.normal(size=(len(people), width))
    )


@pytest.mark.parametrize("digits", [0, 1, 6])
def test_roc_curve_matches_scikit_learn(digits):
    scores, same = generate_scores(0, digits)
    far, tar, _ = reference.roc_curve(same, scores, drop_intermediate=False)
    roc = RocCurve.from_scores(scores[same], scores[~same])
    for rate, found in [
        *roc.compute_points(),
        *((rate, roc.compute_tar(rate).value) for rate in (1e-3, 0.0123, 0.5, 1)),
    ]:
        assert found == pytest.approx(tar[far <= rate + 1e-12].max())


def test_compute_tar_matches_manual_calculation():
    roc = RocCurve.from_scores(make_floats(0.95, 0.75, 0.7, 0.2, np.nan), make_floats(np.nan, *np.arange(1, 11) / 10))
    assert roc.impostor_count == 10
    assert roc.compute_tar(0.3).value == 2 / 5  # 1, 0.9 and 0.8 may pass, and 0.7 may not
    assert roc.compute_tar(0.39).value == 2 / 5  # not the nearest point, which is over the rate
    assert roc.compute_tar(1).value == 4 / 5


def test_validate_fars_rejects_unsupported_rate():
    assert roc.get_supported_fars(3000) == [1e-3, 1e-2, 1e-1]
    with pytest.raises(FacemillError, match="takes at least 30,000 different-person pairs, and this test has 3,000"):
        roc.validate_fars([1e-3, 1e-4], 3000)


def test_compute_tar_interval_covers_true_rate():
    rng, truth = np.random.default_rng(0), stats.norm.sf(stats.norm.isf(0.01) - 3)
    found = [
        RocCurve.from_scores(rng.normal(3, 1, 500), rng.normal(0, 1, 500)).compute_tar(0.01).interval
        for _ in range(200)
    ]
    assert np.mean([low <= truth <= high for low, high in found]) >= 0.95
    assert np.median([high - low for low, high in found]) < 0.35


def test_accuracy_and_precision_match_scikit_learn():
    scores, same = generate_scores(1, 1)
    folds, said = accuracy.assign_stratified_folds(same), np.zeros_like(same)
    for fold in range(10):
        others = folds != fold
        far, tar, cuts = reference.roc_curve(same[others], scores[others], drop_intermediate=False)
        said[~others] = scores[~others] >= cuts[np.argmax(tar * same[others].sum() - far * (~same[others]).sum())]
    right = accuracy.compute_correctness(scores, same, folds)
    assert right.mean() == pytest.approx(reference.accuracy_score(same, said))
    found = roc.compute_precision_recall(right, same, Participants.from_people(np.arange(len(same)) // 60)).values()
    expected = reference.precision_recall_fscore_support(same, said, average="binary")[:3]
    assert [measure.value for measure in found] == pytest.approx(expected)
    assert all(measure.interval[0] < measure.value < measure.interval[1] for measure in found)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=30))
def test_score_predictions_matches_scikit_learn(samples):
    named, answers = np.array([*samples, (0, 0), (0, 1), (4, 2), (3, 3)]).T
    expected = reference.precision_recall_fscore_support(
        answers, named, labels=range(4), average="macro", zero_division=0
    )
    means = [values.mean() for values in score_predictions(named, answers).values()]
    assert means == pytest.approx([(named == answers).mean(), *expected[:3]])


def test_metric_from_samples_uses_student_interval():
    values = [0.81, 0.84, 0.83]
    assert Metric.from_samples(values).interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert Metric.from_samples([0.8]) == Metric(0.8, None)


def test_group_error_rates_match_manual_calculation():
    scores, same = make_floats(0.9, 0.4, np.nan, 0.6, np.nan, 0.1, 0.9), np.array([1, 1, 1, 0, 0, 0, 0], bool)
    participants = Participants.from_people(np.arange(len(scores)))
    found = roc.compute_group_error_rates(scores, same, np.array(["a", "a", "a", "a", "a", "b", ""]), 0.5, participants)
    assert [(row["group"], row["error"], row["rate"], row["pairs"]) for row in found] == [
        ("a", "False matches", 1, 1),
        ("a", "False rejections", 2 / 3, 3),
        ("b", "False matches", 0, 1),
    ]


def test_compute_cmc_matches_scikit_learn_top_k():
    people = np.arange(330) % 30
    gallery, probes = np.split(generate_embeddings(np.random.default_rng(0), people), [30])
    ranks = identification.search_gallery(probes, people[30:], gallery, people[:30]).ranks
    assert 0.3 < (ranks == 1).mean() < 0.9
    for rank, share in identification.compute_cmc(ranks, 29):
        assert share == pytest.approx(reference.top_k_accuracy_score(people[30:], probes @ gallery.T, k=rank))


def test_search_gallery_matches_manual_calculation():
    known = [[0.9, 0.1], [0.35, 0.1], [0.8, 0.9], [0.5, 0.5], [np.nan, np.nan]]
    probes = make_floats(*known, *([0, top / 10] for top in range(1, 7)))
    found = identification.search_gallery(
        probes, np.array([0] * 5 + [9] * 6), np.eye(2, dtype=np.float32), np.arange(2)
    )
    assert found.ranks.tolist() == [1, 1, 2, 2, identification.MISSED_RANK]
    assert found.open_set_roc.compute_tar(0.5).value == 2 / 5
    assert found.open_set_roc.count_true_accepts(2) == 1


def test_rank_against_distractors_matches_full_matrix(monkeypatch):
    monkeypatch.setattr(identification, "_BLOCK_SCORE_COUNT", 5000)
    rng, people = np.random.default_rng(0), np.arange(24) // 4
    probes, crowd = generate_embeddings(rng, people), normalize_vectors(rng.normal(size=(3000, 16)))
    blocks = [*np.array_split(crowd, 7), np.full((2, 16), np.nan, np.float32)]
    ranks, roc = identification.rank_against_distractors(probes, probes, people, blocks, max_scores=1000)
    pairs = [(i, j) for i in range(24) for j in range(24) if i != j and people[i] == people[j]]
    genuine, table = make_floats(*(probes[i] @ probes[j] for i, j in pairs)), probes @ crowd.T
    expected = [1 + (table[i] >= score).sum() for (i, _), score in zip(pairs, genuine, strict=True)]
    assert ranks.tolist() == np.minimum(expected, 101).tolist()
    participants = Participants.from_people(people[[first for first, _ in pairs]])
    assert (roc.impostor_count, roc.compute_tar(1e-3), roc.compute_tar(1e-2)) == (
        72_000,
        *map(RocCurve.from_scores(genuine, table.ravel(), genuine_participants=participants).compute_tar, (1e-3, 1e-2)),
    )
    assert list(roc.compute_tars([1e-2, 0.5])) == ["TAR at FAR 1e-2"]


def test_identification_scores_zero_for_constant_embeddings():
    same = np.ones((4, 1), np.float32)
    ranks, roc = identification.rank_against_distractors(
        same, same, np.array([0, 0, 1, 1]), [np.ones((50, 1), np.float32)]
    )
    assert (ranks.min(), roc.compute_tar(0.1).value) == (51, 0)


@pytest.mark.parametrize("count", [50, 20_000])
def test_compute_pair_cosines_handles_sparse_and_dense_lists(count):
    rng = np.random.default_rng(0)
    vectors, (first, second) = normalize_vectors(rng.normal(size=(300, 8))), rng.integers(5, 290, (2, count))
    assert compute_pair_cosines(vectors, first, second) == pytest.approx(
        (vectors[first] * vectors[second]).sum(1), abs=1e-6
    )
