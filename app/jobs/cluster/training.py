"""Training on a worker of the train queue, which downloads the dataset and uploads the run as it progresses."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from app.jobs.cluster import broker
from app.jobs.cluster.executor import CeleryExecutor
from app.jobs.cluster.trainer_process import TrainingRequest, check_trainer_exit, start_trainer
from app.jobs.cluster.worker_context import current_lease
from app.jobs.crash_isolation import MAX_CRASHES
from curation.cluster import Cluster
from curation.enums import EMBEDDER_NAMES
from curation.errors import FacemillError, ServiceUnavailableError
from curation.runtime.progress import track_progress
from curation.store.directory_sync import DirectorySync
from trainer import runs
from trainer.registry import DLIB_BACKBONE

_UPLOAD_INTERVAL_SECONDS = 3
_DIRECTORY_PREFIX = "training-"
_LOCK_FILE = ".lock"


def train_on_worker(executor: CeleryExecutor, cluster: Cluster, request: TrainingRequest) -> runs.Run:
    """Submit `request`, show its progress, and return the run from this machine's copy of it."""
    if request.dataset_name not in cluster.datasets.list_names():
        raise FacemillError(
            f"There is no dataset {request.dataset_name}. Make one with `facemill freeze {request.dataset_name}`."
        )
    function = partial(_run_training, _make_init_relative(request, cluster.runs.directory))
    run_directory = cluster.runs.directory / request.run_name
    with runs.lock_run(run_directory), ExitStack() as exit_stack:
        monitor = _TrainingMonitor(cluster.runs, request.run_name, exit_stack)
        try:
            (outcome,) = executor.run_functions(broker.TRAIN_QUEUE, [function], on_poll=monitor.update_progress)
        finally:
            with cluster.catalog.acquire_lock(
                f"run-{request.run_name}", wait=True
            ):  # a canceled worker saves a checkpoint
                cluster.runs.pull(request.run_name)
    if outcome.has_crashed:
        raise FacemillError(
            f"Worker processes crashed {MAX_CRASHES} times on the run {request.run_name}. They may be out of memory."
        )
    return runs.read(run_directory)


def remove_stale_directories(working_directory: Path) -> None:
    """Delete the training directories that killed workers left in `working_directory`."""
    for directory in working_directory.glob(f"{_DIRECTORY_PREFIX}*"):
        with suppress(Timeout), FileLock(directory / _LOCK_FILE, timeout=0):
            shutil.rmtree(directory)


def _make_init_relative(request: TrainingRequest, runs_directory: Path) -> TrainingRequest:
    """Rewrite the `init` override as `runs/NAME`, which is valid in a worker's training directory."""
    init = request.overrides.get("init")
    if not isinstance(init, str) or init in (DLIB_BACKBONE, *EMBEDDER_NAMES):
        return request
    if not Path(init).is_relative_to(runs_directory):
        raise FacemillError(
            f"On a cluster, init must name one of the project's runs or a registry model, got {init!r}."
        )
    relative_init = Path(init).relative_to(runs_directory.parent).as_posix()
    return replace(request, overrides=request.overrides | {"init": relative_init})


class _TrainingMonitor:
    """Downloads the run's latest state, and shows it in a progress bar that `exit_stack` closes."""

    def __init__(self, run_mirror: DirectorySync, run_name: str, exit_stack: ExitStack) -> None:
        self._run_mirror = run_mirror
        self._run_name = run_name
        self._exit_stack = exit_stack
        self._on_progress: Callable[[int], None] | None = None
        self._step = 0

    def update_progress(self) -> None:
        self._run_mirror.pull(self._run_name)
        run_directory = self._run_mirror.directory / self._run_name
        if not runs.is_run_directory(run_directory):
            return
        run = runs.read(run_directory)
        if not run.total:
            return
        if self._on_progress is None:
            self._on_progress = self._exit_stack.enter_context(track_progress("Training", run.total, "steps"))
        metrics = run.metrics()
        step = max(run.step, metrics[-1]["step"]) if metrics else run.step
        self._on_progress(step - self._step)
        self._step = step


def _run_training(request: TrainingRequest) -> None:
    """Runs on a worker, until the trainer exits or the work item is canceled."""
    lease = current_lease.get()
    context = lease.context
    with (
        context.catalog.acquire_lock(f"run-{request.run_name}", wait=True),
        context.catalog.acquire_lock(f"dataset-{request.dataset_name}", wait=True, shared=True),
        _create_training_directory(context.working_directory) as directory,
    ):
        DirectorySync(context.object_storage, directory, "datasets").pull(request.dataset_name)
        run_mirror = DirectorySync(context.object_storage, directory, "runs")
        _download_runs(run_mirror, request)

        def upload_run() -> None:
            context.catalog.check_locks()
            if runs.is_run_directory(run_mirror.directory / request.run_name):
                run_mirror.push(request.run_name)

        with start_trainer(directory, request) as process:
            while not _wait_for_exit(process, _UPLOAD_INTERVAL_SECONDS) and lease.is_valid():
                with suppress(ServiceUnavailableError):  # the next upload retries
                    upload_run()
        upload_run()
        check_trainer_exit(directory, request, process.returncode)


def _download_runs(run_mirror: DirectorySync, request: TrainingRequest) -> None:
    """Download the run to resume, if it exists, and the run that its `init` setting names."""
    run_mirror.pull(request.run_name)
    run_directory = run_mirror.directory / request.run_name
    saved_settings = runs.read(run_directory).settings if runs.is_run_directory(run_directory) else {}
    init = request.overrides.get("init") or saved_settings.get("init")
    if init and init not in (DLIB_BACKBONE, *EMBEDDER_NAMES):
        run_mirror.pull(Path(init).parts[1])


@contextmanager
def _create_training_directory(working_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, locked so that `remove_stale_directories` skips it while this process lives."""
    with FileLock(working_directory / _LOCK_FILE):
        remove_stale_directories(working_directory)
        directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=working_directory))
        lock = FileLock(directory / _LOCK_FILE)
        lock.acquire()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()


def _wait_for_exit(process: subprocess.Popen[bytes], timeout: float) -> bool:
    """Return whether `process` exited within `timeout` seconds."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout)
    return process.returncode is not None
