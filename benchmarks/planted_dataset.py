"""Builds a dataset with train and test splits, and plants wrong labels, copies and leaks in it."""

import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.image_edits import EDITS, encode_jpeg

PHOTO_COUNT = 10_000
MIN_LABEL_SIZE = 5
"""Wrong labels are planted only under labels with this many photos, which five-fold cross-validation needs."""

_DEVELOPMENT_STRIDE = 8
"""One in this many LFW people is in the development set, and not in the reported one."""
_TEST_SHARE = 0.2
_WRONG_LABEL_SHARE = 0.05
_LEAKED_PERSON_SHARE = 0.04
_DEVELOPMENT_COPY_SHARE = 0.2
_LEAK_KINDS = ("label", "face", "face", "copy")
_COPY_KINDS = (*((name,) for name in EDITS), (), ("cropped", "resized"), ("mirrored", "recompressed"))


@dataclass
class PlantedPhoto:
    original: Path
    identity: str
    """The label of the person whom the photo shows."""
    label: str
    split: str
    is_wrong: bool = False
    edits: tuple[str, ...] | None = None
    """The edits that make it a copy of `original`, or None if it is the original."""


def plan_dataset(faces_directory, is_development):
    """Return the photos by their relative path, `SPLIT/LABEL/NUMBER.jpg`. The names reveal nothing."""
    rng = np.random.default_rng(1 if is_development else 0)
    lfw_people, other_people = _list_people(faces_directory, is_development)
    all_people = lfw_people + other_people
    people = []
    for index, (paths, number) in enumerate(zip(all_people, rng.permutation(len(all_people)), strict=True)):
        split = "test" if index < len(lfw_people) and rng.random() < _TEST_SHARE else "train"
        people.append([PlantedPhoto(path, f"person_{number}", f"person_{number}", split) for path in paths])
    photos = [photo for person in people for photo in person]
    leaked_copies = _plant_leaks(people[: len(lfw_people)], rng)
    leaked_identities = {photo.identity for photo in leaked_copies}
    leaked_identities |= {person[0].identity for person in people if len({photo.split for photo in person}) > 1}
    _plant_wrong_labels([person for person in people if person[0].identity not in leaked_identities], len(photos), rng)

    copy_count = round(_DEVELOPMENT_COPY_SHARE * len(photos)) if is_development else PHOTO_COUNT - len(photos)
    copied_paths = {photo.original for photo in leaked_copies}
    originals = [photo for photo in photos if not photo.is_wrong and photo.original not in copied_paths]
    copied_indices = rng.choice(len(originals), copy_count - len(leaked_copies), replace=False)
    copies = leaked_copies + [replace(originals[index]) for index in copied_indices]
    for index, copy in enumerate(copies):
        copy.edits = _COPY_KINDS[index % len(_COPY_KINDS)]
    photos += copies
    numbers = rng.permutation(len(photos))
    return {f"{photo.split}/{photo.label}/{number}.jpg": photo for photo, number in zip(photos, numbers, strict=True)}


def write_dataset(photos_by_path, directory):
    rng = np.random.default_rng(0)
    for relative_path, photo in photos_by_path.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if photo.edits:
            image = Image.open(photo.original).convert("RGB")
            for edit in photo.edits:
                image = EDITS[edit](image, rng)
            path.write_bytes(encode_jpeg(image))
        else:
            shutil.copyfile(photo.original, path)


def _list_people(faces_directory, is_development):
    """Return the paths of each person's photos: for the people of LFW, and for those of CFP and UTKFace."""
    lfw_directories = sorted(path for path in faces_directory.glob("lfw/*/*") if path.is_dir())
    lfw_people = [
        sorted(directory.iterdir())
        for index, directory in enumerate(lfw_directories)
        if (index % _DEVELOPMENT_STRIDE == 0) == is_development
    ]
    cfp_numbers = range(301, 316) if is_development else range(351, 401)
    other_people = [sorted(faces_directory.glob(f"cfp-labels/{number}/*/*")) for number in cfp_numbers]
    if not is_development:
        other_people += [[path] for path in sorted(faces_directory.glob("utkface/*/*"))]
    return lfw_people, other_people


def _plant_leaks(people, rng):
    """Leak training people into the test split, and return the copies that this needs.

    Half of a person's photos move under the same label or a new one; or a copy of one photo appears under a new label.
    """
    candidates = [person for person in people if len(person) > 1 and person[0].split == "train"]
    leak_count = round(_LEAKED_PERSON_SHARE * len(people))
    copies = []
    for leak_index, person_index in enumerate(rng.choice(len(candidates), leak_count, replace=False)):
        person = candidates[person_index]
        kind = _LEAK_KINDS[leak_index % len(_LEAK_KINDS)]
        label = person[0].label if kind == "label" else f"person_{100_000 + leak_index}"
        if kind == "copy":
            copies.append(replace(person[0], label=label, split="test"))
            continue
        for photo in person[: len(person) // 2]:
            photo.label = label
            photo.split = "test"
    return copies


def _plant_wrong_labels(people, photo_count, rng):
    """Relabel photos within their split. Half show a person with many photos, and half one who has no other."""
    hosts_by_split = defaultdict(list)
    for person in people:
        if len(person) >= MIN_LABEL_SIZE:
            hosts_by_split[person[0].split] += [person[0].label] * len(person)
    members = [person[index] for person in people for index in rng.permutation(len(person))[MIN_LABEL_SIZE:]]
    strangers = [person[0] for person in people if len(person) == 1 and "lfw" in person[0].original.parts]
    for pool in (members, strangers):
        for index in rng.choice(len(pool), round(_WRONG_LABEL_SHARE * photo_count / 2), replace=False):
            photo = pool[index]
            photo.label = str(rng.choice([label for label in hosts_by_split[photo.split] if label != photo.identity]))
            photo.is_wrong = True
