import pkgutil
import subprocess
import sys

import pytest
import torch
from torch import nn

from curation.faces.align import ARCFACE
from tests.support.small_runs import iter_steps, open_method
from trainer import presets
from trainer.backbones.base import Backbone
from trainer.methods.arcface import ArcFace
from trainer.registry import BACKBONES, METHODS, BackboneSpec, MethodSpec


class CustomMethod(ArcFace):
    pass


class PoolingBackbone(Backbone):
    alignment = ARCFACE
    feature_dim = 3

    def __init__(self, embedding_dim):
        super().__init__()
        self.embedding_dim = embedding_dim
        self.projection = nn.Linear(self.feature_dim, embedding_dim)

    def forward(self, images):
        features = images.mean(dim=(2, 3))
        return self.projection(features), features


def test_registry_entries_suffice_to_train_new_classes(dataset, monkeypatch):
    monkeypatch.setitem(METHODS, "custom", MethodSpec("Custom", f"{__name__}:CustomMethod"))
    # Valid backbone names are fixed when `trainer.settings` is imported, so this replaces an existing entry.
    monkeypatch.setitem(BACKBONES, "small", BackboneSpec(f"{__name__}:PoolingBackbone", (4,)))
    with open_method("custom", dataset) as (method, loader):
        initial_weight = method.network.projection.weight.clone()
        assert len(list(iter_steps(method, loader))) == 7
    assert isinstance(method, CustomMethod)
    assert initial_weight.shape == (4, 3)
    assert not torch.equal(method.network.projection.weight, initial_weight)


@pytest.mark.parametrize("name", BACKBONES)
def test_backbones_entry_is_valid_setting_and_class(name):
    assert presets.resolve_preset("arcface", "quick", {"backbone": name.upper()}).backbone == name
    assert issubclass(pkgutil.resolve_name(BACKBONES[name].class_path), Backbone)


def test_registry_and_run_readers_import_without_pytorch():
    modules = "trainer.registry, trainer.presets, trainer.runs, trainer.summary, trainer.evaluation.holdout"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
