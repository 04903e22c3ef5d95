"""How well `curate` finds one person under several names, and training people in a test source, on lfw/test.

The thresholds were chosen on other people.
"""

from dataclasses import replace

import numpy as np

from benchmarks import projects
from curation.enums import PhotoState, SourceRole
from curation.verdicts.aliases import find_alias_candidates, group_alias_candidates
from curation.verdicts.holdout_leakage import remove_holdout_overlap
from curation.verdicts.records import get_most_prominent

ID_OFFSET = 100_000
"""Added to a person's id to make another name of theirs."""


def group_photos_by_person(items):
    """Return each person's photos as kept, with the most prominent face selected."""
    photos_by_person = {}
    for item in items.values():
        if item.candidates:
            photo = replace(item, face=get_most_prominent(item.candidates), state=PhotoState.KEPT)
            photos_by_person.setdefault(item.person_id, []).append(photo)
    return photos_by_person


def measure_merges(photos_by_person, embeddings):
    """Give each person with six photos or more three names, and look for them among all the others."""
    split_ids = {person_id for person_id, photos in photos_by_person.items() if len(photos) >= 6}
    photos = [
        replace(photo, person_id=person_id + ID_OFFSET * (index % 3) * (person_id in split_ids))
        for person_id, person_photos in photos_by_person.items()
        for index, photo in enumerate(person_photos)
    ]
    pairs = group_alias_candidates(find_alias_candidates(photos, embeddings), ())
    root_ids = {pair.person_id: pair.other_id for pair in pairs}
    joined_count = sum(
        len({root_ids.get(name_id, name_id) for name_id in range(person_id, 3 * ID_OFFSET, ID_OFFSET)}) == 1
        for person_id in split_ids
    )
    false_count = sum((pair.person_id - pair.other_id) % ID_OFFSET != 0 for pair in pairs)
    print(f"Three names: {joined_count} of {len(split_ids)} people get one question; {false_count} names are wrong")


def measure_overlap(photos_by_person, embeddings):
    """Move one photo of every second training person to a test source without names, which also has strangers."""
    training_ids = [person_id for person_id, photos in photos_by_person.items() if len(photos) >= 3]
    leaked_ids = set(training_ids[::2])
    photos = []
    for person_id, (first_photo, *other_photos) in photos_by_person.items():
        if person_id in leaked_ids or len(other_photos) < 2:
            photos.append(replace(first_photo, person_id=None, role=SourceRole.TEST))
        if len(other_photos) >= 2:
            photos += map(replace, other_photos)
    overlaps = remove_holdout_overlap(photos, embeddings, ())
    test_count = sum(photo.role is SourceRole.TEST for photo in photos)
    for title, person_ids in (("in the test", leaked_ids), ("not in it", set(training_ids) - leaked_ids)):
        is_certain = np.array([overlap.certain for overlap in overlaps if overlap.person_id in person_ids], bool)
        print(
            f"Overlap with {test_count} unnamed faces, of {len(person_ids)} people {title}: "
            f"{is_certain.sum()} dropped, {(~is_certain).sum()} queued"
        )


def main():
    faces_directory, settings = projects.parse_faces_and_embedder(__doc__)
    with projects.create_collected_project(faces_directory / "lfw/test") as project:
        items, embeddings = projects.analyze_project(project, settings.curate)
    photos_by_person = group_photos_by_person(items)
    measure_merges(photos_by_person, embeddings)
    measure_overlap(photos_by_person, embeddings)


if __name__ == "__main__":
    main()
