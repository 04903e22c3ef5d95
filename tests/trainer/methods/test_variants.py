"""The settings that select the papers' baselines and ablations."""

import pytest

from tests.support.small_runs import iter_steps, open_method
from tests.support.tensors import flatten_state

VIRFACE_TERMS = {"margin", "reconstruction", "kl", "virclass", "virinstance"}
VIRFACE_VARIANTS = [
    ({}, VIRFACE_TERMS),
    ({"margin.kind": "cosface"}, VIRFACE_TERMS),
    ({"margin.kind": "sphereface"}, VIRFACE_TERMS),
    ({"virface.detach": True}, VIRFACE_TERMS),
    ({"virface.joint": True}, VIRFACE_TERMS),
    ({"virface.dropout": 0.5}, VIRFACE_TERMS),
    ({"virface.over_instances": "sum"}, VIRFACE_TERMS),
    ({"virface.dedup": "batch", "virface.overlap": 0.5}, VIRFACE_TERMS),
    ({"virface.use": "supervised"}, {"margin"}),
    ({"virface.use": "cluster"}, {"margin"}),
    ({"virface.use": "virclass"}, {"margin", "virclass"}),
    ({"virface.use": "uir"}, {"margin", "uir"}),
    ({"virface.use": "npair"}, {"margin", "npair"}),
    ({"virface.use": "augment"}, {"margin", "virclass", "virinstance"}),
]
WEBLY_OVERRIDES = [
    {},
    {"streams": "spatial"},
    {"streams": "dct"},
    {"fusion": "none"},
    {"fusion": "literal"},
    {"loss": "l1"},
    {"loss": "l2"},
    {"loss": "cosine"},
    {"curriculum": False},
    {"web": False},
    {"reverse_clean": 1},
    {"mining_after": 1},
    {"shots": 2},
]
WEBLY_VARIANTS = [({"webly": overrides}, {"relation", "margin"}) for overrides in WEBLY_OVERRIDES]


@pytest.mark.parametrize(("method_name", "variants"), [("virface", VIRFACE_VARIANTS), ("webly", WEBLY_VARIANTS)])
def test_method_variants_have_expected_terms_and_distinct_weights(dataset, method_name, variants):
    weight_checksums = set()
    for overrides, expected_terms in variants:
        with open_method(method_name, dataset, overrides) as (method, loader):
            metric_names = {name for step in iter_steps(method, loader) for name in step.metrics}
        terms = {name.removesuffix("_loss") for name in metric_names if name.endswith("_loss")}
        assert terms == expected_terms, overrides
        assert flatten_state(method).isfinite().all(), overrides
        weight_checksums.add(float(flatten_state(method.network).double().abs().sum()))
    assert len(weight_checksums) == len(variants)
