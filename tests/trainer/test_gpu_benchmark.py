import math
import os
import subprocess
import sys
import time

import pytest

from benchmarks.subprocesses import SubprocessError, run_in_subprocess
from tests.support import requirements
from tests.trainer.test_main import MODULES_ABSENT_ON_GPU_NODES


def run_gpu_benchmark(tmp_path, *options):
    """Run the benchmark on the CPU without the application's libraries or any model, and return its lines' words."""
    blocker = f"import sys; sys.modules.update(dict.fromkeys({MODULES_ABSENT_ON_GPU_NODES.split()}))"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "FACEMILL_MODELS": str(tmp_path)}
    command = [sys.executable, "-m", "benchmarks.gpu", "--device=cpu", "--tiny", *options]
    result = subprocess.run(command, cwd=requirements.REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return [line.split() for line in result.stdout.splitlines()[1:] if line]


def test_gpu_benchmark_checks_and_times_a_method_on_cpu(tmp_path):
    check_row, header, speed_row = run_gpu_benchmark(tmp_path, "--method=virface", "--only=gradients", "--only=speed")
    assert check_row[:3] == ["ok", "virface", "gradients"]
    assert header[:3] == ["method", "batch", "samples/s"]
    assert speed_row[:2] == ["virface", "4"]
    assert float(speed_row[2]) > 0


@pytest.mark.slow
def test_gpu_benchmark_passes_every_check_on_cpu(tmp_path):
    rows = run_gpu_benchmark(tmp_path, "--no-speed")
    passed_checks = {(method, name) for status, method, name, *_ in rows if status == "ok"}
    methods = ("arcface", "virface", "webly")
    assert passed_checks == {(method, name) for method in methods for name in ("gradients", "resume", "export")}


@pytest.mark.slow
def test_run_in_subprocess_reports_exception_crash_and_timeout():
    with pytest.raises(SubprocessError, match="ValueError"):
        run_in_subprocess(math.inf, int, "text")
    with pytest.raises(SubprocessError, match="exit code 3"):
        run_in_subprocess(math.inf, os._exit, 3)
    with pytest.raises(TimeoutError):
        run_in_subprocess(time.monotonic() + 0.2, time.sleep, 60)
