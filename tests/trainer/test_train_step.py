import pytest
import torch

from curation.errors import FacemillError
from tests.support.small_runs import iter_steps, open_method, train_small_run
from trainer import runs, train
from trainer.methods.base import TrainingMethod


def limit_batch_size(monkeypatch, max_face_count):
    run_network = TrainingMethod.run_network

    def run_limited_network(self, images):
        if len(images) > max_face_count:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return run_network(self, images)

    monkeypatch.setattr(TrainingMethod, "run_network", run_limited_network)


@pytest.mark.parametrize(
    ("method_name", "max_face_count", "expected_message"),
    [
        ("arcface", 10, "32 faces in a step.*--set batch=8, which fits"),
        ("webly", 10, "15 faces in a step.*--set webly.ways=2, which fits"),
        ("arcface", 3, "even with the smallest batch"),
    ],
)
def test_out_of_memory_names_batch_that_fits(dataset, monkeypatch, method_name, max_face_count, expected_message):
    limit_batch_size(monkeypatch, max_face_count)
    with (
        open_method(method_name, dataset, {"batch": 32, "webly.ways": 5}) as (method, loader),
        pytest.raises(FacemillError, match=expected_message),
    ):
        next(iter_steps(method, loader))


def test_out_of_memory_outside_step_fails_run_with_advice(dataset, tmp_path, monkeypatch):
    def build_too_large_method(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(train, "build_method", build_too_large_method)
    with pytest.raises(FacemillError):
        train_small_run("arcface", dataset, tmp_path / "run")
    assert "smaller backbone" in runs.read(tmp_path / "run").failure
