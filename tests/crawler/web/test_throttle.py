import threading
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.registry.add import add_source
from crawler.web.throttle import parse_retry_after
from tests.support.http_server import (
    MockResponse,
    get_outcomes_by_file,
    make_photo_bytes,
    make_redirect,
    make_sequence_route,
)
from tests.support.sample_sources import make_photo_urls


def test_retry_after_pauses_all_requests_to_host(server, add_urls, run_collect):
    server.routes = {
        "/0.jpg": make_sequence_route(MockResponse(status=429, headers=[("Retry-After", "1")]), make_photo_bytes(0))
    }
    add_urls(*make_photo_urls(3), per_host=1)
    assert run_collect().stored_count == 3
    assert server.list_requests("/1.jpg")[0].at - server.list_requests("/0.jpg")[0].at >= 1


def test_retry_after_over_max_wait_persists_across_runs(project, server, add_urls, run_collect):
    server.routes = {"/0.jpg": MockResponse(status=429, headers=[("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT")])}
    add_urls(*make_photo_urls(3), per_host=1)
    run_collect()
    request_count = len(server.requests)
    run_collect()
    assert set(get_outcomes_by_file(project).values()) == {"rate_limited"}
    assert len(server.requests) == request_count == 3


def test_host_limit_applies_across_sources_and_redirects(
    project, start_server, server, add_urls, run_collect, tmp_path
):
    lock = threading.Lock()
    active_paths = set()
    concurrency_samples = []
    barrier = threading.Barrier(3)

    def respond_slowly(request):
        with lock:
            active_paths.add(request.path)
            concurrency_samples.append(len(active_paths))
        barrier.wait(30)
        time.sleep(0.02)
        active_paths.discard(request.path)
        return make_photo_bytes(request.path)

    other_server = start_server()
    server.routes = dict.fromkeys(make_photo_urls(6) + make_photo_urls(6, "/x"), respond_slowly)
    other_server.routes = {path: make_redirect(f"{server.url}/x{path}") for path in make_photo_urls(6)}
    add_urls(*make_photo_urls(6), per_host=3)
    (tmp_path / "more.txt").write_text("\n".join(make_photo_urls(6, other_server.url)))
    add_source(project, str(tmp_path / "more.txt"), allow_hosts=["127.0.0.1"], per_host=3, person="Bo")
    assert run_collect().stored_count == 12
    assert max(concurrency_samples) == 3


@given(st.integers(0, 10**9))
def test_parse_retry_after_reads_seconds(seconds):
    assert parse_retry_after(str(seconds)) == seconds


@given(st.integers(-(10**6), 10**6))
def test_parse_retry_after_reads_http_date(offset_seconds):
    header = formatdate(time.time() + offset_seconds, usegmt=True)
    assert parse_retry_after(header) == pytest.approx(max(0, offset_seconds), abs=10)


@given(st.sampled_from([None, "-1", "1.2.3", "1e3", "inf", "nan"]) | st.text(st.characters(exclude_categories=["Nd"])))
def test_parse_retry_after_ignores_malformed_value(value):
    assert parse_retry_after(value) is None
