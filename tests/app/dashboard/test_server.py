import socket

import pytest

from app.dashboard import server
from curation.errors import FacemillError


@pytest.mark.parametrize(
    ("address", "password", "message"),
    [("0.0.0.0", "", "needs a login"), ("::", "", "needs a login"), ("0.0.0.0", "short", "too short"), ("x", "", "IP")],
)
def test_serve_dashboard_validates_before_binding(project, monkeypatch, address, password, message):
    monkeypatch.setenv(server.PASSWORD_VARIABLE, password)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("create_server was called"))
    with pytest.raises(FacemillError, match=message):
        server.serve_dashboard(project, address=address)


def test_serve_dashboard_reports_port_in_use(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(FacemillError, match=f"Port {port} is in use"):
            server.serve_dashboard(project, port)
