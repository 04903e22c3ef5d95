"""Embeddings for benchmarks. Models with the same alignment share detection results through a crop cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import batched

import numpy as np

from curation.arrays import Floats
from curation.config.settings import DetectorName
from curation.errors import FacemillError
from curation.faces.align import Alignment
from curation.faces.embedding import embedders
from curation.runtime.progress import track_progress
from curation.runtime.worker_process import count_cpus
from trainer.evaluation.mirroring import is_mirror_invariant
from trainer.evaluation.photo_embedding import EmbedderOptions, EmbeddingResult, PhotoInput, embed_photos
from trainer.evaluation.result import BenchmarkResult

type EmbedFunction = Callable[[Sequence[PhotoInput]], Iterator[Floats]]
"""Yields blocks of unit vectors, one row per input, in order. The row of an input without a face is NaN."""

_BLOCK_SIZE = 512


class MaskMode(StrEnum):
    NONE = "none"
    ONE = "one"
    """The second photo of each pair, or the probe of a search."""
    BOTH = "both"

    @property
    def masked_sides(self) -> tuple[bool, bool]:
        """Whether the reference is masked, and whether the probe is."""
        return self is MaskMode.BOTH, self is not MaskMode.NONE


@dataclass
class AlignedCropCache:
    """Aligned crops, reused across models. Once `remaining_bytes` is spent, further photos are not cached."""

    remaining_bytes: int = 1 << 30
    entries: dict[Alignment, dict[PhotoInput, EmbeddingResult]] = field(default_factory=dict)


class EmbeddingProvider:
    """One model's `EmbedFunction`. It records unusable photos and mask failures."""

    def __init__(
        self,
        model: str,
        detector: DetectorName = "yunet",
        crop_cache: AlignedCropCache | None = None,
        mirror: bool = False,
        use_features: bool = False,
    ) -> None:
        """With `mirror`, each face is averaged with its mirror image even if `model` does not do that itself.

        With `use_features`, the vectors are the input of the model's relation model.
        """
        embedders.get_model_name(model)
        self._model = model
        self._detector = detector
        self._crop_cache = crop_cache or AlignedCropCache(0)
        self._embedder = EmbedderOptions(use_features=use_features).load_embedder(model)
        invariant = is_mirror_invariant(self._embedder)
        self._mirrored = mirror or invariant
        self._options = EmbedderOptions(mirror and not invariant, use_features)
        size = self._embedder.alignment.size
        self._nan_embedding = np.full_like(self._embedder(np.zeros((1, size, size, 3), np.uint8))[0], np.nan)
        self._mask_failure_count = 0
        self._problems = dict[str, str]()

    def __call__(self, views: Sequence[PhotoInput]) -> Iterator[Floats]:
        cached_results = self._crop_cache.entries.setdefault(self._embedder.alignment, {})
        bytes_per_crop = 3 * self._embedder.alignment.size**2
        is_cached = all(view in cached_results for view in views)
        should_cache = not is_cached and len(views) * bytes_per_crop <= self._crop_cache.remaining_bytes
        if should_cache:
            self._crop_cache.remaining_bytes -= len(views) * bytes_per_crop
        if is_cached:
            results = self._embed_cached(views, cached_results)
        else:
            results = embed_photos(self._model, views, self._detector, should_cache, self._options)
        for block in batched(zip(views, results, strict=True), _BLOCK_SIZE):
            for view, result in block:
                self._mask_failure_count += result.mask_failed
                if result.problem:
                    self._problems[str(view.path)] = result.problem
                if should_cache:
                    cached_results[view] = replace(result, embedding=None)
            yield np.stack(
                [self._nan_embedding if result.embedding is None else result.embedding for _, result in block]
            )

    def attach_failures(self, result: BenchmarkResult) -> BenchmarkResult:
        """Return `result` with the recorded failures and the `mirrored` flag."""
        return replace(result, left_bare=self._mask_failure_count, problems=self._problems, mirrored=self._mirrored)

    def _embed_cached(
        self, views: Sequence[PhotoInput], cached_results: dict[PhotoInput, EmbeddingResult]
    ) -> Iterator[EmbeddingResult]:
        embedder = self._options.load_embedder(self._model, count_cpus())
        with track_progress("Embedding", len(views) if len(views) > _BLOCK_SIZE else 0) as advance:
            for view_block in batched(views, _BLOCK_SIZE):
                block = [cached_results[view] for view in view_block]
                crops = [result.crop for result in block if result.crop is not None]
                vectors = embedder(np.stack(crops)) if crops else np.zeros((0, 0), np.float32)
                if not np.isfinite(vectors).all():
                    raise FacemillError(f"{self._model} gives embeddings that are not finite. Train it again.")
                vector_iterator = iter(vectors)
                advance(len(block))
                yield from (
                    result if result.crop is None else replace(result, embedding=next(vector_iterator))
                    for result in block
                )
