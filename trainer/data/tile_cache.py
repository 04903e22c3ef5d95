"""The cache of tiles. The training process owns it, so each tile is rendered once however many workers there are."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from curation.arrays import Bools, Ints
from trainer.data.tiles import CHANNEL_COUNT, METADATA_DTYPE, TileMetadata
from trainer.distributed import DistributedContext

_NO_SLOT = -1
_MAX_DEVICE_MEMORY_FRACTION = 1 / 8
"""Of the device's free memory."""


class CacheLookup(NamedTuple):
    """Where the tiles of one batch come from."""

    tile_ids: Ints
    missing_ids: Ints
    """The tiles to render, in ascending order."""


class TileCache:
    """Holds the tiles with the highest `priorities`, which is indexed by tile id. A priority of 0 is never cached.

    Tiles are on a CUDA device if all of them fit, and otherwise in at most `max_host_bytes` of host memory. Nothing is
    evicted: in shuffled epochs, a fixed subset has a higher hit rate than the most recently used tiles.
    """

    def __init__(
        self, priorities: NDArray[np.float64], tile_size: int, max_host_bytes: int, context: DistributedContext
    ) -> None:
        self._context = context
        tile_shape = (CHANNEL_COUNT, tile_size, tile_size)
        tile_bytes = CHANNEL_COUNT * tile_size**2
        capacity = int(np.count_nonzero(priorities))
        storage_device = context.device
        if storage_device.type != "cuda" or capacity * tile_bytes > _get_device_budget(storage_device):
            storage_device = torch.device("cpu")
            capacity = min(capacity, max_host_bytes // tile_bytes)
        self._slots = np.full(len(priorities), _NO_SLOT, np.int32)
        self._slots[np.argsort(-priorities, kind="stable")[:capacity]] = np.arange(capacity)
        # The last slot, which _NO_SLOT indexes, is a placeholder. The host commits pages only when they are written.
        self._tiles = torch.empty(capacity + 1, *tile_shape, dtype=torch.uint8, device=storage_device)
        self._metadata = np.zeros(capacity + 1, METADATA_DTYPE)
        self._is_stored: Bools = np.zeros(capacity + 1, bool)
        self._is_reserved: Bools = self._is_stored.copy()

    def cancel_lookups(self) -> None:
        """Forget the lookups that have not been passed to `gather_tiles`."""
        self._is_reserved = self._is_stored.copy()

    def look_up_tiles(self, tile_ids: Ints, prefetch_ids: Ints) -> CacheLookup:
        """Find which `tile_ids` must be rendered, assuming that all earlier lookups are gathered before this one.

        Those `prefetch_ids` that have an empty slot are rendered too.
        """
        candidate_ids = np.concatenate([tile_ids, prefetch_ids[self._slots[prefetch_ids] != _NO_SLOT]])
        missing_ids = np.unique(candidate_ids[~self._is_reserved[self._slots[candidate_ids]]])
        self._is_reserved[self._slots[missing_ids]] = True
        self._is_reserved[_NO_SLOT] = False
        return CacheLookup(tile_ids, missing_ids)

    def gather_tiles(
        self, lookup: CacheLookup, rendered: tuple[Tensor, TileMetadata] | None
    ) -> tuple[Tensor, TileMetadata]:
        """Store the `rendered` tiles of `lookup.missing_ids`, and return those of `lookup.tile_ids` on the device."""
        if rendered is not None:
            self._store_tiles(self._slots[lookup.missing_ids], *rendered)
        slots = self._slots[lookup.tile_ids].astype(np.int64)
        tiles = self._tiles.index_select(0, self._upload_to_storage(torch.from_numpy(slots % len(self._tiles))))
        metadata = self._metadata[slots]
        if rendered is not None and len(uncached_indices := np.flatnonzero(slots == _NO_SLOT)):
            rendered_tiles, rendered_metadata = rendered
            rendered_indices = np.searchsorted(lookup.missing_ids, lookup.tile_ids[uncached_indices])
            self._copy_rows(tiles, uncached_indices, rendered_tiles, rendered_indices)
            metadata[uncached_indices] = rendered_metadata[rendered_indices]
        return self._context.upload_tensor(tiles), metadata

    def _store_tiles(self, slots: NDArray[np.int32], tiles: Tensor, metadata: TileMetadata) -> None:
        indices = np.flatnonzero(slots != _NO_SLOT)
        target_slots = slots[indices].astype(np.int64)
        self._copy_rows(self._tiles, target_slots, tiles, indices)
        self._metadata[target_slots] = metadata[indices]
        self._is_stored[target_slots] = True

    def _copy_rows(self, target: Tensor, target_indices: Ints, source: Tensor, source_indices: Ints) -> None:
        """Copy rows of `source`, on the host, to `target`, on the storage's device."""
        rows = self._upload_to_storage(source.index_select(0, torch.from_numpy(source_indices)))
        target.index_copy_(0, self._upload_to_storage(torch.from_numpy(target_indices)), rows)

    def _upload_to_storage(self, values: Tensor) -> Tensor:
        return self._context.upload_tensor(values) if self._tiles.is_cuda else values


def _get_device_budget(device: torch.device) -> float:
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes * _MAX_DEVICE_MEMORY_FRACTION
