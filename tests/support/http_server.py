"""A scriptable loopback HTTP server, tiny generated photos, and catalog queries for assertions."""

import io
import json
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl

from PIL import Image
from sqlalchemy import select

from curation.catalog.annotations import iter_annotations
from curation.catalog.tables.collection import Person, Photo, Sighting, Tag
from curation.roster import import_roster


def make_photo_bytes(seed, format="JPEG", **options):
    """Return a 24x24 noise image that is determined by `seed`."""
    buffer = io.BytesIO()
    Image.frombytes("RGB", (24, 24), random.Random(str(seed)).randbytes(24 * 24 * 3)).save(buffer, format, **options)
    return buffer.getvalue()


def write_file_tree(root, files):
    """Write `files` (bytes by relative path) under `root`, and return `root`. None means a photo seeded by the path."""
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(make_photo_bytes(name) if data is None else data)
    return root


def import_roster_text(project, text, file_name="roster.csv"):
    path = project.root.parent / file_name
    path.write_text(text, "utf-8")
    return import_roster(project, path)


def list_tag_rows(project):
    """Return one row per tag, with its sighting's columns, the person's `name` and the photo's `sha256`."""
    query = select(Sighting.__table__, Tag.text, Person.name, Photo.sha256).select_from(Sighting).join(Tag)
    with project.catalog.read() as connection:
        return connection.execute(query.outerjoin(Person).outerjoin(Photo).order_by(Sighting.origin, Person.name)).all()


def get_outcomes_by_file(project):
    """Return each sighting's failure reason, or else its status, by the last component of its origin."""
    return {row.origin.rpartition("/")[2]: str(row.reason or row.status) for row in list_tag_rows(project)}


def list_file_labels(project):
    """Return sorted (file name, person name) pairs. The name is empty for a tag without a person."""
    return sorted((row.origin.rpartition("/")[2], row.name or "") for row in list_tag_rows(project))


def list_annotations(project):
    with project.catalog.read() as connection:
        return list(iter_annotations(connection))


def list_person_rows(project):
    with project.catalog.read() as connection:
        return connection.execute(select(Person.__table__).order_by(Person.id)).all()


@dataclass
class MockResponse:
    body: object = b""
    """Bytes, JSON, or an iterator of chunks."""
    status: int = 200
    headers: list = field(default_factory=list)


def make_redirect(location):
    return MockResponse(status=302, headers=[("Location", location)])


def make_sequence_route(*responses):
    """Return a route that serves `responses` in order, and then repeats the last."""
    remaining = list(responses)
    return lambda request: remaining.pop(0) if len(remaining) > 1 else remaining[0]


class MockHttpServer(ThreadingHTTPServer):
    """`routes` maps a path to a MockResponse, a body, or a function from the request to either.

    Any other `.jpg` path serves a photo seeded by the path, and the remaining paths return 404.
    """

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.routes = {}
        self.requests = []
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def list_requests(self, prefix="/"):
        return [request for request in self.requests if request.path.startswith(prefix)]

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Ignore errors, because the clients under test disconnect deliberately."""


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        query = query or self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = SimpleNamespace(path=path, query=dict(parse_qsl(query)), headers=self.headers, at=time.monotonic())
        self.server.requests.append(request)
        default_response = make_photo_bytes(path) if path.endswith(".jpg") else MockResponse(status=404)
        response = self.server.routes.get(path, default_response)
        response = response(request) if callable(response) else response
        response = response if isinstance(response, MockResponse) else MockResponse(response)
        body = json.dumps(response.body).encode() if isinstance(response.body, dict | list) else response.body
        self.send_response(response.status)
        for name, value in response.headers:
            self.send_header(name, value)
        if isinstance(body, bytes):
            self.send_header("Content-Length", len(body))
        else:
            self.send_header("Connection", "close")
        self.end_headers()
        with suppress(OSError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
