"""The entry point, which converts signals and exceptions to an exit code and at most one message."""

import atexit
import gc
import io
import os
import signal
import sys

from curation.runtime import cpu


def main() -> None:
    gc.set_threshold(200_000)  # imports and bulk rows make many objects, and little garbage
    atexit.register(_skip_final_collection)
    cpu.limit_array_threads()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may not fit the terminal's encoding
    _install_signal_handlers()
    try:
        _run_cli()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # `facemill list | head`
        sys.exit(1)
    except Exception as error:
        from app.logging_config import exit_with_error
        from curation import errors

        message = errors.explain_error(error)
        if message is None:
            raise
        exit_with_error(message)


def _skip_final_collection() -> None:
    """Exclude all objects from the garbage collection at shutdown, which takes about a fifth of a short command.

    If `onnx` is loaded, they must be collected: its nanobind extension would report them as leaks on stderr.
    """
    if "onnx" not in sys.modules:
        gc.freeze()


def _install_signal_handlers() -> None:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP too, so that the catalog is checkpointed."""
    for signal_name in ("SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, signal_name, None)
        if signal_number and signal.getsignal(signal_number) is signal.SIG_DFL:  # `nohup` ignores SIGHUP
            signal.signal(signal_number, signal.default_int_handler)


def _run_cli() -> None:
    from app.cli.application import cli  # imported inside `try`, so that an early Ctrl-C is handled too

    try:
        cli(prog_name="facemill")
    finally:
        try:
            print(end="", flush=True)
        except OSError:  # otherwise the flush at shutdown fails too, and prints a second error
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise
