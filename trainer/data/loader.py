"""Loads batches of crops: workers render the tiles that the cache lacks, and the device resamples and augments them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from curation.arrays import Ints, split_batches
from curation.datasets.format import FrozenDataset
from curation.faces.align import Alignment
from trainer.data import augment
from trainer.data.sampling import BatchIndices, create_rng
from trainer.data.tile_cache import CacheLookup, TileCache
from trainer.data.tile_workers import RenderedTiles, TileWorkerPool
from trainer.data.tiles import COLOR_COUNT, NO_MASK_SEED, TileRenderer, TileRequest
from trainer.data.training_set import NO_COPY, TrainingSet
from trainer.distributed import DistributedContext
from trainer.settings import TrainingSettings

_INFERENCE_BATCH_SIZE = 64
_MIN_MASK_COUNT = 1024
_MAX_MASKS_PER_FACE = 8
"""In a small training set, each face has several masks, up to this many or to _MIN_MASK_COUNT in all."""
_MASKED_TILE_COST = 3
"""The time to render a tile with a mask, relative to one without."""
_INFERENCE_FREQUENCY = 0.01
"""The nominal number of times per epoch that a face is read for inference."""


@dataclass(frozen=True)
class _BatchRequest:
    batch_indices: BatchIndices
    tile_ids: Ints
    """A tile's id is its variant times the face count, plus its face index. Variant 0 has no synthetic mask."""
    prefetch_ids: Ints
    """Tiles that later epochs will need, which share their decoded photos with `tile_ids`."""
    color_indices: Ints
    rng: np.random.Generator | None = None
    """None if the crops are not augmented."""


@dataclass(frozen=True)
class _PendingBatch:
    request: _BatchRequest
    lookup: CacheLookup
    wait_for_tiles: Callable[[], RenderedTiles] | None


