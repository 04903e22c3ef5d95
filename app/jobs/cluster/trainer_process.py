"""The trainer as a subprocess of a worker, because a Celery pool process cannot start data loader processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from app.logging_config import configure_logging
from curation.errors import FacemillError

_ERROR_FILE = "failure.txt"
_THREAD_LIMIT_SUFFIXES = ("_NUM_THREADS", "_THREADS_NUM")


@dataclass(frozen=True)
class TrainingRequest:
    method: str
    dataset_name: str
    run_name: str
    preset: str | None
    overrides: dict[str, Any]


def start_trainer(directory: Path, request: TrainingRequest) -> subprocess.Popen[bytes]:
    """Start training on the `datasets` and `runs` in `directory`, without the worker's limit of one thread.

    The trainer saves a checkpoint and exits when its stdin closes: at the end of its `with` block, or if this dies.
    """
    environment = {name: value for name, value in os.environ.items() if not name.endswith(_THREAD_LIMIT_SUFFIXES)}
    command = [sys.executable, "-P", "-m", __name__, json.dumps(asdict(request))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, cwd=directory, env=environment, start_new_session=True)


def check_trainer_exit(directory: Path, request: TrainingRequest, exit_code: int) -> None:
    """Raise FacemillError if the trainer recorded an error in `directory`, or if `exit_code` is not 0."""
    error_path = directory / _ERROR_FILE
    if error_path.exists():
        raise FacemillError(error_path.read_text("utf-8"))
    if exit_code:
        raise FacemillError(f"The trainer exited with status {exit_code}. The same command resumes {request.run_name}.")


def _interrupt_on_stdin_close() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)


def main() -> None:
    configure_logging()
    request = TrainingRequest(**json.loads(sys.argv[1]))
    parent_pid = os.getppid()
    directory = Path.cwd()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=_interrupt_on_stdin_close, daemon=True).start()
        from trainer.train import train_model

        dataset_directory = directory / "datasets" / request.dataset_name
        run_directory = directory / "runs" / request.run_name
        train_model(request.method, dataset_directory, run_directory, request.preset, request.overrides)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (FacemillError, OSError) as error:
        (directory / _ERROR_FILE).write_text(str(error), "utf-8")
    finally:
        if os.getppid() != parent_pid:  # the worker was killed, so nothing else deletes its copy of the dataset
            shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main()
