"""LFW, and the lists in its format, such as MFR2's."""

from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.lfw_pairs_file import LfwPairs, read_lfw_pairs
from trainer.evaluation.protocols.list_files import ImageDirectory
from trainer.evaluation.protocols.pair_list import PairListBenchmark, get_person_from_directory
from trainer.evaluation.templates import TemplateSet


def read_lfw(test: BenchmarkConfig) -> PairListBenchmark:
    image_directory = ImageDirectory(test.images, "a directory for each person")
    return build_lfw_benchmark(read_lfw_pairs(test.pairs_path, image_directory.root))


def build_lfw_benchmark(pairs: LfwPairs) -> PairListBenchmark:
    templates = TemplateSet.from_views([PhotoInput(photo) for photo in pairs.photos])
    return PairListBenchmark(
        templates,
        pairs.first_indices,
        pairs.second_indices,
        pairs.is_same,
        pairs.folds,
        list(map(get_person_from_directory, pairs.photos)),
    )
