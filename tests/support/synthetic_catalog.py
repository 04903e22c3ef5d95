"""A synthetic catalog of any size with entries in every review queue, for tests and the dashboard's benchmark.

Every photo is a sample face with its id appended, so its SHA-256 is unique and real. Run as a module, this serves
the dashboard from a store that generates those bytes on request, which avoids writing a million files.
"""

import hashlib
import io
import sys
from functools import cache
from itertools import batched
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image
from sqlalchemy import insert, select

from app import settings
from app.demo.orl_faces import list_orl_faces
from curation.catalog.tables.collection import Person, Photo, Source
from curation.datasets import preview
from curation.maintenance import project_transfer
from curation.project import Project
from curation.reports import statistics
from curation.store.local import LocalStore

FACES_PER_PERSON = 20
SOURCE_COUNT = 4
GROUPS = ("Caucasian", "Caucasian", "Asian", "Indian", "African", None)
VERDICT_WEIGHTS = {
    ("kept", None): 74,
    ("review", "doubtful"): 5,
    ("review", "too_few_to_judge"): 1,
    ("review", "two_people"): 3,
    ("dropped", "duplicate"): 8,
    ("dropped", "wrong_person"): 9,
}
BOX = np.array([12, 25, 80, 108], "<f4").tobytes()
POINTS = np.array([30, 52, 62, 52, 46, 72, 33, 88, 59, 88], "<f4").tobytes()
CORNERS = np.array([70, 52, 55, 52, 22, 52, 37, 52, 46, 77], "<f4").tobytes()


@cache
def load_sample_jpegs():
    """Return a list of JPEGs for each ORL person."""

    def encode_jpeg(path):
        buffer = io.BytesIO()
        Image.open(path).save(buffer, "JPEG", quality=90)
        return buffer.getvalue()

    return [[encode_jpeg(path) for path in paths] for paths in list_orl_faces().values()]


