from dataclasses import replace

import pytest
import torch

from curation.datasets.format import UNLABELED_LABEL, Subset, write_dataset
from tests.support.small_runs import SMALL_RUN_OVERRIDES, iter_steps, open_method
from tests.support.tensors import flatten_state
from trainer.train import train_model


def test_virface_alternates_backbone_and_generator_updates(dataset):
    updates_by_phase = {}
    with open_method("virface", dataset) as (method, loader):
        modules = {"network": method.network, "generator": method.generator}
        previous_states = {name: flatten_state(module) for name, module in modules.items()}
        for step in iter_steps(method, loader):
            states = {name: flatten_state(module) for name, module in modules.items()}
            updated_names = [name for name in modules if not torch.equal(states[name], previous_states[name])]
            updates_by_phase[step.phase_name] = updated_names
            previous_states = states
            is_unlabeled = method.training_set.subsets[step.batch_indices.faces] == Subset.UNLABELED
            assert is_unlabeled.tolist() == [False] * 4 + [step.phase_name.startswith("refine")] * 4
    assert list(updates_by_phase.items()) == [
        ("supervised", ["network"]),
        ("generator 1", ["generator"]),
        ("refine 1", ["network"]),
        ("generator 2", ["generator"]),
        ("refine 2", ["network"]),
    ]


def test_virface_excludes_unlabeled_faces_of_labeled_person(samples, tmp_path):
    overlapping_samples = [
        replace(sample, key=f"x{sample.key}", subset=Subset.UNLABELED, label=UNLABELED_LABEL)
        for sample in samples
        if sample.key in ("1-1", "1-2", "1-3")
    ]
    dataset = write_dataset(tmp_path / "data", [*samples, *overlapping_samples], {})
    with open_method("virface", dataset, {"backbone": "dlib", "virface.overlap": 0.8}) as (method, loader):
        method.init_from_pretrained(loader)
        method.prepare_phase(method.build_phases()[-1], loader)
    assert not method.usable[-3:].any()
    assert method.usable[:-3].float().mean() > 0.5


@pytest.mark.usefixtures("without_export")
def test_virface_released_preset_refines_both_networks_jointly(dataset, tmp_path):
    overrides = {name: SMALL_RUN_OVERRIDES[name] for name in ("backbone", "batch", "machine")} | {"steps": 3}
    records = train_model("virface", dataset.directory, tmp_path / "run", "released", overrides).metrics()
    assert [record["phase"] for record in records] == ["supervised", "generator 1", "refine 1"]
    assert {"virinstance_loss", "reconstruction_loss"} <= set(records[-1])
