"""Sizes at which a table of all pairs, or of faces by people, would take many gigabytes."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from curation.duplicates.index import FaceIndex
from curation.enums import PhotoState
from curation.faces.embedding.embedders import normalize_vectors
from tests.support.synthetic_embeddings import LabelScenario, compute_state_fraction

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="peak memory is read from /proc")


def run_within_one_gigabyte(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result, status = pool.submit(function, *arguments).result(), pool.submit(Path("/proc/self/status").read_text)
        assert int(re.search(r"VmHWM:\s*(\d+) kB", status.result())[1]) < 1_000_000
    return result


def find_planted_duplicates(path):
    rng, ids = np.random.default_rng(0), np.arange(100_000)
    vectors = normalize_vectors(rng.standard_normal((len(ids), 128), np.float32))
    vectors[-100:] = normalize_vectors(vectors[:100] + 0.002 * rng.standard_normal((100, 128), np.float32))
    pair_batches = FaceIndex(path, 128).update(ids, vectors, ids, 0.2)
    return {tuple(sorted(pair)) for pairs in pair_batches for pair in pairs.tolist()}


def compute_retained_fraction():
    scenario = LabelScenario(person_count=20_000, photo_count=3)
    scenario.check_labels()
    return 1 - compute_state_fraction(scenario.items, PhotoState.DROPPED)


def test_face_index_finds_duplicates_among_100_000_faces(tmp_path):
    assert run_within_one_gigabyte(find_planted_duplicates, tmp_path / "index") == {(n, 99_900 + n) for n in range(100)}


def test_check_labels_handles_20_000_people():
    assert run_within_one_gigabyte(compute_retained_fraction) > 0.99
