"""The CPU count, and the setup of a worker process. The trainer imports this module on Python 3.12."""

import multiprocessing
import os
import signal
import threading

from curation.runtime import cpu


def count_cpus() -> int:
    """Return the number of CPUs that this process may use, as `os.process_cpu_count` does from Python 3.13."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def init_worker() -> None:
    """Make this process single-threaded, ignore SIGINT, and exit when its parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    cpu.configure_worker_process()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
