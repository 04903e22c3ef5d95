"""Reads a list of pairs in LFW's format."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from curation.arrays import Bools, Ints
from curation.errors import FacemillError
from curation.text import names
from trainer.evaluation import accuracy
from trainer.evaluation.protocols import list_files

type _PhotoReference = tuple[str, int]
"""A person's name and a photo's number."""


@dataclass(frozen=True)
class LfwPairs:
    photos: list[Path]
    """Without duplicates."""
    first_indices: Ints
    second_indices: Ints
    """Indices into `photos`."""
    is_same: Bools
    folds: Ints


def read_lfw_pairs(file: Path, image_directory: Path) -> LfwPairs:
    """Read rows `name i j` or `name i other j`, which refer to `image_directory/name/name_000i` with any extension.

    A header of two numbers gives the fold count and the pairs of each class per fold. Otherwise folds are stratified.
    """
    header, rows = _parse_pair_rows(file)
    is_same = np.array([names.to_name_key(first[0]) == names.to_name_key(second[0]) for _, first, second in rows], bool)
    if min(is_same.sum(), (~is_same).sum()) < 2:
        raise FacemillError(
            f"{file} has {is_same.sum()} same-person and {(~is_same).sum()} different-person pairs, and accuracy needs "
            "at least 2 of each. Its rows must be `name 1 2` or `name 1 other 2`; another format needs its --protocol."
        )
    if header and (expected_count := 2 * int(np.prod(header))) != len(rows):
        raise FacemillError(
            f"The header of {file} promises {expected_count:,} pairs, but it has {len(rows):,}. "
            "Correct or remove the header."
        )
    has_fold_header = len(header) == 2 and header[0] > 1
    folds = np.arange(len(rows)) // (2 * header[1]) if has_fold_header else accuracy.assign_stratified_folds(is_same)
    finder = _PhotoFinder(image_directory)
    indices_by_path: dict[Path, int] = {}
    photo_indices = [
        indices_by_path.setdefault(finder.find_photo(photo, f"Line {line_number} of {file}"), len(indices_by_path))
        for line_number, *photos in rows
        for photo in photos
    ]
    return LfwPairs(list(indices_by_path), np.array(photo_indices[::2]), np.array(photo_indices[1::2]), is_same, folds)


def _parse_pair_rows(file: Path) -> tuple[list[int], list[tuple[int, _PhotoReference, _PhotoReference]]]:
    """Return the header's numbers, and each pair with its line number. Titles above the first pair are skipped."""
    header: list[int] = []
    rows: list[tuple[int, _PhotoReference, _PhotoReference]] = []
    for line_number, cells in list_files.iter_lines(file):
        row_format = "".join("n" if re.fullmatch(list_files.INTEGER_PATTERN, cell) else "t" for cell in cells)
        if re.fullmatch(r".nn|.n.n", row_format):
            second_name = cells[0] if len(cells) == 3 else cells[2]
            first = cells[0], list_files.parse_integer(cells[1])
            second = second_name, list_files.parse_integer(cells[-1])
            rows.append((line_number, first, second))
        elif not rows and not header and row_format in ("n", "nn"):
            header = list(map(list_files.parse_integer, cells))
        elif rows or header or row_format[1:2] == "n":
            raise FacemillError(
                f"Line {line_number} of {file} is not a pair: {list_files.format_cells(cells)}. "
                "Write `name 1 2` or `name 1 other 2`."
            )
    return header, rows


class _PhotoFinder:
    """Finds photos by person and number, only within `image_directory`. Each directory is listed once."""

    def __init__(self, image_directory: Path) -> None:
        if not image_directory.is_dir():
            raise FacemillError(f"{image_directory} is not a directory. It must hold a directory for each person.")
        self._image_directory = image_directory
        directories = [directory for directory in sorted(image_directory.iterdir()) if directory.is_dir()]
        self._directories = {names.to_name_key(directory.name): directory for directory in directories}
        self._directories |= {directory.name: directory for directory in directories}
        self._get_numbered_photos = cache(_list_numbered_photos)

    def find_photo(self, photo: _PhotoReference, location: str) -> Path:
        name, number = photo
        directory = self._directories.get(name) or self._directories.get(names.to_name_key(name))
        paths = self._get_numbered_photos(directory).get(number, []) if directory else []
        if len(paths) > 1:
            raise FacemillError(f"{location} could mean {paths[0]} or {paths[1].name}. Remove one of them.")
        if not paths:
            raise FacemillError(
                f"{location} needs {self._image_directory / name / name}_{number:04}.jpg, or that name with another "
                "extension, and there is none. Check --images."
            )
        return paths[0]


def _list_numbered_photos(directory: Path) -> dict[int, list[Path]]:
    photos: dict[int, list[Path]] = {}
    for path in sorted(directory.iterdir()):
        if list_files.is_photo(path) and (match := re.search(r"(?:^|_)([0-9]{1,9})$", path.stem)):
            photos.setdefault(int(match[1]), []).append(path)
    return photos
