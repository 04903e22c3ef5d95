import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from app.dashboard.api import auth
from tests.support.browser import PASSWORD


def create_echo_client(password):
    """Return a client of an app whose only route responds with the reviewer's name."""
    route = Route("/", lambda request: PlainTextResponse(request.scope["user"]))
    middleware = Middleware(auth.AuthMiddleware, allowed_hosts=["localhost"], password=password)
    return TestClient(Starlette(routes=[route], middleware=[middleware]), follow_redirects=False)


def test_middleware_requires_login_for_every_route(create_client):
    anonymous = create_client()
    reviewer = create_client("Ada")
    (card,) = reviewer.post("/desk/queue", json={"queue": "labels", "count": 1, "skip": []}).json()["cards"]
    for path in ("/face/1", "/face/1?seed=1&styles=n95", f"/photo/{card['photo']['hash']}"):
        assert anonymous.get(path).status_code == 401
        response = reviewer.get(path)
        assert response.content.startswith(b"\xff\xd8")
        assert response.headers["cache-control"] == "no-store"
    assert anonymous.post("/desk/people", json={"text": ""}).status_code == 401
    with pytest.raises(WebSocketDisconnect) as raised, anonymous.websocket_connect("/_stcore/stream"):
        pass
    assert raised.value.code == 1008


def test_login_sets_normalized_reviewer_name():
    client = create_echo_client(PASSWORD)
    assert client.post("/login", data={"name": " Zoë \t Li ", "password": PASSWORD}).status_code == 303
    assert client.get("/").text == "Zoë Li"


@pytest.mark.parametrize(("scheme", "is_secure"), [("http", False), ("https", True)])
def test_login_cookie_is_secure_for_https_origin(scheme, is_secure):
    form = {"name": "Ada", "password": PASSWORD}
    response = create_echo_client(PASSWORD).post("/login", data=form, headers={"origin": f"{scheme}://testserver"})
    assert ("; Secure" in response.headers["set-cookie"]) is is_secure


@pytest.mark.parametrize(
    ("request_options", "status_code"),
    [
        ({"data": {"name": "Ada", "password": PASSWORD + "é"}}, 401),
        ({"data": {"name": "Ada"}}, 401),
        ({"data": {"name": " ", "password": PASSWORD}}, 401),
        ({"data": {"name": "A" * 5000, "password": PASSWORD}}, 413),
        ({"content": [b"name=", b"A" * 5000], "headers": {"content-type": "application/x-www-form-urlencoded"}}, 413),
        ({"data": {"name": "Ada", "password": PASSWORD}, "files": {"file": b"text"}}, 400),
        ({"content": b"text", "headers": {"content-type": "multipart/form-data"}}, 400),
    ],
)
def test_login_rejects_invalid_form(monkeypatch, request_options, status_code):
    monkeypatch.setattr(auth, "_FAILED_LOGIN_DELAY_SECONDS", 0)
    client = create_echo_client(PASSWORD)
    assert client.post("/login", **request_options).status_code == status_code
    assert client.get("/").status_code == 401


def test_middleware_rejects_unsigned_cookie():
    assert create_echo_client(PASSWORD).get("/", headers={"cookie": "facemill_login=Ada"}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({"host": "localhost:8501", "origin": "http://localhost:8501"}, 200),
        ({"host": "rebound.example:8501"}, 403),
        ({"host": "localhost:8501", "origin": "http://localhost:3000"}, 403),
        ({"host": "[::"}, 403),
    ],
)
def test_middleware_without_password_rejects_other_hosts_and_origins(headers, status_code):
    assert create_echo_client(password=None).get("/", headers=headers).status_code == status_code
