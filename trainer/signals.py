"""Handles SIGTERM like SIGINT, and defers both during training steps. Has no effect outside the main thread."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType


def raise_on_signals() -> AbstractContextManager[None]:
    """Return a context in which SIGINT and SIGTERM raise KeyboardInterrupt."""
    return _install_handler(signal.default_int_handler)


@contextmanager
def defer_signals() -> Iterator[Callable[[], bool]]:
    """Record SIGINT and SIGTERM instead of raising. Yields a function that returns whether one was received."""
    received_signals: list[int] = []
    with _install_handler(lambda signal_number, _: received_signals.append(signal_number)):
        yield lambda: bool(received_signals)


@contextmanager
def _install_handler(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {signal_number: signal.signal(signal_number, handler) for signal_number in signal_numbers}
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
