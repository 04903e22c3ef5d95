"""Times the label check and duplicate search on 100,000 and 1,000,000 synthetic embeddings, twenty to a person."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from curation.duplicates.index import FaceIndex
from curation.enums import PhotoState, SourceRole
from curation.faces.embedding.embedders import normalize_vectors
from curation.matching.cohort_prior import load_cohort_prior
from curation.steps.load_samples import load_sample_embeddings
from curation.verdicts import face_selection, identity
from curation.verdicts.records import CandidateFace, FaceEmbeddings, TaggedPhoto, get_person_ids

FACES_PER_PERSON = 20
IMPOSTORS_PER_PERSON = 4
DUPLICATE_COUNT = 1000


def generate_embeddings(face_count):
    """Return (face_count, 128) unit vectors, and the set of (duplicate row, original row) pairs among them.

    Distances resemble dlib's: about 0.58 between people, 0.3 within a person, and 0.15 between duplicates.
    """
    rng = np.random.default_rng(0)
    axis_scales = (0.98 ** np.arange(128)).astype(np.float32)
    axis_scales /= np.linalg.norm(axis_scales)
    mean_vector = normalize_vectors(np.ones(128, np.float32))
    vectors = np.empty((face_count, 128), np.float32)
    for block in vectors.reshape(-1, 500, FACES_PER_PERSON, 128):
        identity_vectors = rng.standard_normal(block.shape, np.float32)
        identity_vectors[:, IMPOSTORS_PER_PERSON:] = identity_vectors[:, [IMPOSTORS_PER_PERSON]]
        block[:] = normalize_vectors(
            mean_vector + axis_scales * (0.39 * identity_vectors + 0.235 * rng.standard_normal(block.shape, np.float32))
        )
    # Half of the copies are under their original's name, and half under the next person's.
    duplicate_rows = (
        rng.choice(face_count // (2 * FACES_PER_PERSON), DUPLICATE_COUNT, replace=False) * 2 * FACES_PER_PERSON
    )
    original_rows = duplicate_rows + np.where(np.arange(DUPLICATE_COUNT) % 2, FACES_PER_PERSON - 1, FACES_PER_PERSON)
    vectors[duplicate_rows] = normalize_vectors(
        vectors[original_rows] + 0.15 * axis_scales * rng.standard_normal((DUPLICATE_COUNT, 128), np.float32)
    )
    return vectors, set(zip(duplicate_rows.tolist(), original_rows.tolist(), strict=True))


def measure_labeling(face_count):
    """Print the time, peak memory and accuracy for `face_count` faces, and return the wall time in seconds."""
    vectors, undetected_pairs = generate_embeddings(face_count)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    items = [
        TaggedPhoto(row + 1, row, row // FACES_PER_PERSON, SourceRole.WEB, [CandidateFace(row, False, True, 1, 1, row)])
        for row in range(face_count)
    ]
    embeddings = FaceEmbeddings(vectors, vectors[:0], load_cohort_prior("dlib"), load_sample_embeddings("dlib", "dlib"))
    face_selection.select_tagged_faces(items, embeddings)
    with tempfile.TemporaryDirectory() as temporary_directory:
        index = FaceIndex(Path(temporary_directory, "index"), 128)
        for pairs in index.update(np.arange(face_count), embeddings.get_vectors(items), get_person_ids(items), 0.27):
            undetected_pairs -= set(map(tuple, np.sort(pairs, axis=1).tolist()))
        index.save()
        del index
    identity.check_labels(items, embeddings, {})
    seconds = time.perf_counter() - start_time
    cpu_seconds = time.process_time() - start_cpu_time
    is_kept = np.array([item.state is PhotoState.KEPT for item in items]).reshape(-1, FACES_PER_PERSON)
    print(
        f"{face_count:>9,}: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB; "
        f"{is_kept[:, IMPOSTORS_PER_PERSON:].mean():.1%} of true faces and "
        f"{is_kept[:, :IMPOSTORS_PER_PERSON].mean():.2%} of strangers kept; "
        f"{1 - len(undetected_pairs) / DUPLICATE_COUNT:.1%} of planted copies proposed",
        flush=True,
    )
    return seconds


def main():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small_seconds, large_seconds = pool.map(measure_labeling, (100_000, 1_000_000))
    print(f"Ten times the faces take {large_seconds / small_seconds:.1f} times as long.")


if __name__ == "__main__":
    main()
