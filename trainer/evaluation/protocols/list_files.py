"""Parses the text files in which benchmarks list their photos, and finds those photos."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from curation.errors import FacemillError, make_unreadable_error
from curation.files import images
from curation.text import names

MAX_BYTES = 100_000_000

INTEGER_PATTERN = r"[0-9]{1,9}(\.0+)?([eE]\+0+)?"
"""An integer, which a spreadsheet or NumPy may have saved as `3.0` or `3.000e+00`."""

_CELL_PATTERNS = {
    "t": r".+",
    "p": r".+\.[A-Za-z]{3,4}",
    "n": INTEGER_PATTERN,
    "f": r"[-+]?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)([eE]-[0-9]{1,3}|[eE]\+?0?[0-9])?",
}


def read_list_text(file: Path, max_bytes: int = MAX_BYTES) -> str:
    try:
        with file.open("rb") as source:
            data = source.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise FacemillError(f"{file} is over the limit of {max_bytes:,} bytes for a list. Split it.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise make_unreadable_error(f"The list {file}", error) from error
    except UnicodeDecodeError as error:
        raise FacemillError(f"{file} is not UTF-8 text. Save the list as UTF-8.") from error


def iter_lines(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each line that is neither empty nor a comment."""
    for line_number, line in enumerate(read_list_text(file).splitlines(), 1):
        if (cells := _split_cells(line)) and not cells[0].startswith(("#", "```")):
            yield line_number, cells


def iter_rows(file: Path, row_format: str, example: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's location for error messages, and its cells. Titles above the first row are skipped.

    `row_format` has one letter per cell: t for text, p a file name, n an integer, f any number. A final * allows more
    cells. `example` is the valid row that error messages show.
    """
    matchers = [re.compile(_CELL_PATTERNS[letter]).fullmatch for letter in row_format.rstrip("*")]
    has_rows = False
    for line_number, cells in iter_lines(file):
        has_valid_length = len(cells) == len(matchers) or (row_format.endswith("*") and len(cells) > len(matchers))
        if has_valid_length and all(matcher(cell) for matcher, cell in zip(matchers, cells, strict=False)):
            has_rows = True
            yield f"Line {line_number} of {file}", cells
        elif has_rows or any(is_photo(Path(cell)) for cell in cells) or (has_valid_length and cells[0].isdigit()):
            raise FacemillError(
                f"Line {line_number} of {file} is {format_cells(cells)}, but rows must be like `{example}`."
            )
    if not has_rows:
        raise FacemillError(f"{file} has no row like `{example}`. Check --pairs and --protocol.")


def parse_integer(cell: str) -> int:
    """Parse a cell that matches `INTEGER_PATTERN`."""
    return int(float(cell))


def format_cells(cells: list[str]) -> str:
    return repr(" ".join(cells)[:80])


def _split_cells(line: str) -> list[str]:
    """Split `line` at a spreadsheet separator that occurs at least twice, or else at whitespace and any separator."""
    line = line.strip().strip(",;|")
    separator = next((candidate for candidate in "\t;|," if line.count(candidate) >= 2), None)
    cells = line.split(separator) if separator else re.split(r"[\s,;|]+", line)
    return [cell for cell in (cell.strip().strip('"') for cell in cells) if cell]


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in images.IMAGE_EXTENSIONS and not path.name.startswith(".")


def list_photos(directory: Path) -> list[Path]:
    return sorted(filter(is_photo, directory.iterdir())) if directory.is_dir() else []


def list_photos_by_person(root: Path) -> dict[str, list[Path]]:
    """Return the photos of each subdirectory of `root` that has any, by its name."""
    return {directory.name: photos for directory in sorted(root.glob("[!.]*")) if (photos := list_photos(directory))}


class ImageDirectory:
    """The directory of a benchmark's photos. Paths from a list cannot escape it."""

    def __init__(self, root: Path | None, description: str, option: str = "--images") -> None:
        if root is None or not root.is_dir():
            problem = f"{root} is not a directory" if root else f"{option} is missing"
            raise FacemillError(f"{problem}. Give {option} the directory that holds {description}.")
        self.root = root
        self._option = option
        self._get_photos_by_stem = lru_cache(1024)(
            lambda directory: {names.to_name_key(path.stem): path for path in list_photos(directory)}
        )
        self._get_directories_by_name = lru_cache(1024)(
            lambda directory: {names.to_name_key(path.name): path for path in directory.glob("*/")}
        )

    def resolve_path(self, name: str, location: str) -> Path:
        parts = name.replace("\\", "/").split("/")
        if ".." in parts or "\0" in name or ":" in parts[0]:
            raise FacemillError(f"{location} names {name[:80]!r}, which is not inside {self.root}.")
        return self.root.joinpath(*parts)

    def find_photo(self, name: str, location: str) -> Path:
        """Return the file for `name`, whose extension, letter case or Unicode form may differ on disk."""
        if (path := self.resolve_path(name, location)).is_file():
            return path
        directory = self.root
        for component in path.relative_to(self.root).parts[:-1]:
            if (directory / component).is_dir():
                directory /= component
            else:
                directory = self._get_directories_by_name(directory).get(names.to_name_key(component), path)
        if (photo_path := self._get_photos_by_stem(directory).get(names.to_name_key(path.stem))) is None:
            raise FacemillError(f"{location} needs {path}, and there is none. Check {self._option}.")
        return photo_path
