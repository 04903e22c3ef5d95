"""Starts the dashboard's server."""

import errno
import ipaddress
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from curation.errors import FacemillError
from curation.project import Project
from curation.runtime.progress import print_notice

PASSWORD_VARIABLE = "FACEMILL_PASSWORD"
_MIN_PASSWORD_LENGTH = 12
_DEFAULT_PORTS = range(8501, 8601)
_STREAMLIT_OPTIONS: dict[str, object] = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    "runner.postScriptGC": False,
    "server.baseUrlPath": "",
    "server.enableAgentApi": False,
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.maxUploadSize": 50,
    "server.showEmailPrompt": False,
}


def serve_dashboard(project: Project, port: int | None = None, address: str = "127.0.0.1") -> None:
    """Print the dashboard's URL, and serve it until Ctrl-C or SIGTERM. Its tasks keep running afterwards.

    `port` defaults to the first free one from 8501, and 0 lets the system select one.
    """
    address = "127.0.0.1" if address == "localhost" else address
    password = _read_password(address)
    port = _find_free_port(address, port)
    allowed_hosts = [address, "localhost", "127.0.0.1", "::1"]

    # These imports are slow, so invalid arguments are reported before them.
    import streamlit as st
    from starlette.middleware import Middleware

    from app.dashboard import navigation, theme
    from app.dashboard.api import auth, routes
    from app.dashboard.server_context import ServerContext
    from app.tasks.queue import list_active_tasks

    context = ServerContext(project)
    url_host = f"[{address}]" if ":" in address else address

    @asynccontextmanager
    async def run_lifespan(_: object) -> AsyncIterator[None]:
        with context.refresher.run_in_background():
            print(f"Dashboard: http://{url_host}:{port}  (Ctrl-C stops it)", flush=True)
            yield

    app = st.App(
        partial(navigation.render_dashboard, context),
        routes=routes.create_routes(context),
        middleware=[Middleware(auth.AuthMiddleware, allowed_hosts=allowed_hosts, password=password)],
        lifespan=run_lifespan,
        on_script_error=navigation.render_script_error,
    )
    server_options = {
        "server.address": address,
        "server.port": port,
        "server.allowedHosts": ["*"] if password else allowed_hosts,
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        app.run(config=_STREAMLIT_OPTIONS | theme.STREAMLIT_THEME_OPTIONS | server_options)
    if active_tasks := list_active_tasks(project):
        task_kinds = ", ".join(task.kind for task in active_tasks)
        print_notice(f"Still running: {task_kinds}. `facemill serve` shows how far.")


def _read_password(address: str) -> str | None:
    """Return the password from the environment. Only a loopback `address` may have none."""
    try:
        is_loopback = ipaddress.ip_address(address).is_loopback
    except ValueError:
        raise FacemillError(f"--address takes an IP address such as 127.0.0.1 or 0.0.0.0, not {address!r}.") from None
    password = os.environ.get(PASSWORD_VARIABLE) or None
    if not password and not is_loopback:
        raise FacemillError(
            f"--address {address} exposes the faces to other machines, so the dashboard needs a login. "
            f"Set {PASSWORD_VARIABLE} to a password of at least {_MIN_PASSWORD_LENGTH} characters."
        )
    if password and len(password) < _MIN_PASSWORD_LENGTH:
        raise FacemillError(f"{PASSWORD_VARIABLE} is too short: it needs at least {_MIN_PASSWORD_LENGTH} characters.")
    return password


def _find_free_port(address: str, requested_port: int | None) -> int:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    candidate_ports = _DEFAULT_PORTS if requested_port is None else [requested_port]
    for port in candidate_ports:
        try:
            with socket.create_server((address, port), family=family) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise FacemillError(
                    f"The dashboard cannot listen on {address} port {port}: {error.strerror}."
                ) from error
    if requested_port:
        raise FacemillError(f"Port {requested_port} is in use. Choose another with --port.")
    raise FacemillError(f"Ports {_DEFAULT_PORTS[0]} to {_DEFAULT_PORTS[-1]} are in use. Choose another with --port.")
