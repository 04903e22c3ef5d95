"""RFW: a list in LFW's format, without a header, for each of four groups."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from curation.errors import FacemillError
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.lfw_pairs_file import read_lfw_pairs
from trainer.evaluation.protocols.pair_list import PairListBenchmark, build_pair_benchmark, get_person_from_directory


def read_rfw(test: BenchmarkConfig) -> PairListBenchmark:
    """Read RFW. `test.pairs` is the `txts` directory, or one group's list."""
    image_directory = list_files.ImageDirectory(test.images, "a directory for each group").root
    files = sorted(test.pairs_path.glob("*/*_pairs.txt")) if test.pairs_path.is_dir() else [test.pairs_path]
    if not files:
        raise FacemillError(f"{test.pairs_path} has no list like African/African_pairs.txt. Give RFW's txts directory.")
    pair_views: list[PhotoInput] = []
    pair_lists = []
    groups: list[str] = []
    for file in files:
        group = file.name.removesuffix("_pairs.txt")
        pairs = read_lfw_pairs(file, image_directory / group)
        pair_lists.append(pairs)
        points = _read_landmarks(file.with_name(f"{group}_lmk.txt"))
        views = [PhotoInput(photo, points=points.get(photo.stem)) for photo in pairs.photos]
        pair_views += [
            views[index] for pair in zip(pairs.first_indices, pairs.second_indices, strict=True) for index in pair
        ]
        groups += [group] * len(pairs.is_same)
    is_same = np.concatenate([pair_list.is_same for pair_list in pair_lists])
    folds = np.concatenate([pair_list.folds for pair_list in pair_lists])
    benchmark = build_pair_benchmark(test.pairs_path, pair_views, is_same, get_person_from_directory, folds)
    return replace(benchmark, groups=groups)


def _read_landmarks(file: Path) -> dict[str, tuple[float, ...]]:
    """Map each photo's stem to its five (x, y) landmarks. The result is empty if `file` does not exist."""
    rows = list_files.iter_rows(file, "pt" + 10 * "f", "m.0abc_0001.jpg 0 x y x y x y x y x y") if file.exists() else ()
    return {Path(cells[0]).stem: tuple(map(float, cells[2:])) for _, cells in rows}
