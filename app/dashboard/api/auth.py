"""ASGI middleware that checks the origin and the login of every HTTP request and WebSocket."""

import asyncio
import getpass
import hmac
import secrets
from urllib.parse import urlsplit

from itsdangerous import BadData, URLSafeTimedSerializer
from markupsafe import Markup
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from app.dashboard.static_files import read_static_file

_SESSION_COOKIE = "facemill_login"
_HEALTH_PATH = "/_stcore/health"
_LOGIN_PATH = "/login"
_SESSION_MAX_AGE_SECONDS = 12 * 3600
_FAILED_LOGIN_DELAY_SECONDS = 1
_MAX_FORM_BYTES = 4096
_MAX_NAME_LENGTH = 60
_SECURITY_HEADERS = {
    # Injected markup cannot load an image from another site, and no other site can embed a page or a face.
    "Content-Security-Policy": "img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AuthMiddleware:
    """Rejects cross-origin and unauthenticated requests, and sets `scope["user"]` to the reviewer's name.

    With a `password`, a request needs the login cookie. Without one, its Host header must be in `allowed_hosts`,
    which prevents DNS rebinding, and the reviewer is the operating system's user.

    Starlette's SessionMiddleware is not used: Streamlit's own instance overwrites `scope["session"]`, and it cannot
    set the cookie's Secure flag per request, as a server behind a TLS proxy needs.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: list[str], password: str | None) -> None:
        self._app = app
        self._allowed_hosts = allowed_hosts
        self._password = password or ""
        self._signer = URLSafeTimedSerializer(secrets.token_hex())
        self._login_lock = asyncio.Lock()
        self._login_route = Route(_LOGIN_PATH, self._handle_login, methods=["POST"], max_body_size=_MAX_FORM_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        connection = HTTPConnection(scope)
        scope["user"] = self._authenticate_reviewer(connection)
        await self._select_handler(connection)(scope, receive, send_with_headers)

    def _select_handler(self, connection: HTTPConnection) -> ASGIApp:
        is_allowed = self._is_allowed_origin(connection)
        if is_allowed and (connection["user"] or connection["path"] == _HEALTH_PATH):
            return self._app
        if connection["type"] == "websocket":
            return WebSocketClose(WS_1008_POLICY_VIOLATION)
        if not is_allowed:
            return PlainTextResponse("The request's Host or Origin header is not an address of this dashboard.", 403)
        if connection["method"] == "POST" and connection["path"] == _LOGIN_PATH:
            return self._login_route
        return _create_login_response()

    def _is_allowed_origin(self, connection: HTTPConnection) -> bool:
        host = connection.headers.get("host", "")
        origin = connection.headers.get("origin")
        try:
            is_same_origin = origin is None or urlsplit(origin).netloc == host
            return is_same_origin and (bool(self._password) or urlsplit(f"//{host}").hostname in self._allowed_hosts)
        except ValueError:
            return False

    def _authenticate_reviewer(self, connection: HTTPConnection) -> str | None:
        """Return the reviewer's name, or None if the login cookie is missing, invalid or expired."""
        if not self._password:
            return getpass.getuser()
        cookie = connection.cookies.get(_SESSION_COOKIE, "")
        try:
            return str(self._signer.loads(cookie, max_age=_SESSION_MAX_AGE_SECONDS))
        except BadData:
            return None

    async def _handle_login(self, request: Request) -> Response:
        try:
            form = await request.form(max_files=0)
        except HTTPException as error:  # Starlette's exception handlers do not cover middleware.
            return PlainTextResponse(error.detail, error.status_code)
        if not await self._verify_password(str(form.get("password", ""))):
            return _create_login_response("That is not the password.")
        name = " ".join(str(form.get("name", "")).split())[:_MAX_NAME_LENGTH]
        if not name:
            return _create_login_response("Give your name: it is saved with your decisions.")
        response = RedirectResponse("/", 303)
        is_https = request.headers.get("origin", "").startswith("https:")
        cookie = self._signer.dumps(name)
        response.set_cookie(_SESSION_COOKIE, cookie, _SESSION_MAX_AGE_SECONDS, httponly=True, secure=is_https)
        return response

    async def _verify_password(self, password: str) -> bool:
        """Compare in constant time. A failure holds the lock for a delay, which rate-limits concurrent attempts too."""
        async with self._login_lock:
            is_correct = hmac.compare_digest(password.encode(errors="surrogatepass"), self._password.encode())
            if not is_correct:
                await asyncio.sleep(_FAILED_LOGIN_DELAY_SECONDS)
            return is_correct


def _create_login_response(error_message: str = "") -> Response:
    return HTMLResponse(Markup(read_static_file("login.html")).format(error_message=error_message), 401)