class BatchLoader:
    """Loads (n, size, size, 3) uint8 crops onto the device. Consume one iterator at a time, and `close` it.

    The crops depend on neither the cache's size nor the number of workers.
    """

    def __init__(
        self,
        dataset: FrozenDataset,
        training_set: TrainingSet,
        alignment: Alignment,
        settings: TrainingSettings,
        context: DistributedContext,
    ) -> None:
        self._training_set = training_set
        self._settings = settings
        self._context = context
        self._crop_size = alignment.size
        self._mask_probabilities = training_set.mask_probabilities
        self._masks_per_face = min(_MAX_MASKS_PER_FACE, max(1, _MIN_MASK_COUNT // max(1, len(training_set))))
        if not settings.data.mask_epochs:
            self._mask_probabilities = np.where(training_set.masked_copy_rows == NO_COPY, 0, self._mask_probabilities)
            self._masks_per_face = 1
        self._first_mask_seed = int(create_rng(settings.seed, "tiles").integers(2**60))
        self._renderer = TileRenderer(dataset, training_set.rows, alignment)
        self._worker_pool = TileWorkerPool(self._renderer, context.worker_count)
        max_host_bytes = settings.machine.cache_mb << 20
        self._cache = TileCache(self._compute_priorities(), self._renderer.tile_size, max_host_bytes, context)
        # A GPU builds a batch asynchronously. On a CPU, a thread builds it, and during the step if there are workers.
        # That thread runs PyTorch on one core, because rounding depends on how an operation is divided among cores.
        self._uses_thread = context.device.type == "cpu"
        self._thread_pool = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))

    def iter_training_batches(
        self, index_batches: Iterable[BatchIndices], first_step: int, start_step: int, rank: int
    ) -> Iterator[tuple[BatchIndices, Tensor]]:
        """Yield each of `index_batches`, with `masked` set, and its masked and augmented crops.

        `first_step` is the run-wide index of the phase's first step, and `start_step` that of the first batch.
        """
        seed = self._settings.seed
        first_mask_index = int(create_rng(seed, "phase", first_step).integers(2**30))
        return self._iter_batches(
            self._build_training_request(batch_indices, first_mask_index, create_rng(seed, "masks", step, rank))
            for step, batch_indices in enumerate(index_batches, start_step)
        )

    def iter_inference_batches(self, face_indices: Ints) -> Iterator[Tensor]:
        """Yield the crops of `face_indices` in order, without synthetic masks or augmentation."""
        requests = (
            _BatchRequest(BatchIndices(faces, np.zeros_like(faces)), faces, faces[:0], np.zeros_like(faces))
            for faces in split_batches(face_indices, _INFERENCE_BATCH_SIZE)
        )
        return (crops for _, crops in self._iter_batches(requests))

    def close(self) -> None:
        """Stop the workers, and release the cache."""
        self._thread_pool.shutdown()
        self._worker_pool.close()
        del self._cache

    def _compute_priorities(self) -> NDArray[np.float64]:
        """Return, for each tile id, the rendering time per epoch that caching the tile saves."""
        unmasked_savings = 1 - self._mask_probabilities + _INFERENCE_FREQUENCY
        masked_savings = _MASKED_TILE_COST * self._mask_probabilities / self._masks_per_face
        savings = np.stack([unmasked_savings, *[masked_savings] * self._masks_per_face])
        priorities: NDArray[np.float64] = (savings * self._training_set.weights).ravel()
        return priorities

    def _build_training_request(
        self, batch_indices: BatchIndices, first_mask_index: int, rng: np.random.Generator
    ) -> _BatchRequest:
        """Choose which faces to mask, and with which of their masks and colors."""
        faces = batch_indices.faces
        face_count = len(self._training_set)
        mask_probabilities = self._mask_probabilities[faces]
        should_mask = rng.random(len(faces)) < mask_probabilities
        mask_indices = first_mask_index + batch_indices.epochs // max(1, self._settings.data.mask_epochs)
        color_indices, variants = np.divmod(mask_indices, self._masks_per_face)
        masked_ids = (1 + variants) * face_count + faces
        prefetch_ids = np.where(should_mask, faces, masked_ids)[mask_probabilities < 1]
        tile_ids = np.where(should_mask, masked_ids, faces)
        return _BatchRequest(batch_indices, tile_ids, prefetch_ids, color_indices % COLOR_COUNT, rng)

    def _iter_batches(self, requests: Iterable[_BatchRequest]) -> Iterator[tuple[BatchIndices, Tensor]]:
        if self._uses_thread:
            wait([self._thread_pool.submit(int)])  # an abandoned iterator may have left a batch in progress
        self._cache.cancel_lookups()
        pending_batches = _iter_prefetched(map(self._submit_request, requests), 2 * self._context.worker_count)
        if self._uses_thread:
            futures = (self._thread_pool.submit(self._build_batch, batch) for batch in pending_batches)
            yield from (future.result() for future in _iter_prefetched(futures, min(1, self._context.worker_count)))
        else:
            yield from map(self._build_batch, pending_batches)

    def _submit_request(self, request: _BatchRequest) -> _PendingBatch:
        """Start rendering the tiles of `request` that the cache lacks."""
        lookup = self._cache.look_up_tiles(request.tile_ids, request.prefetch_ids)
        if not len(lookup.missing_ids):
            return _PendingBatch(request, lookup, None)
        variants, faces = np.divmod(lookup.missing_ids, len(self._training_set))
        rows = self._training_set.rows[faces]
        mask_seeds = np.full(len(rows), NO_MASK_SEED)
        if self._settings.data.mask_epochs:
            mask_seeds = np.where(variants > 0, self._first_mask_seed + lookup.missing_ids, mask_seeds)
        else:
            rows = np.where(variants > 0, self._training_set.masked_copy_rows[faces], rows)
        return _PendingBatch(request, lookup, self._worker_pool.submit_request(TileRequest(rows, mask_seeds)))

    def _build_batch(self, batch: _PendingBatch) -> tuple[BatchIndices, Tensor]:
        request = batch.request
        context = self._context
        tiles, metadata = self._cache.gather_tiles(
            batch.lookup, batch.wait_for_tiles() if batch.wait_for_tiles else None
        )
        color_offsets = metadata["color_offsets"][np.arange(len(metadata)), request.color_indices]
        images = augment.composite_tiles(tiles, context.upload_array(color_offsets))
        matrices = context.upload_array(self._renderer.compute_crop_matrices(metadata, request.rng))
        if request.rng is None:
            crops = augment.to_crops(augment.resample_images(images, matrices, self._crop_size))
        else:
            generator = torch.Generator(context.device).manual_seed(int(request.rng.integers(2**62)))
            augmenter = augment.BatchAugmenter(self._settings.data, generator)
            augmenter.print_masks(images, tiles[:, 3:])
            crops = augmenter.augment(images, matrices, self._crop_size)
        return replace(request.batch_indices, masked=metadata["masked"].copy()), crops


def _iter_prefetched[T](items: Iterable[T], prefetch_count: int) -> Iterator[T]:
    """Yield `items`, consuming the iterable `prefetch_count` items ahead."""
    queue: deque[T] = deque()
    for item in items:
        queue.append(item)
        if len(queue) > prefetch_count:
            yield queue.popleft()
    yield from queue
