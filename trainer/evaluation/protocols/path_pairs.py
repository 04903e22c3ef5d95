"""Lists with two photo paths and a label per line, the format of many masked copies of benchmarks."""

from curation.errors import FacemillError
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.pair_list import (
    PairListBenchmark,
    build_pair_benchmark,
    get_person_from_directory,
    get_person_from_filename,
)


def read_path_pairs(test: BenchmarkConfig) -> PairListBenchmark:
    image_directory = list_files.ImageDirectory(test.images, "the photos")
    pair_views: list[PhotoInput] = []
    is_same: list[bool] = []
    for location, (*photos, label) in list_files.iter_rows(test.pairs_path, "ppn", "a.jpg b.jpg 1"):
        if list_files.parse_integer(label) > 1:
            raise FacemillError(f"{location} ends with {label}. Write 1 for one person, and 0 for two.")
        pair_views += [PhotoInput(image_directory.find_photo(name, location)) for name in photos]
        is_same.append(list_files.parse_integer(label) == 1)
    is_flat = pair_views[0].path.parent == image_directory.root
    get_person = get_person_from_filename if is_flat else get_person_from_directory
    return build_pair_benchmark(test.pairs_path, pair_views, is_same, get_person)
