"""CFP's frontal-to-profile pairs."""

from pathlib import Path

from curation.errors import FacemillError
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.pair_list import PairListBenchmark, build_pair_benchmark


def read_cfp(test: BenchmarkConfig) -> PairListBenchmark:
    """Read CFP-FP. `test.pairs` is the `Protocol` directory, or a file in it."""
    protocol_directory = test.pairs_path if test.pairs_path.is_dir() else test.pairs_path.parent
    image_directory = list_files.ImageDirectory(
        test.images or protocol_directory.resolve().parent / "Data/Images", "the directories 001, 002 and so on"
    )
    photo_lists = [_read_photo_list(protocol_directory / f"Pair_list_{pose}.txt") for pose in "FP"]
    pair_views: list[PhotoInput] = []
    is_same: list[bool] = []
    folds: list[int] = []
    for fold, split_directory in enumerate(sorted(protocol_directory.glob("Split/FP/[0-9]*"))):
        for kind in ("same", "diff"):
            for location, cells in list_files.iter_rows(split_directory / f"{kind}.txt", "nn", "9,2"):
                for photos, cell in zip(photo_lists, cells, strict=True):
                    photo_number = list_files.parse_integer(cell)
                    if photo_number not in photos:
                        raise FacemillError(f"{location} names photo {cell}, which the Pair_list files do not have.")
                    pair_views.append(PhotoInput(image_directory.find_photo(photos[photo_number], location)))
                is_same.append(kind == "same")
                folds.append(fold)
    return build_pair_benchmark(
        protocol_directory / "Split/FP", pair_views, is_same, lambda photo: photo.parts[-3], folds
    )


def _read_photo_list(file: Path) -> dict[int, str]:
    """Map each photo's number to its path below `Data/Images`."""
    rows = list_files.iter_rows(file, "np", "1 ../Data/Images/001/frontal/01.jpg")
    return {list_files.parse_integer(number): "/".join(path.split("/")[-3:]) for _, (number, path) in rows}
