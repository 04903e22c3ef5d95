"""InsightFace's `.bin` verification packs, whose images are already aligned."""

import numpy as np

from curation.faces import align
from curation.files.verification_pack import load_pack
from trainer.evaluation.accuracy import FOLD_COUNT
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.pair_list import PairListBenchmark, build_pair_benchmark

_TEMPLATE_POINTS = tuple(np.ravel(align.ARCFACE.template).tolist())


def read_insightface_bin(test: BenchmarkConfig) -> PairListBenchmark:
    """Use ten consecutive folds as InsightFace does, or stratified folds if one of them would have a single class."""
    file = test.pairs_path
    encoded_images, is_same = load_pack(file)
    views: dict[bytes, PhotoInput] = {}
    pair_views = [
        views.setdefault(data, PhotoInput(file / str(index), data=data, points=_TEMPLATE_POINTS))
        for index, data in enumerate(encoded_images)
    ]
    fold_labels = np.array_split(np.array(is_same, bool), FOLD_COUNT)
    has_both_classes = all(labels.any() and not labels.all() for labels in fold_labels)
    folds = np.repeat(range(FOLD_COUNT), list(map(len, fold_labels))) if has_both_classes else None
    return build_pair_benchmark(file, pair_views, is_same, None, folds)
