import socket
import time

from PIL import Image

from crawler.ingest import result_writer
from crawler.ingest.download import download_pending
from crawler.registry import manage
from curation.catalog.tables.collection import Source
from tests.support.http_server import (
    MockResponse,
    get_outcomes_by_file,
    list_tag_rows,
    make_photo_bytes,
    make_redirect,
    make_sequence_route,
)
from tests.support.sample_sources import make_photo_urls


def test_download_records_status_and_reason_for_every_url(project, server, add_urls, run_collect):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        Image.new("P", (1, 1)).save(project.root.parent / "dot.gif")
        server.routes = {
            "/gone": MockResponse(status=410),
            "/forbidden": MockResponse(status=403),
            "/broken": MockResponse(status=500),
            "/page": b"<html>Sorry</html>",
            "/empty": b"",
            "/loop": make_redirect("/loop"),
            "/moved": make_redirect("a/../1.jpg"),
            "/to-file": make_redirect("file:///nothing"),
            "/cut": lambda _: MockResponse(iter([make_photo_bytes(1)[:700]]), headers=[("Content-Length", "9999")]),
            "/huge": b"P5 20000 20000 255 ",
            "/old": make_redirect("/images/photo_unavailable_l.jpg"),
            "/dot": (project.root.parent / "dot.gif").read_bytes(),
        }
        dead_url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}/dead"
        add_urls(*server.routes, "/zoë ok.jpg", dead_url, "nonsense", f"http://ann:hunter2@{server.host}/login")
        run_collect()
    assert get_outcomes_by_file(project) == {
        "zoë ok.jpg": "stored",
        "moved": "stored",
        "gone": "not_found",
        "forbidden": "refused",
        "broken": "server_error",
        "page": "not_an_image",
        "empty": "empty",
        "loop": "too_many_redirects",
        "to-file": "bad_url",
        "nonsense": "bad_url",
        "login": "bad_url",
        "cut": "unreachable",
        "huge": "too_many_pixels",
        "old": "placeholder",
        "dot": "placeholder",
        "dead": "unreachable",
    }
    assert len(server.list_requests("/loop")) == 6
    assert "hunter2" not in str(list_tag_rows(project))
    [agent] = {request.headers["User-Agent"] for request in server.requests}
    assert agent.startswith("Facemill/")
    assert "(operator@example.org)" in agent


def test_download_retries_transient_failures_with_backoff_and_in_next_run(project, server, add_urls, run_collect):
    unavailable = MockResponse(status=503)
    server.routes = {
        "/soon": make_sequence_route(unavailable, make_photo_bytes(1)),
        "/later": make_sequence_route(unavailable, unavailable, unavailable, make_photo_bytes(2)),
    }
    source = add_urls("/soon", "/later", "/never")
    run_collect(backoff=0.1)
    assert get_outcomes_by_file(project) == {"soon": "stored", "later": "server_error", "never": "not_found"}
    first, second, third = (request.at for request in server.list_requests("/later"))
    assert second - first >= 0.1
    assert third - second >= 0.2
    assert run_collect().stored_count == 1
    assert [(row.attempts, row.status) for row in list_tag_rows(project)] == [
        (4, "stored"),
        (1, "failed"),
        (2, "stored"),
    ]
    server.routes["/never"] = make_photo_bytes(3)
    assert manage.retry_failures(project, source.source_id) == 1
    assert run_collect().stored_count == 1


def test_download_continues_while_one_host_is_blocked(project, start_server, server, add_urls, run_collect):
    blocked_server = start_server()
    unblocked = []

    def wait_for_other_host(request):
        for _ in range(600):
            if sum(row.status == "stored" for row in list_tag_rows(project)) == 40:
                unblocked.append(True)
                break
            time.sleep(0.05)
        return b""

    blocked_server.routes["/robots.txt"] = wait_for_other_host
    add_urls(*make_photo_urls(40, blocked_server.url), *make_photo_urls(40))
    assert run_collect().stored_count == 80
    assert unblocked == [True]


def test_download_stops_requesting_rate_limited_host(project, server, add_urls, run_collect):
    server.routes = dict.fromkeys(make_photo_urls(200), MockResponse(status=429, headers=[("Retry-After", "0")]))
    add_urls(*make_photo_urls(200), per_host=2)
    assert run_collect().failure_counts == {"rate_limited": 200}
    assert len(server.requests) < 70


def test_download_pending_fetches_only_requested_ids(project, add_urls, collect_settings):
    add_urls(*make_photo_urls(3))
    with project.catalog.read() as connection:
        sources = connection.execute(Source.__table__.select()).all()
    with result_writer.open_result_writer(project, 1) as writer:
        download_pending(project, sources, collect_settings, writer, sighting_ids=[list_tag_rows(project)[1].id])
    assert get_outcomes_by_file(project) == {"0.jpg": "pending", "1.jpg": "stored", "2.jpg": "pending"}
