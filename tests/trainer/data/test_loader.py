import multiprocessing
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
import torch

from curation.datasets.format import FrozenDataset, Subset
from curation.errors import FacemillError, Unusable
from curation.faces.align import ARCFACE, DLIB
from curation.masks import render
from trainer.data import tiles
from trainer.data.crops import crop_sample
from trainer.data.loader import BatchLoader
from trainer.data.sampling import BatchIndices
from trainer.data.training_set import TrainingSet
from trainer.distributed import DistributedContext
from trainer.settings import DataSettings, MachineSettings, TrainingSettings


def open_loader(dataset, data_settings, alignment=ARCFACE, cache_mb=64, worker_count=0):
    settings = TrainingSettings(data=data_settings, machine=MachineSettings(cache_mb=cache_mb))
    training_set = TrainingSet(dataset, (Subset.CLEAN,), data_settings, 0)
    context = DistributedContext(torch.device("cpu"), worker_count=worker_count)
    return closing(BatchLoader(dataset, training_set, alignment, settings, context))


def load_epochs(loader, faces, epochs):
    """Return the batch indices and the crops of one batch of `faces` for each of `epochs`."""
    index_batches = [BatchIndices(np.array(faces), np.full(len(faces), epoch)) for epoch in epochs]
    return zip(*loader.iter_training_batches(index_batches, 0, epochs[0], 0), strict=True)


@pytest.fixture
def without_random_transforms(monkeypatch):
    monkeypatch.setattr("trainer.data.augment.BatchAugmenter._apply_random_affine", lambda _, matrices: matrices)
    monkeypatch.setattr(tiles, "sample_point_noise", lambda centers, *_: (centers * 0 + 1, centers * 0))


@pytest.fixture
def with_one_mask_per_face(monkeypatch):
    """As in a training set of over 512 faces."""
    monkeypatch.setattr("trainer.data.loader._MAX_MASKS_PER_FACE", 1)


@pytest.mark.usefixtures("without_random_transforms")
@pytest.mark.parametrize(("mask_epochs", "expected_mask_count"), [(0, 1), (1, 4), (2, 2)])
def test_loader_changes_masks_after_mask_epochs(dataset, mask_epochs, expected_mask_count):
    with open_loader(dataset, DataSettings(masks=1, mask_epochs=mask_epochs)) as loader:
        _, crop_batches = load_epochs(loader, [0], range(4))
        unmasked_crop = next(loader.iter_inference_batches(np.array([0])))[0].numpy().astype(int)
    masked_crops = [crops[0].numpy() for crops in crop_batches]
    assert len({crop.tobytes() for crop in masked_crops}) == expected_mask_count
    for crop in masked_crops:
        difference = np.abs(crop - unmasked_crop)
        assert difference[80:100, 40:72].mean() > 10  # the mouth
        assert difference[:40].mean() < 10  # the forehead
    if not mask_epochs:
        stored_copy = ARCFACE.crop_face(dataset.read_pixels(1), dataset.read_face(1))
        np.testing.assert_allclose(masked_crops[0], stored_copy, atol=3)


@pytest.mark.usefixtures("without_random_transforms", "with_one_mask_per_face")
def test_loader_recolors_only_the_mask(dataset):
    with open_loader(dataset, DataSettings(masks=1)) as loader:
        _, crop_batches = load_epochs(loader, [0, 1, 2], range(8))
    deviations = torch.stack(crop_batches).float().std(0)
    assert deviations[:, 80:100, 40:72].mean() > 10
    assert deviations[:, :40].max() == 0


@pytest.mark.usefixtures("with_one_mask_per_face")
def test_loader_decodes_and_renders_each_face_once(dataset):
    with (
        open_loader(dataset, DataSettings(masks=0.5)) as loader,
        mock.patch.object(FrozenDataset, "read_pixels", wraps=dataset.read_pixels) as read_pixels,
        mock.patch.object(render, "fit_mask", wraps=render.fit_mask) as fit_mask,
    ):
        load_epochs(loader, range(6), range(1))
        first_fit_count = fit_mask.call_count
        index_batches, _ = load_epochs(loader, range(6), range(1, 6))
    assert (read_pixels.call_count, fit_mask.call_count) == (6, first_fit_count)
    assert 0.2 < np.mean([batch.masked for batch in index_batches]) < 0.8


@pytest.mark.usefixtures("with_one_mask_per_face")
@pytest.mark.parametrize(("cache_mb", "worker_count"), [(0, 0), (1, 0), (1, 2)])
def test_loader_output_is_independent_of_cache_workers_and_history(dataset, cache_mb, worker_count):
    settings = DataSettings(masks=0.5, colour=0.3, blur=0.3, erase=0.3)
    faces = [*range(20), 3, 3]
    with open_loader(dataset, settings) as loader:
        _, expected = load_epochs(loader, faces, range(3))
    with open_loader(dataset, settings, cache_mb=cache_mb, worker_count=worker_count) as loader:
        next(loader.iter_inference_batches(np.repeat(np.arange(4), 64)))  # abandoned with requests in progress
        _, actual = load_epochs(loader, faces, range(1, 3))
    assert torch.equal(torch.stack(actual), torch.stack(expected[1:]))


@pytest.mark.parametrize("alignment", [ARCFACE, DLIB, ARCFACE.resize_to(448)])
def test_loader_inference_crops_match_direct_alignment(dataset, alignment):
    with open_loader(dataset, DataSettings(), alignment) as loader:
        (crop,) = next(loader.iter_inference_batches(np.array([0]))).numpy()
    assert np.abs(crop.astype(int) - crop_sample(dataset, 0, alignment)).mean() < (1 if alignment.size > 150 else 0.05)


def test_loader_reports_face_without_fitting_mask_as_unmasked(dataset):
    error = Unusable(render.Reason.POOR_MASK_FIT)
    with (
        open_loader(dataset, DataSettings(masks=1)) as loader,
        mock.patch.object(render, "fit_mask", side_effect=error),
    ):
        (batch_indices,), _ = load_epochs(loader, [0], range(1))
    assert not batch_indices.masked.any()


def test_loader_reports_killed_worker(dataset):
    other_children = set(multiprocessing.active_children())
    with open_loader(dataset, DataSettings(), worker_count=1) as loader:
        load_epochs(loader, [0], range(1))
        (worker,) = set(multiprocessing.active_children()) - other_children
        worker.kill()
        with pytest.raises(FacemillError, match="loader process was killed"):
            list(load_epochs(loader, [5], range(1)))
