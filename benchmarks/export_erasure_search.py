"""How well erasure finds a person's face where no tag names them.

python -m benchmarks.export_erasure_search [--embedder MODEL]

Each person of lfw/test with four photos or more is erased in turn, with every second photo left untagged among all the
other faces. A match outside their own directory counts as false, although a few may show them. The thresholds were
chosen on lfw/deep.
"""

from collections import Counter

import numpy as np

from benchmarks import projects
from curation.erasure.face_similarity import find_similar_faces
from curation.verdicts.records import get_most_prominent


def measure_erasure_search(items, embeddings):
    rows = [
        (face.row, item.person_id, face is get_most_prominent(item.candidates), face.masked)
        for item in items.values()
        for face in (*item.candidates, *item.background_faces)
    ]
    embedding_rows, tagged_person_ids, is_main_face, is_masked = map(np.array, zip(*rows, strict=True))
    vectors = embeddings.full_face[embedding_rows]
    singleton_ids = -1 - np.arange(len(rows))
    counts = Counter()
    people = [person for person, photo_count in Counter(tagged_person_ids[is_main_face]).items() if photo_count >= 4]
    for person in people:
        person_rows = np.flatnonzero((tagged_person_ids == person) & is_main_face)
        owner_ids = np.where(is_main_face, tagged_person_ids, singleton_ids)
        untagged_rows = person_rows[1::2]
        owner_ids[person_rows[::2]] = 0
        owner_ids[untagged_rows] = singleton_ids[untagged_rows]
        counts["hidden"] += len(untagged_rows)
        for row, is_certain in find_similar_faces(vectors, owner_ids, is_masked, embeddings.cohort_prior):
            if row in person_rows:
                counts["erased" if is_certain else "listed"] += 1
            elif tagged_person_ids[row] != person:
                # A face that is kept under another name is only ever listed.
                counts["falsely erased" if is_certain and not is_main_face[row] else "falsely listed"] += 1
    print(f"{len(people)} erasures among {len(rows):,} faces, {(~is_main_face).sum():,} of them bystanders")
    for outcome in ("erased", "listed"):
        print(f"{outcome}: {counts[outcome] / counts['hidden']:.1%} of {counts['hidden']:,} untagged faces")
        print(f"falsely {outcome}: {counts[f'falsely {outcome}']:,} photos in all")


def main():
    faces_directory, settings = projects.parse_faces_and_embedder(__doc__)
    with projects.create_collected_project(faces_directory / "lfw/test") as project:
        measure_erasure_search(*projects.analyze_project(project, settings.curate))


if __name__ == "__main__":
    main()
