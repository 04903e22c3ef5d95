"""Writes the sample faces as ordinary input files, with injected defects for curation to find."""

import io
from itertools import combinations, cycle
from pathlib import Path
from random import Random

from PIL import Image, ImageEnhance, ImageOps

from app.demo.orl_faces import list_orl_faces
from curation.errors import FacemillError
from curation.files import atomic

_WRONG_TAG_COUNT = 8
_EXACT_COPY_COUNT = 3
_EDITED_COPY_COUNT = 3
_SECOND_PERSON_PHOTO_COUNT = 4
_TEST_PERSON_COUNT = 6
_TEST_PHOTO_COUNT = 5

DEFECTS_DESCRIPTION = (
    f"{_WRONG_TAG_COUNT} wrong tags, {_EXACT_COPY_COUNT} exact and {_EDITED_COPY_COUNT} edited copies, "
    f"and {_SECOND_PERSON_PHOTO_COUNT} photos of a second person under one name"
)


def write_sample_files(output_directory: Path) -> None:
    """Write the tutorial's files: `people.csv` and `photos/`, and other people in `test/` with their `pairs.txt`."""
    if output_directory.exists():
        raise FacemillError(f"{output_directory} exists. Name a new directory for the samples.")
    paths_by_name = list_orl_faces()
    eligible_names = [name for name, paths in paths_by_name.items() if len(paths) >= _TEST_PHOTO_COUNT]
    test_paths_by_name = {
        name.replace(" ", "_"): paths_by_name.pop(name)
        for name in sorted(eligible_names, key=lambda name: len(paths_by_name[name]))[:_TEST_PERSON_COUNT]
    }
    with atomic.open_staging_path(output_directory) as staging_directory:
        write_noisy_photos(staging_directory / "photos", paths_by_name)
        roster_names = sorted(path.name for path in (staging_directory / "photos").iterdir())
        rows = (f"{name},{group}\n" for name, group in zip(roster_names, cycle("AB")))
        (staging_directory / "people.csv").write_text("name,group\n" + "".join(rows))
        for name, paths in test_paths_by_name.items():
            (staging_directory / "test" / name).mkdir(parents=True)
            for number, path in enumerate(paths[:_TEST_PHOTO_COUNT], 1):
                _load_image(path).save(staging_directory / "test" / name / f"{name}_{number:04}.png")
        (staging_directory / "pairs.txt").write_text(_format_lfw_pairs(sorted(test_paths_by_name)))


def _format_lfw_pairs(names: list[str]) -> str:
    """Return a pairs file in LFW's format: every same-person pair, and as many different-person pairs."""
    photos = [(name, number) for name in names for number in range(1, _TEST_PHOTO_COUNT + 1)]
    positive_pairs = []
    negative_pairs = []
    for (name, number), (other_name, other_number) in combinations(photos, 2):
        if name == other_name:
            positive_pairs.append(f"{name}\t{number}\t{other_number}\n")
        else:
            negative_pairs.append(f"{name}\t{number}\t{other_name}\t{other_number}\n")
    sampled_negative_pairs = Random(0).sample(negative_pairs, len(positive_pairs))
    return "".join([f"{len(positive_pairs)}\n", *positive_pairs, *sampled_negative_pairs])


def write_noisy_photos(output_directory: Path, source_paths: dict[str, list[Path]]) -> None:
    """Write a directory of photos for each person, with injected defects. A defective file is named for its defect."""
    paths_by_name = {name: list(paths) for name, paths in source_paths.items()}
    rng = Random(0)
    eligible_names = [name for name, paths in paths_by_name.items() if len(paths) >= 7]
    second_person_paths = paths_by_name.pop(eligible_names.pop())[:_SECOND_PERSON_PHOTO_COUNT]
    target_names = iter(
        rng.sample(eligible_names, 1 + _WRONG_TAG_COUNT)
        + rng.sample(eligible_names, _EXACT_COPY_COUNT + _EDITED_COPY_COUNT)
    )
    shared_name = next(target_names)
    images_by_path = {
        Path(shared_name, f"second-person-{index}.png"): _load_image(path)
        for index, path in enumerate(second_person_paths)
    }
    for number in range(_WRONG_TAG_COUNT):
        target_name = next(target_names)
        source_name = rng.choice(
            [name for name, paths in paths_by_name.items() if name != target_name and len(paths) >= 5]
        )
        images_by_path[Path(target_name, f"wrong-tag-{number}.png")] = _load_image(paths_by_name[source_name].pop())
    for number, target_name in enumerate(target_names):
        original = _load_image(paths_by_name[target_name][0])
        if number < _EXACT_COPY_COUNT:
            images_by_path[Path(target_name, "exact-copy.png")] = original
        else:
            mirrored = ImageOps.mirror(original)
            images_by_path[Path(target_name, "edited-copy.jpg")] = ImageEnhance.Brightness(mirrored).enhance(1.15)
    images_by_path |= {
        Path(name, f"{path.stem}.png"): _load_image(path) for name, paths in paths_by_name.items() for path in paths
    }
    for path, image in images_by_path.items():
        (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(output_directory / path)


def _load_image(path: Path) -> Image.Image:
    return Image.open(io.BytesIO(path.read_bytes()))
