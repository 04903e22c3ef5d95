"""Runs a function in a process of its own, which gets a fresh CUDA context and can be stopped at a deadline."""

import multiprocessing
import os
import time
import traceback

MAX_WAIT_SECONDS = 86_400

# The server imports PyTorch once. With this variable, no import initializes CUDA, which would break its forks.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
_PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
_PROCESS_CONTEXT.set_forkserver_preload(["benchmarks.throughput", "torch._dynamo"])


class SubprocessError(Exception):
    """The function raised an exception, whose traceback is the message, or its process died."""


def run_in_subprocess(deadline, function, *arguments):
    """Return `function(*arguments)`. Raises SubprocessError, or TimeoutError at the `time.monotonic` `deadline`."""
    if time.monotonic() >= deadline:
        raise TimeoutError
    receiver, sender = _PROCESS_CONTEXT.Pipe(duplex=False)
    process = _PROCESS_CONTEXT.Process(target=_send_result, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        if not receiver.poll(min(MAX_WAIT_SECONDS, max(0, deadline - time.monotonic()))):
            raise TimeoutError
        result, error_text = receiver.recv()
    except EOFError:
        process.join()
        raise SubprocessError(f"The process died with exit code {process.exitcode}.") from None
    finally:
        process.kill()
        process.join()
        receiver.close()
    if error_text:
        raise SubprocessError(error_text)
    return result


def _send_result(sender, function, arguments):
    try:
        sender.send((function(*arguments), None))
    except Exception:  # noqa: BLE001 (the parent reports it)
        sender.send((None, traceback.format_exc()))
