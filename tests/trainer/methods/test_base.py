from types import SimpleNamespace

import pytest
import torch

from tests.support.small_runs import open_method


def test_anchor_loss_factor_applies_only_to_unmasked_faces(dataset):
    with open_method("arcface", dataset, {"backbone": "dlib", "anchor_bare": 4}) as (method, _):
        embeddings = torch.eye(2, method.network.embedding_dim)  # orthogonal to the anchors, which are still 0
        batch = SimpleNamespace(face_indices=torch.arange(2), masked=torch.tensor([True, False]))
        assert float(method.compute_anchor_loss(batch, embeddings)["anchor"].value) == pytest.approx((1 + 4) / 2)
