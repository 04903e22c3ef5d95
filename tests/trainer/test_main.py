"""`python -m trainer` in processes of its own."""

import os
import subprocess
import sys

import pytest
from safetensors.torch import load_file

from curation.errors import FacemillError
from tests.support.servers import wait_until
from tests.support.small_runs import build_trainer_arguments, has_same_checkpoint, train_small_run
from trainer import runs

SUSPENDING_TRAINER_SCRIPT = """
import runpy, signal
from trainer.train_step import StepRunner

run_step = StepRunner.run_step

def suspend_before_last_step(self, phase, first_step, step_index, *arguments):
    if first_step + step_index == 19:
        signal.raise_signal(signal.SIGSTOP)
    return run_step(self, phase, first_step, step_index, *arguments)

StepRunner.run_step = suspend_before_last_step
runpy.run_module("trainer", run_name="__main__")
"""
TORCHRUN_COMMAND = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]
MODULES_ABSENT_ON_GPU_NODES = (
    "alembic app celery dlib faiss httpx onnxruntime pillow_heif platformdirs pydantic scipy simplejpeg sqlalchemy "
    "streamlit torchvision typer"
)


@pytest.mark.usefixtures("without_export")
def test_main_resumes_to_same_weights_after_sigkill(dataset, tmp_path):
    run_directory = tmp_path / "killed"
    overrides = {"steps": 20, "machine.checkpoint_seconds": 600}
    arguments = build_trainer_arguments("virface", dataset, run_directory, overrides | {"machine.workers": 1})
    with subprocess.Popen([sys.executable, "-c", SUSPENDING_TRAINER_SCRIPT, *arguments]) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            assert runs.read(run_directory).state == "running"
            with pytest.raises(FacemillError, match="training already"):
                train_small_run("virface", dataset, run_directory, overrides)
        finally:
            process.kill()
    assert 0 < load_file(run_directory / runs.CHECKPOINT_FILE)["step"] < runs.read(run_directory).step == 19
    wait_until(lambda: runs.read(run_directory).state == "stopped", "the loader worker releases the run's lock")

    resumed_run = train_small_run("virface", dataset, run_directory, overrides)
    reference_run = train_small_run("virface", dataset, tmp_path / "reference", overrides)
    assert has_same_checkpoint(resumed_run.folder, reference_run.folder)
    assert [record["step"] for record in resumed_run.metrics()] == list(range(1, 21))
    assert {run.name for run in runs.list_runs(tmp_path)} == {"killed", "reference"}


@pytest.mark.usefixtures("without_export")
@pytest.mark.parametrize("method", ["virface", pytest.param("webly", marks=pytest.mark.slow)])
def test_main_keeps_two_ranks_synchronized(dataset, tmp_path, method):
    """The loop compares the ranks' weights at every checkpoint, here at each step, and fails if they differ."""
    overrides = {"machine.checkpoint_seconds": 0, "batch": 4, "steps": 8, "margin.sample_rate": 0.1}
    arguments = build_trainer_arguments(method, dataset, tmp_path / "two", overrides)
    command = [*TORCHRUN_COMMAND, "-m", "trainer", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Trained two for 8 steps") == 1
    distributed_run = runs.read(tmp_path / "two")
    assert (distributed_run.state, distributed_run.processes, len(distributed_run.metrics())) == ("finished", 2, 8)
    single_process_run = train_small_run(method, dataset, tmp_path / "one", overrides)
    assert distributed_run.metrics()[0]["loss"] != single_process_run.metrics()[0]["loss"]


def test_main_runs_without_application_libraries_or_warnings(dataset, tmp_path):
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({MODULES_ABSENT_ON_GPU_NODES.split()})); "
        "runpy.run_module('trainer', run_name='__main__')"
    )
    arguments = build_trainer_arguments("webly", dataset, tmp_path / "run", {"backbone": "dlib", "steps": 2})
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert "torchvision" not in result.stderr
    assert runs.read(tmp_path / "run").model.exists()
