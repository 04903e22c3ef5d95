"""Verification on every pair of photos in a directory of people, which resolves far lower FARs than a pair list."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curation.arrays import Floats, Ints, split_batches
from curation.errors import FacemillError
from trainer.evaluation import roc
from trainer.evaluation.embedding_provider import EmbedFunction, MaskMode
from trainer.evaluation.identification import MAX_IMPOSTOR_SCORES
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig, PairwiseBenchmark
from trainer.evaluation.resampling import Outcomes, Participants
from trainer.evaluation.result import BenchmarkResult
from trainer.evaluation.templates import PairScorer, TemplateSet

MAX_PHOTOS = 30_000
_HEADLINE_FAR = 1e-3
_BLOCK_PAIR_COUNT = 1 << 21


@dataclass(frozen=True)
class AllPairsBenchmark(PairwiseBenchmark):
    views: Sequence[PhotoInput]
    people: Sequence[str]
    labels: Ints
    """Each view's index into `people`."""

    @property
    def impostor_count(self) -> int:
        return int(len(self.labels) ** 2 - (np.bincount(self.labels) ** 2).sum()) // 2

    def compute_metrics(
        self, embed_views: EmbedFunction, mask_mode: MaskMode, far: Sequence[float] = ()
    ) -> BenchmarkResult:
        """The first photo of a pair is the one that is listed first, and `MaskMode.ONE` masks the other."""
        view_count = len(self.views)
        vectors, rows = TemplateSet.from_views(self.views).embed_templates(
            embed_views, np.tile(np.arange(view_count), 2), np.repeat(mask_mode.masked_sides, view_count)
        )
        fars = far or sorted(roc.get_supported_fars(self.impostor_count), key=lambda rate: rate != _HEADLINE_FAR)
        return measure_all_pairs(vectors, rows.reshape(2, -1), self.labels, self.score_pairs, fars)


def measure_all_pairs(
    vectors: Floats, rows: Ints, labels: Ints, score_pairs: PairScorer, fars: Sequence[float]
) -> BenchmarkResult:
    """Return the TAR at each of `fars` over all pairs of n photos with (n,) `labels`, in bounded memory.

    `rows` is (2, n): each photo's row of `vectors` as the first of a pair, and as the second. The headline is the TAR
    at the first of `fars`.
    """
    indices = np.arange(len(labels))
    genuine_blocks = []
    person_blocks = []
    top_impostor_scores = np.zeros(0, np.float32)
    impostor_count = 0
    for block in split_batches(indices[:-1], max(1, _BLOCK_PAIR_COUNT // len(labels))):
        block_indices, second = np.nonzero(block[:, None] < indices)
        first = block[block_indices]
        scores = score_pairs(vectors, rows[0, first], rows[1, second])
        is_same = labels[first] == labels[second]
        genuine_blocks.append(scores[is_same])
        person_blocks.append(labels[first[is_same]])
        impostor_scores = scores[~is_same & ~np.isnan(scores)]
        impostor_count += len(impostor_scores)
        top_impostor_scores = np.concatenate([top_impostor_scores, impostor_scores])
        if len(top_impostor_scores) > 2 * MAX_IMPOSTOR_SCORES:
            top_impostor_scores = np.partition(top_impostor_scores, -MAX_IMPOSTOR_SCORES)[-MAX_IMPOSTOR_SCORES:]
    genuine_scores = np.concatenate(genuine_blocks)
    participants = Participants.from_people(np.concatenate(person_blocks))
    top_impostor_scores = np.sort(top_impostor_scores)[-MAX_IMPOSTOR_SCORES:]
    curve = roc.RocCurve.from_scores(genuine_scores, top_impostor_scores, impostor_count, participants)
    measures = curve.compute_tars(fars)
    headline_far = next((far for far in fars if roc.format_rate_label(far) in measures), None)
    if headline_far is None:
        raise FacemillError(
            f"No FAR of {', '.join(f'{far:g}' for far in fars)} can be measured on the {impostor_count:,} "
            "different-person pairs that gave faces. Change --far, or the photos."
        )
    is_accepted = genuine_scores > curve.get_threshold(roc.count_allowed(headline_far, impostor_count))
    return BenchmarkResult(
        measures,
        len(labels) * (len(labels) - 1) // 2,
        undetected=int(np.isnan(genuine_scores).sum()),
        roc=curve.compute_points(),
        outcomes=Outcomes(is_accepted, participants),
    )


def read_all_pairs(test: BenchmarkConfig) -> AllPairsBenchmark:
    root = list_files.ImageDirectory(test.images, "a directory for each person").root
    photos_by_person = list_files.list_photos_by_person(root)
    views = [PhotoInput(photo) for photos in photos_by_person.values() for photo in photos]
    if len(views) > MAX_PHOTOS:
        raise FacemillError(f"{root} has {len(views):,} photos, and all-pairs takes at most {MAX_PHOTOS:,}.")
    labels = np.repeat(np.arange(len(photos_by_person)), list(map(len, photos_by_person.values())))
    benchmark = AllPairsBenchmark(views, list(photos_by_person), labels)
    if len(views) == len(photos_by_person) or not roc.get_supported_fars(benchmark.impostor_count):
        raise FacemillError(
            f"{root} has {len(views):,} photos in {len(photos_by_person):,} people's directories. all-pairs needs a "
            "person with 2 photos, and 30 pairs of different people."
        )
    return benchmark
