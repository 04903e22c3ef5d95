"""Datasets of solid-color images, for tests that need no face model."""

from dataclasses import replace

import numpy as np

from curation.datasets.format import UNLABELED_LABEL, MaskKind, Sample, Split, Subset, write_dataset
from curation.faces.align import ARCFACE
from curation.faces.face import Face
from curation.files import images

_POINTS = np.array(ARCFACE.template, np.float32) / 2 + 4
SYNTHETIC_FACE = Face(np.array([10, 10, 54, 60], np.float32), 1, _POINTS, _POINTS)


def generate_samples(train_names, holdout_names=(), photo_count=6, unlabeled_count=2):
    """Each person's first photo has a masked copy, and a training person's last waits for review."""
    for label, name in enumerate([*train_names, *holdout_names]):
        split = Split.TRAIN if label < len(train_names) else Split.HOLDOUT
        for index in range(photo_count):
            sample = _make_sample(label, index, name=name, split=split, group=("Asian", "African")[label % 2])
            is_doubtful = split is Split.TRAIN and index == photo_count - 1
            yield replace(sample, subset=Subset.DOUBTFUL) if is_doubtful else sample
            if index == 0:
                yield replace(sample, key=f"{sample.key}-masked", mask=MaskKind.SYNTHETIC, original=sample.key)
    yield from (_make_sample(UNLABELED_LABEL, index, subset=Subset.UNLABELED) for index in range(unlabeled_count))


def write_synthetic_dataset(project, name, dataset_samples, summary=None):
    return write_dataset(project.get_dataset_directory(name), dataset_samples, summary or {})


def get_label_color(label):
    """Return the red value of the images with `label`."""
    return 10 * (label + 1) % 250


def _make_sample(label, index, **fields):
    pixels = np.full((64, 64, 3), (get_label_color(label), 8 * index % 250, 128), np.uint8)
    photo_hash = f"{label + 1:010x}{index:010x}" + "0" * 44
    is_web = label >= 0 and index % 2 == 0
    slug = (fields.get("name") or "").replace(" ", "_")
    return Sample(
        f"{photo_hash[:20]}-{label + 1}-32",
        images.encode_jpeg(pixels),
        SYNTHETIC_FACE,
        None,
        label,
        photo=photo_hash,
        origin=f"https://photos.example/{slug}/{index}.jpg" if is_web else f"/home/someone/{slug}/{index}.jpg",
        page=f"https://photos.example/{slug}" if is_web else None,
        author="Pat Lens" if is_web else None,
        license="CC BY-SA 4.0" if is_web else None,
        source="urls" if is_web else "folder",
        **fields,
    )
