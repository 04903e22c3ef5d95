"""CALFW and CPLFW: two lines a pair, and all same-person pairs first, so that the folds must be stratified."""

from curation.errors import FacemillError
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.pair_list import (
    PairListBenchmark,
    build_pair_benchmark,
    get_person_from_filename,
    require_even_line_count,
)


def read_calfw(test: BenchmarkConfig) -> PairListBenchmark:
    image_directory = list_files.ImageDirectory(test.images, "the photos")
    rows = list(list_files.iter_rows(test.pairs_path, "pn", "Ann_Lee_0001.jpg 1"))
    require_even_line_count(test.pairs_path, len(rows))
    # CALFW labels a same-person pair with the number of its fold.
    is_same = [list_files.parse_integer(label) != 0 for _, (_, label) in rows]
    for (location, _), first_label, second_label in zip(rows[1::2], is_same[::2], is_same[1::2], strict=True):
        if first_label != second_label:
            raise FacemillError(
                f"{location} and the line above are one pair, but their labels differ. Is a line missing?"
            )
    pair_views = [PhotoInput(image_directory.find_photo(name, location)) for location, (name, _) in rows]
    return build_pair_benchmark(test.pairs_path, pair_views, is_same[::2], get_person_from_filename)