def make_photo_bytes(photo_id):
    person_jpegs = load_sample_jpegs()[(photo_id - 1) // FACES_PER_PERSON % len(load_sample_jpegs())]
    return person_jpegs[photo_id % len(person_jpegs)] + str(photo_id).encode()


def build_synthetic_project(root, face_count):
    """Return the project in `root`, with its catalog filled unless it has rows already. The store stays empty."""
    settings.create_settings_file(root)
    project = Project(root)
    with project.catalog.write() as connection:
        if connection.scalar(select(Person.id).limit(1)):
            return project
        connection.exec_driver_sql("PRAGMA cache_size=-400000")
        locations = [f"/lists/{index}.csv" for index in range(SOURCE_COUNT)]
        connection.execute(insert(Source), [{"kind": "urls", "location": path, "role": "web"} for path in locations])
        for table, rows in generate_table_rows(face_count).items():
            for batch in batched(rows, 20_000, strict=False):
                placeholders = ", ".join("?" * len(batch[0]))
                connection.exec_driver_sql(f"INSERT INTO {table} VALUES ({placeholders})", list(batch))
    statistics.refresh_statistics(project)
    with project.catalog.write() as connection:
        statistics.save_cached_result(connection, preview.PREVIEW_CACHE_KEY, make_preview(face_count))
    return project


def build_project_with_photos(root, face_count):
    """Return a synthetic project whose photos are in its store."""
    project = build_synthetic_project(root, face_count)
    for photo_id in range(1, face_count + 1):
        project.store.put(make_photo_bytes(photo_id))
    return project


def copy_project(source, target):
    """Copy the catalog of `source` into the empty one of `target`, on any database, and share its store."""
    project_transfer.copy_catalog(source, target)
    target.store = source.store


def generate_table_rows(face_count):
    """Return an iterable of rows for each `table (columns)`. A photo and its sighting, tag and face share one id."""
    rng = Random(0)
    person_ids = range(1, face_count // FACES_PER_PERSON + 1)
    row_ids = range(1, face_count + 1)
    verdicts = [None, *rng.choices(list(VERDICT_WEIGHTS), list(VERDICT_WEIGHTS.values()), k=face_count)]
    duplicate_ids = {row_id for row_id in row_ids if verdicts[row_id][1] == "duplicate" and row_id > 1}

    def get_person_id(row_id):
        return (row_id - 1) // FACES_PER_PERSON + 1

    def make_person_row(person_id):
        return person_id, f"Person {person_id}", f"person {person_id}", "[]", GROUPS[person_id % len(GROUPS)]

    def make_photo_row(row_id):
        return row_id, hashlib.sha256(make_photo_bytes(row_id)).hexdigest(), 3000

    def make_sighting_row(row_id):
        source_id = (row_id - 1) * SOURCE_COUNT // face_count + 1
        return row_id, source_id, f"https://example.org/{row_id}.jpg", "stored", row_id, "CC-BY-4.0"

    def make_tag_row(row_id):
        return row_id, row_id, get_person_id(row_id), f"Person {get_person_id(row_id)}"

    def make_face_row(row_id):
        is_masked = rng.random() < 0.1
        sharpness = rng.random()
        return row_id, row_id, BOX, POINTS, CORNERS, 0.9, is_masked, 68, 0, sharpness, 0.5, 0, 0, 0, 1 - sharpness / 2

    def make_verdict_row(row_id):
        state, reason = verdicts[row_id]
        score = rng.uniform(0.9, 1) if state == "kept" else rng.uniform(0, 0.9)
        other_tag_id = row_id - 1 if row_id in duplicate_ids else None
        ids = (row_id, row_id, get_person_id(row_id), row_id)
        return *ids, state, reason, state, reason, score, "dlib", other_tag_id, True

    face_columns = "id, photo_id, box, points, corners, score, masked, size, colour, sharpness, exposure"
    verdict_columns = "tag_id, photo_id, person_id, face_id, state, reason, auto_state, auto_reason, score, model"
    candidates_json = '{"Q1": "a singer", "Q2": "a footballer"}'
    return {
        "person (id, name, key, aliases, declared_group)": map(make_person_row, person_ids),
        "photo (id, sha256, bytes)": map(make_photo_row, row_ids),
        "sighting (id, source_id, origin, status, photo_id, license)": map(make_sighting_row, row_ids),
        "tag (id, sighting_id, person_id, text)": map(make_tag_row, row_ids),
        "analysis (photo_id, detector, width, height)": ((row_id, "yunet", 92, 112) for row_id in row_ids),
        f"face ({face_columns}, yaw, pitch, roll, blur)": map(make_face_row, row_ids),
        f"verdict ({verdict_columns}, other_tag_id, settled)": map(make_verdict_row, row_ids),
        "resemblance (face_id, other_id, likeness)": (
            (row_id, row_id - 1, rng.uniform(0.96, 1)) for row_id in sorted(duplicate_ids)
        ),
        "lookalike (person_id, kind, other_id, score, certain, model)": (
            (person_id, "merge", person_id - 1, rng.uniform(3, 9), False, "dlib") for person_id in person_ids[1::25]
        ),
        'group_estimate (person_id, "group", confidence, photos, accepted, model)': (
            (person_id, "Asian", rng.uniform(0.3, 0.6), 5, False, "siglip") for person_id in person_ids[4::18]
        ),
        "namesakes (person_id, candidates)": ((person_id, candidates_json) for person_id in person_ids[::25]),
    }


def make_preview(face_count):
    """Return a preview with the structure and size of one that the `preview` task caches."""
    counts = dict.fromkeys(("people_before", "people", "people_short"), face_count // FACES_PER_PERSON // 6)
    counts |= dict.fromkeys(("photos_before", "photos", "photos_short"), face_count // 6)
    return {
        "groups": {group: counts | {"weight": 1} for group in GROUPS if group},
        "unknown_group": face_count // FACES_PER_PERSON // 6,
        "removed": {group: {"found": face_count // 6, "kept": face_count // 8} for group in GROUPS if group},
        "stamp": "",
        "seconds": 1000,  # So slow that no page refreshes it automatically.
        "free": [face_count // 10] * 4,
        "pinned": [0] * 4,
        "samples": [Random(stage).sample(range(1, face_count + 1), 60) for stage in range(4)],
    }


class SyntheticStore(LocalStore):
    """Generates each photo from its id instead of reading a file."""

    def __init__(self, project):
        super().__init__(project.store.root)
        self._catalog = project.catalog

    def get(self, digest):
        with self._catalog.read() as connection:
            return make_photo_bytes(connection.scalar(select(Photo.id).where(Photo.sha256 == digest)))


if __name__ == "__main__":
    from app.dashboard.server import serve_dashboard

    synthetic_project = build_synthetic_project(Path(sys.argv[1]), int(sys.argv[2]))
    synthetic_project.store = SyntheticStore(synthetic_project)
    serve_dashboard(synthetic_project, port=0)
