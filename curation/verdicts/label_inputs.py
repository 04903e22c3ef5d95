"""Converts the verdict rules' records to the arrays that `curation.labels` takes."""

import numpy as np

from curation.arrays import RowView
from curation.labels.difficulty import compute_difficulties
from curation.labels.scoring import LabelCandidates, LabelCohorts, build_cohorts
from curation.verdicts.records import CandidateFace, FaceEmbeddings, TaggedPhoto, get_person_ids


def build_label_inputs(
    pairs: list[tuple[TaggedPhoto, CandidateFace]],
    embeddings: FaceEmbeddings,
    duplicate_group_ids: dict[int, int],
    identity_ids: dict[int, int],
) -> tuple[LabelCandidates, LabelCohorts]:
    """Return one candidate for each of `pairs`, and the cohorts that are sampled from them.

    `duplicate_group_ids` maps a photo id to its duplicate group, and `identity_ids` a person id to that of a possible
    alias. An id that is absent maps to itself.
    """
    if embeddings.samples is None:
        raise ValueError("The label checks require FaceEmbeddings.samples, which is None.")
    items = [item for item, _ in pairs]
    faces = [face for _, face in pairs]
    person_ids = get_person_ids(items)
    is_masked = np.array([face.masked for face in faces], np.bool_)
    candidates = LabelCandidates(
        person_ids=person_ids,
        identity_ids=np.array([identity_ids.get(person_id, person_id) for person_id in person_ids.tolist()], np.int64),
        duplicate_group_ids=np.array(
            [duplicate_group_ids.get(item.photo_id, item.photo_id) for item in items], np.int64
        ),
        vectors=RowView(embeddings.full_face, np.array([face.row for face in faces], np.int64)),
        masked=is_masked,
        difficulties=compute_difficulties(
            yaw=np.array([face.yaw for face in faces], np.float32),
            is_masked=is_masked,
            size=np.array([face.size for face in faces], np.float32),
            blur=np.array([face.blur for face in faces], np.float32),
            is_confident=np.array([face.is_confident for face in faces], np.bool_),
        ),
        trust=np.array([item.trust for item in items], np.int64),
        upper_row=np.array([face.upper_row for face in faces], np.int64),
        upper_vectors=embeddings.upper_face,
    )
    return candidates, build_cohorts(candidates, embeddings.samples, embeddings.upper_samples)
