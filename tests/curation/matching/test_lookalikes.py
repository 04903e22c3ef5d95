"""Merges, test overlap, the holdout's look-alikes and erasure's search, on real embeddings of each embedder."""

from functools import cache

import numpy as np
import pytest

from curation.datasets.candidates import ENTRY_DTYPE
from curation.datasets.format import Subset
from curation.datasets.holdout import find_holdout_lookalikes
from curation.enums import SourceRole
from curation.erasure.face_similarity import SUBJECT_ID, find_similar_faces
from curation.faces.embedding import embedders
from curation.matching.cohort_prior import load_cohort_prior
from curation.verdicts.aliases import AliasCandidate, find_alias_candidates, group_alias_candidates
from curation.verdicts.holdout_leakage import find_cross_set_matches
from curation.verdicts.records import CandidateFace, FaceEmbeddings, TaggedPhoto
from tests.support import requirements
from tests.support.embedders import parametrize_embedders, resolve_embedder
from tests.support.face_photos import analyze_photo

SUBJECT_ROWS = np.arange(18)
STRANGER_ROWS = np.arange(18, 54)
STRANGER_IDS = np.repeat(np.arange(10, 22), 3)


@cache
def load_faces():
    """Return 18 photos of one person, and then 3 of each of 12 others."""
    directories = sorted(requirements.require_shared_path("faces/lfw/deep").iterdir())
    subject_directory = next(path for path in directories if len(list(path.iterdir())) >= 18)
    paths = sorted(subject_directory.iterdir())[:18]
    paths += [path for directory in directories[-12:] for path in sorted(directory.iterdir())[:3]]
    return [analyze_photo(path)[:2] for path in paths]


@pytest.fixture(scope="module")
def embeddings(yunet, embedder_name):
    embedder = resolve_embedder(embedder_name)
    network = embedders.load_embedder(embedder)
    vectors = network(np.stack([network.alignment.crop_face(*face) for face in load_faces()]))
    return FaceEmbeddings(vectors, vectors[:0], load_cohort_prior(embedder))


def find_alias_pairs(embeddings, rows, person_ids, role=SourceRole.WEB):
    """Items of equal `rows` are one photo."""
    items = [
        TaggedPhoto(tag_id, int(row), int(person_id), role, face=CandidateFace(row, False, True, 1, 1, row=row))
        for tag_id, (row, person_id) in enumerate(zip(rows, person_ids, strict=True), 1)
    ]
    candidates = group_alias_candidates(find_alias_candidates(items, embeddings), ())
    return {(candidate.person_id, candidate.other_id) for candidate in candidates}


@parametrize_embedders
@pytest.mark.parametrize("stranger_count", [0, 3, 12])
@pytest.mark.parametrize("name_count", [1, 2, 3, 6])
def test_find_alias_candidates_joins_all_names_of_one_person(embeddings, name_count, stranger_count):
    rows = [*SUBJECT_ROWS, *STRANGER_ROWS[: 3 * stranger_count]]
    person_ids = [*(1 + SUBJECT_ROWS % name_count), *STRANGER_IDS[: 3 * stranger_count]]
    assert find_alias_pairs(embeddings, rows, person_ids) == {(person_id, 1) for person_id in range(2, name_count + 1)}


@parametrize_embedders
def test_find_alias_candidates_ignores_placeholder(embeddings):
    person_ids = [*STRANGER_IDS, *np.repeat(np.arange(10, 310), 2)]
    assert not find_alias_pairs(embeddings, [*STRANGER_ROWS, *[0] * 600], person_ids)


@parametrize_embedders
@pytest.mark.parametrize(("role", "expected"), [(SourceRole.WEB, set()), (SourceRole.CLEAN, {(2, 1)})])
def test_find_alias_candidates_uses_single_photo_only_if_trusted(embeddings, role, expected):
    rows = [*SUBJECT_ROWS[:7], *STRANGER_ROWS]
    assert find_alias_pairs(embeddings, rows, [*[1] * 6, 2, *STRANGER_IDS], role) == expected


def test_group_alias_candidates_never_joins_distinct_pair():
    pairs = [AliasCandidate(3, 1, 9, True), AliasCandidate(3, 2, 8, True), AliasCandidate(5, 4, 7, False)]
    expected = {AliasCandidate(3, 1, 9, True), pairs[2]}
    assert set(group_alias_candidates(pairs, {frozenset((1, 2))})) == expected
    assert set(group_alias_candidates(pairs, ())) == {*expected, AliasCandidate(2, 1, 8, False)}


@parametrize_embedders
def test_find_cross_set_matches_finds_test_person_under_every_training_name(embeddings):
    rows = np.array([*SUBJECT_ROWS[:15], *STRANGER_ROWS, *SUBJECT_ROWS[15:]])
    person_ids = np.array([*(1 + SUBJECT_ROWS[:15] % 3), *STRANGER_IDS, 99, 99, 99])
    matches = find_cross_set_matches(
        embeddings.full_face[rows], person_ids, np.zeros(54, bool), range(42), range(42, 54), embeddings.cohort_prior
    )
    assert {(person_ids[match.row], person_ids[match.other_row]) for match in matches} == {(1, 99), (2, 99), (3, 99)}


@parametrize_embedders
def test_find_holdout_lookalikes_finds_many_unlabeled_photos_of_one_person(embeddings):
    entries = np.zeros(54, ENTRY_DTYPE).view(np.recarray)
    entries.person = [*[1] * 4, *[0] * 14, *STRANGER_IDS[:-3], 0, 0, 0]
    entries.subset[:] = [Subset.WEB if person_id else Subset.UNLABELED for person_id in entries.person]
    entries.is_holdout = np.isin(entries.person, [1, 10, 11])
    is_lookalike = find_holdout_lookalikes(entries, embeddings.full_face.__getitem__)
    assert is_lookalike[4:18].sum() >= 13
    assert not is_lookalike[18:].any()


@parametrize_embedders
def test_find_similar_faces_finds_subject_who_has_other_names(embeddings):
    owner_ids = np.array([*[SUBJECT_ID] * 4, *[1] * 4, *[2] * 4, *range(-6, 0), *STRANGER_IDS])
    prior = embeddings.cohort_prior
    matches = dict(find_similar_faces(embeddings.full_face, owner_ids, np.zeros(54, bool), prior))
    assert len(matches.keys() & range(4, 18)) >= 13
    assert sum(matches.get(row, False) for row in range(12, 18)) >= 4
    assert not any(matches.get(row) for row in STRANGER_ROWS)
    assert not any(dict(find_similar_faces(embeddings.full_face, owner_ids, np.ones(54, bool), prior)).values())


@parametrize_embedders
def test_find_similar_faces_only_lists_face_far_below_the_subjects_own_scores(embeddings):
    """The face is a stranger's, moved toward the subject until it is half as similar as the subject's own photos."""
    vectors = embeddings.full_face.copy()
    centroid = vectors[:6].mean(axis=0)
    blends = embedders.normalize_vectors(np.linspace(vectors[-1], centroid, 200))
    distances = np.linalg.norm(blends[:, None] - vectors[:6], axis=2).mean(axis=1)
    vectors[6:18] = 0
    vectors[-1] = blends[np.abs(distances - embeddings.cohort_prior.interpolate_distance(0.45)).argmin()]
    owner_ids = np.array([*[SUBJECT_ID] * 18, *STRANGER_IDS[:-1], -1])
    assert dict(find_similar_faces(vectors, owner_ids, np.zeros(54, bool), embeddings.cohort_prior))[53] is False
