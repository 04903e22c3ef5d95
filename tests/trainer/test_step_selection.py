from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from unittest import mock

import pytest
import torch

from tests.support.onnx_models import get_mobilefacenet_path
from tests.support.recorded_graph import record_graph, simulate_cuda_graphs
from tests.support.small_runs import has_same_checkpoint, iter_steps, open_method, skip_export, train_small_run
from trainer import calibration, distributed, step_selection
from trainer.methods.arcface import ArcFace

TINY_RUN = {"steps": 3, "batch": 4, "data.masks": 0, "machine.precision": "fp32"}


@pytest.fixture(scope="module")
def train_tiny_run(dataset, tmp_path_factory):
    """A function that trains a run without calibration or export, and returns its directory."""

    def train_run(method="arcface", overrides=None):
        with skip_export(), mock.patch.object(calibration, "calibrate_threshold", return_value=None):
            return train_small_run(method, dataset, tmp_path_factory.mktemp("run"), TINY_RUN | (overrides or {})).folder

    return train_run


@pytest.fixture(scope="module")
def get_eager_run(train_tiny_run):
    return cache(train_tiny_run)


@pytest.fixture
def notices(monkeypatch):
    messages = []
    monkeypatch.setattr(step_selection, "print_notice", messages.append)
    return messages


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("virface", {"steps": 8, "optimizer": "sgd", "virface.rounds": 1, "margin.sample_rate": 0.1}),
        ("webly", {"steps": 6, "webly.ways": 3, "webly.queries": 1, "webly.mining_margin": 1}),
        pytest.param("arcface", {"backbone": "dlib", "data.most_faces": 16, "data.masks": 0.5}, marks=pytest.mark.slow),
        pytest.param("webly", {"backbone": "dlib", "webly.fusion": "gated", "steps": 4}, marks=pytest.mark.slow),
        pytest.param("arcface", {"machine.precision": "fp16"}, marks=pytest.mark.slow),
        *(
            pytest.param("virface", {"steps": 8, "virface": settings}, marks=pytest.mark.slow)
            for settings in (
                {"use": "augment", "instances": 2},
                {"use": "npair"},
                {"use": "uir"},
                {"use": "cluster"},
                {"joint": True, "dropout": 0.5, "dedup": "batch"},
            )
        ),
    ],
)
def test_captured_run_equals_eager_run(train_tiny_run, notices, method, overrides):
    expected = train_tiny_run(method, overrides)
    capture_graph = mock.Mock(wraps=record_graph)
    with simulate_cuda_graphs(capture_graph):
        actual = train_tiny_run(method, overrides)
    assert capture_graph.called
    assert notices == []
    assert has_same_checkpoint(actual, expected)


@pytest.mark.slow
def test_captured_fine_tuning_of_onnx_model_equals_eager_run(train_tiny_run, notices):
    overrides = {"backbone": "onnx", "init": str(get_mobilefacenet_path()), "data.most_faces": 16, "data.masks": 0.5}
    expected = train_tiny_run("arcface", overrides)
    with simulate_cuda_graphs():
        actual = train_tiny_run("arcface", overrides)
    assert notices == []
    assert has_same_checkpoint(actual, expected)


def test_two_graphs_with_gradient_averaging_equal_eager_step(dataset, monkeypatch, notices):
    monkeypatch.setattr(distributed.DistributedContext, "all_reduce", lambda _, values: values.add_(0.01))
    states = []
    for graph_context in (nullcontext(), simulate_cuda_graphs()):
        with graph_context, open_method("arcface", dataset, TINY_RUN) as (method, loader):
            method.context = replace(method.context, world_size=2)
            list(iter_steps(method, loader))
        states.append(method.state_dict())
    assert notices == []
    torch.testing.assert_close(*states, rtol=0, atol=0)


def capture_nothing(function):
    function()
    return lambda: None


def fail_after_step(function):
    function()
    raise RuntimeError("operation failed due to a previous error during capture")


@pytest.mark.parametrize(
    ("capture_graph", "expected_cause"), [(capture_nothing, "differs from the eager"), (fail_after_step, "previous")]
)
def test_faulty_capture_falls_back_to_eager_step(train_tiny_run, get_eager_run, notices, capture_graph, expected_cause):
    with simulate_cuda_graphs(capture_graph):
        actual = train_tiny_run()
    (notice,) = notices
    assert expected_cause in notice
    assert has_same_checkpoint(actual, get_eager_run())


def test_step_that_reads_a_tensor_is_not_captured(train_tiny_run, notices, monkeypatch):
    forward = ArcFace.forward
    monkeypatch.setattr(ArcFace, "forward", lambda self, batch: forward(self, batch) if batch.progress >= 0 else {})
    with simulate_cuda_graphs():
        train_tiny_run()
    assert "_local_scalar_dense is not permitted" in notices[0]


def compile_without_compiler(function, **_):
    return mock.Mock(side_effect=RuntimeError("Failed to find C compiler."))


def compile_incorrectly(function, **_):
    return lambda images: function(images.flip(0))


@pytest.mark.parametrize(
    ("compile_function", "expected_cause"),
    [(compile_without_compiler, "C compiler"), (compile_incorrectly, "differs from the eager")],
)
def test_faulty_compilation_falls_back_to_eager_step(
    train_tiny_run, get_eager_run, notices, compile_function, expected_cause
):
    with mock.patch.object(torch, "compile", compile_function):
        actual = train_tiny_run(overrides={"machine.compile": True})
    assert expected_cause in notices[-1]
    assert has_same_checkpoint(actual, get_eager_run())


@pytest.mark.parametrize(("min_seconds", "expected_compiled"), [(0, True), (600, False)])
def test_default_compiles_only_a_long_phase(train_tiny_run, get_eager_run, monkeypatch, min_seconds, expected_compiled):
    expected = get_eager_run()
    monkeypatch.setattr(distributed, "_can_compile_by_default", lambda _: True)
    monkeypatch.setattr(step_selection, "MIN_COMPILE_SECONDS", min_seconds)
    with mock.patch.object(torch, "compile", side_effect=lambda function, **_: function) as compile_function:
        actual = train_tiny_run()
    assert compile_function.called == expected_compiled
    assert has_same_checkpoint(actual, expected)
