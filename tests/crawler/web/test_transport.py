import gzip
import itertools
import ssl
import subprocess

from crawler.web import transport
from tests.support import requirements
from tests.support.http_server import (
    MockResponse,
    get_outcomes_by_file,
)
from tests.support.sample_sources import make_photo_urls


def test_transport_aborts_body_at_deadline_or_size_limit(project, server, add_urls, run_collect):
    def stream_slowly(request):
        while not server.stopped.wait(0.05):
            yield b"x"

    server.routes = {
        "/live": stream_slowly,
        "/flood": lambda _: itertools.repeat(bytes(10_000)),
        "/bomb": MockResponse(gzip.compress(bytes(20_000_000)), headers=[("Content-Encoding", "gzip")]),
    }
    add_urls(*server.routes, *make_photo_urls(9))
    assert run_collect(deadline=2, max_bytes=100_000).stored_count == 9
    assert [get_outcomes_by_file(project)[name] for name in ("live", "flood", "bomb")] == [
        "timeout",
        *2 * ["too_many_bytes"],
    ]


def test_transport_verifies_tls_certificate(project, start_server, add_urls, run_collect, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    openssl_arguments = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [requirements.require_program("openssl"), *openssl_arguments.split(), "-keyout", key, "-out", certificate],
        check=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    add_urls(f"{start_server(tls=tls).url}/a.jpg")
    assert run_collect().failure_counts == {"unreachable": 1}
    monkeypatch.setattr(transport, "_get_ca_bundle_path", lambda: str(certificate))
    assert run_collect().stored_count == 1
