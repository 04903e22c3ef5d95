"""Tagged photos with synthetic embeddings, distributed like dlib's: two people 0.58 apart, one person's photos 0.28."""

import numpy as np

from curation.enums import SourceRole
from curation.faces.embedding.embedders import normalize_vectors
from curation.labels.cohort import SampleEmbeddings
from curation.matching.cohort_prior import load_cohort_prior
from curation.verdicts import face_selection, identity
from curation.verdicts.records import CandidateFace, FaceEmbeddings, TaggedPhoto

AXIS_SCALES = normalize_vectors(0.96 ** np.arange(128))


class LabelScenario:
    """Starts with `photo_count` correctly tagged photos of each of `person_count` people."""

    def __init__(self, person_count=30, photo_count=6):
        self.rng = np.random.default_rng(1)
        self.vectors = []
        for center in [self.sample_center() for _ in range(16)]:
            for _ in range(3):
                self.create_face(center)
        self.samples = SampleEmbeddings(normalize_vectors(np.array(self.vectors)), np.repeat(np.arange(16), 3))
        self.rng = np.random.default_rng(0)
        self.items = []
        self.vectors = []
        self.centers = [self.sample_center() for _ in range(person_count)]
        for person_id, center in enumerate(self.centers):
            self.add_photos(person_id, center, photo_count)

    def sample_center(self):
        return normalize_vectors(np.ones(128)) + 0.39 * AXIS_SCALES * self.rng.standard_normal(128)

    def create_face(self, center, prominence=1, std=0.21):
        self.vectors.append(center + std * AXIS_SCALES * self.rng.standard_normal(128))
        return CandidateFace(len(self.vectors), False, True, prominence, 1, len(self.vectors) - 1)

    def add_photos(self, person_id, center, photo_count=1, role=SourceRole.WEB, std=0.21):
        """With a `center` of None, each photo shows a different stranger."""
        start = len(self.items)
        for tag_id in range(start + 1, start + 1 + photo_count):
            face = self.create_face(self.sample_center() if center is None else center, std=std)
            self.items.append(TaggedPhoto(tag_id, tag_id, person_id, role, [face]))
        return self.items[start:]

    def build_embeddings(self):
        vectors = normalize_vectors(np.array(self.vectors))
        return FaceEmbeddings(vectors, vectors[:0], load_cohort_prior("dlib"), self.samples)

    def check_labels(self, duplicate_group_ids=None, **options):
        embeddings = self.build_embeddings()
        face_selection.select_candidate_faces(self.items, lambda: embeddings)
        face_selection.select_tagged_faces(self.items, embeddings)
        return identity.check_labels(self.items, embeddings, duplicate_group_ids or {}, **options)


def compute_state_fraction(items, state):
    return np.mean([item.verdict[0] is state for item in items])
