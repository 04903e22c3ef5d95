"""SLLFW: a photo of LFW a line, two lines a pair, and no labels."""

from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.pair_list import (
    PairListBenchmark,
    build_pair_benchmark,
    get_person_from_directory,
    require_even_line_count,
)


def read_sllfw(test: BenchmarkConfig) -> PairListBenchmark:
    """Each published fold has 300 pairs of each kind, so stratified folds are the same ones."""
    image_directory = list_files.ImageDirectory(test.images, "a directory for each person")
    rows = list_files.iter_rows(test.pairs_path, "p", "Ann_Lee/Ann_Lee_0001.jpg")
    pair_views = [PhotoInput(image_directory.find_photo(name, location)) for location, (name,) in rows]
    require_even_line_count(test.pairs_path, len(pair_views))
    is_same = [
        first_view.path.parent == second_view.path.parent
        for first_view, second_view in zip(pair_views[::2], pair_views[1::2], strict=True)
    ]
    return build_pair_benchmark(test.pairs_path, pair_views, is_same, get_person_from_directory)
