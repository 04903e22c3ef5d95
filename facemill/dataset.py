"""A frozen dataset as a PyTorch `Dataset`."""

import os
from collections.abc import Callable, Iterable
from operator import index
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import Dataset

from curation.datasets.format import UNLABELED_LABEL, FrozenDataset, MaskKind, Split, Subset
from curation.errors import FacemillError
from curation.faces import align
from curation.layout import DATASET_INFO_FILE
from facemill import validation
from trainer.data.crops import crop_sample
from trainer.data.training_set import find_original_rows


class FaceDataset(Dataset[tuple[Any, Any]]):
    """Gives `(image, label)` pairs, like torchvision's `ImageFolder`. It can be sent to `DataLoader` workers."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        split: str = "train",
        subsets: str | Iterable[str] = ("clean", "web"),
        synthetic_masks: bool = True,
        size: int | None = 112,
        transform: Callable[[Image.Image], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
    ) -> None:
        """Select the samples of `split` and `subsets`, with or without the copies that have `synthetic_masks`.

        Faces get ArcFace's alignment in squares of `size` pixels; None gives the stored loose crops. `transform` takes
        a Pillow image. Without one, an image is a (3, height, width) uint8 tensor.
        """
        subset_names = validation.to_string_list(subsets)
        validation.validate_choice(split, list(Split), "split")
        for subset in subset_names:
            validation.validate_choice(subset, list(Subset), "subsets")
        self._alignment = (
            None if size is None else align.ARCFACE.resize_to(validation.validate_integer(size, 1, "size"))
        )
        self.transform = transform
        self.target_transform = target_transform
        self._dataset = dataset = FrozenDataset(Path(directory).resolve())
        self._info_version = self._read_info_version()
        self.hash: str = dataset.hash

        is_selected = (dataset.read_column("split") == split) & np.isin(dataset.read_column("subset"), subset_names)
        if not synthetic_masks:
            is_selected &= dataset.read_column("mask") != MaskKind.SYNTHETIC
        self.rows: NDArray[np.int64] = np.flatnonzero(is_selected)
        """Each sample's row in the dataset's `manifest.parquet`."""
        stored_labels = dataset.read_column("label")[self.rows]
        is_labeled = (stored_labels != UNLABELED_LABEL) & (dataset.read_column("subset")[self.rows] != Subset.UNLABELED)
        person_labels, first_indices = np.unique(stored_labels[is_labeled], return_index=True)
        self.classes: list[str] = dataset.read_column("name")[self.rows[is_labeled][first_indices]].tolist()
        """The person's name for each label."""
        self.targets: NDArray[np.int64] = np.where(
            is_labeled, np.searchsorted(person_labels, stored_labels), UNLABELED_LABEL
        )
        """Each sample's label, from 0 without gaps, or -1 if it is unlabeled."""
        self.weights: NDArray[np.float64] = _compute_weights(dataset, synthetic_masks)[self.rows]
        """Each sample's balance weight, for `WeightedRandomSampler`."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, sample_index: int) -> tuple[Any, Any]:
        row = int(self.rows[index(sample_index)])
        self._check_unchanged()
        if self._alignment is None:
            pixels = self._dataset.read_pixels(row)
        else:
            pixels = crop_sample(self._dataset, row, self._alignment)
        if self.transform is None:
            image = torch.from_numpy(pixels.transpose(2, 0, 1).copy())
        else:
            image = self.transform(Image.fromarray(pixels))
        label = int(self.targets[sample_index])
        return image, label if self.target_transform is None else self.target_transform(label)

    def _read_info_version(self) -> tuple[int, int]:
        status = (self._dataset.directory / DATASET_INFO_FILE).stat()
        return status.st_mtime_ns, status.st_size

    def _check_unchanged(self) -> None:
        """An erasure replaces the dataset under the same name. Its rows would then belong to other people."""
        if self._dataset.hash == self.hash and self._read_info_version() == self._info_version:
            return
        if FrozenDataset(self._dataset.directory).hash != self.hash:
            raise FacemillError(
                f"The dataset {self._dataset.directory} has changed, as after `facemill forget`. Open it again."
            )
        self._info_version = self._read_info_version()


def _compute_weights(dataset: FrozenDataset, synthetic_masks: bool) -> NDArray[np.float64]:
    """Return each row's weight. A face shares its weight with its masked copy, so without that it gets both."""
    weights = dataset.read_column("weight").astype(np.float64)
    if synthetic_masks:
        return weights
    return np.bincount(find_original_rows(dataset), weights, len(dataset)).astype(np.float64)
