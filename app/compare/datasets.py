"""The frozen dataset that each variant trains on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from app.compare.plan import ShallowPoolConfig, Variant
from app.services import stages
from app.settings import ProjectSettings
from curation.config import loader
from curation.datasets.format import FrozenDataset, MaskKind, Sample, Split, Subset, write_dataset
from curation.errors import FacemillError
from curation.project import Project


def prepare_datasets(project: Project, settings: ProjectSettings, variants: Sequence[Variant]) -> list[FrozenDataset]:
    """Return one dataset per variant, reusing existing datasets."""
    datasets_by_key = dict[str, FrozenDataset]()
    datasets = list[FrozenDataset]()
    for variant in variants:
        if variant.dataset:
            dataset = FrozenDataset(project.get_dataset_directory(variant.dataset))
        else:
            if (key := repr(variant.freeze)) not in datasets_by_key:
                variant_settings = loader.apply_overrides(settings, {"freeze": variant.freeze})
                datasets_by_key[key] = stages.freeze_dataset(
                    project, None, variant_settings, curated=bool(datasets_by_key)
                )
            dataset = datasets_by_key[key]
        datasets.append(
            create_shallow_dataset(project, dataset, variant.shallow) if variant.shallow.people else dataset
        )
    return datasets


def create_shallow_dataset(project: Project, dataset: FrozenDataset, pool_config: ShallowPoolConfig) -> FrozenDataset:
    """A copy of `dataset` whose unlabelled pool is made of its own people, so that their photos can be counted.

    Those with the most photos are taken, so the labelled people are the same for any number of photos. The pool's
    samples keep their names, which training ignores, so that erasure finds them.
    """
    dataset_directory = project.get_dataset_directory(
        f"{dataset.directory.name[:40]}-{dataset.hash[:6]}-shallow-{pool_config.people}x{pool_config.photos}"
    )
    with project.lock("freeze"):
        if dataset_directory.exists():
            return FrozenDataset(dataset_directory)
        subset_counts = Counter[str]()
        mask_counts = Counter[str]()
        summary = {key: value for key, value in dataset.info.items() if key not in ("fingerprint", "retired")}
        summary |= {
            "people": cast("int", summary.get("people", pool_config.people)) - pool_config.people,
            "subsets": subset_counts,
            "masks": mask_counts,
        }
        return write_dataset(
            dataset_directory,
            _relabel_samples(dataset, _select_pool_keys(dataset, pool_config), subset_counts, mask_counts),
            summary,
            dataset.read_texture(),
            dataset.embedder_path,
        )


def _select_pool_keys(dataset: FrozenDataset, pool_config: ShallowPoolConfig) -> dict[int, set[str]]:
    """The keys of each chosen person's photos."""
    labels = dataset.read_column("label")
    keys = dataset.read_column("key")
    is_labeled_train = np.isin(dataset.read_column("subset"), (Subset.CLEAN, Subset.WEB)) & (
        dataset.read_column("split") == Split.TRAIN
    )
    keys_by_label: dict[int, list[str]] = {}
    for row in np.random.default_rng(0).permutation(
        np.flatnonzero(is_labeled_train & ~dataset.read_column("original").astype(bool))
    ):
        keys_by_label.setdefault(int(labels[row]), []).append(keys[row])
    eligible_labels = sorted(
        (label for label, person_keys in keys_by_label.items() if len(person_keys) >= pool_config.photos),
        key=lambda label_id: -len(keys_by_label[label_id]),
    )
    if (max_people := min(len(eligible_labels), len(keys_by_label) - 2)) < pool_config.people:
        raise FacemillError(
            f"The dataset {dataset.directory.name} can spare {max(max_people, 0)} people "
            f"with {pool_config.photos} photos each, not {pool_config.people}. Lower shallow.people or shallow.photos."
        )
    return {label: set(keys_by_label[label][: pool_config.photos]) for label in eligible_labels[: pool_config.people]}


def _relabel_samples(
    dataset: FrozenDataset, pool_keys: dict[int, set[str]], subset_counts: Counter[str], mask_counts: Counter[str]
) -> Iterator[Sample]:
    for sample in dataset:
        if (sample.original or sample.key) in pool_keys.get(sample.label, ()):
            sample = replace(sample, subset=Subset.UNLABELED)
        elif sample.label in pool_keys or sample.subset is Subset.UNLABELED:
            continue
        subset_counts[sample.subset] += sample.split is Split.TRAIN and sample.original is None
        if sample.mask is not MaskKind.NONE:
            mask_counts[sample.mask] += 1
        yield sample
