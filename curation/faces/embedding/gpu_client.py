"""Sends aligned crops to the process of `gpu_server`, whose address a process inherits in its environment."""

import os
from contextlib import suppress
from functools import lru_cache
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any

from curation.arrays import Floats, Pixels
from curation.faces.align import Alignment

SERVER_VARIABLE = "FACEMILL_EMBEDDING_SERVER"
"""The server's authentication key in hexadecimal, a colon, and the path of its Unix socket."""
SERVICE_NAME = "get_service"

_MIN_CROP_COUNT = 8
"""Fewer crops stay on the CPU, so that a command for a few photos does not wait for PyTorch to start."""


class _ClientManager(BaseManager):
    pass


_ClientManager.register(SERVICE_NAME)


def try_run_model(canonical_path: Path, alignment: Alignment, crops: Pixels) -> Floats | None:
    """Return the output of the model at `canonical_path` for `crops`, or None if the caller must compute it."""
    server = os.environ.get(SERVER_VARIABLE)
    if server and len(crops) >= _MIN_CROP_COUNT:
        with suppress(OSError, EOFError):  # the server has exited
            outputs: Floats | None = _connect_to_service(server, os.getpid()).run_model(
                canonical_path.absolute(), alignment, crops
            )
            return outputs
    return None


@lru_cache(maxsize=1)
def _connect_to_service(server: str, process_id: int) -> Any:
    """Return a proxy of the service. `process_id` is part of the cache key, because a fork cannot share a socket."""
    key, address = server.split(":", 1)
    manager = _ClientManager(address, bytes.fromhex(key))
    manager.connect()
    return getattr(manager, SERVICE_NAME)()
