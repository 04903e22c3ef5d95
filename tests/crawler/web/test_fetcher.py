import itertools

from crawler.web import fetcher
from tests.support.http_server import (
    MockResponse,
    get_outcomes_by_file,
    make_photo_bytes,
    make_redirect,
)
from tests.support.sample_sources import make_photo_urls


def test_fetcher_obeys_robots_txt_on_every_redirect(project, server, add_urls, run_collect):
    rules = (
        b"User-agent: *\nDisallow: /\n\nUser-agent: FaceMill\nDisallow: /private\nAllow: /private/ok\nDisallow: /*x$"
    )
    server.routes = {"/robots.txt": make_redirect("/rules"), "/rules": rules, "/hop": make_redirect("/private/c.jpg")}
    add_urls("/private/a.jpg", "/a/%2e%2e/private/b.jpg", "/hop", "/private/ok.jpg", "/box", "/1.jpg")
    run_collect()
    refused = dict.fromkeys(("a.jpg", "b.jpg", "hop", "box"), "robots")
    assert get_outcomes_by_file(project) == refused | {"ok.jpg": "stored", "1.jpg": "stored"}
    assert [request.path for request in server.list_requests("/private")] == ["/private/ok.jpg"]
    assert len(server.list_requests("/robots.txt")) == 1


def test_fetcher_requests_nothing_while_robots_txt_fails(project, server, add_urls, run_collect):
    server.routes["/robots.txt"] = MockResponse(status=500)
    add_urls(*make_photo_urls(20))
    assert run_collect().failure_counts == {"server_error": 20}
    assert [request.path for request in server.requests] == 3 * ["/robots.txt"]
    server.routes["/robots.txt"] = MockResponse(status=403)
    assert run_collect().stored_count == 20


def test_fetcher_applies_crawl_delay_to_every_request(server, add_urls, run_collect):
    server.routes["/robots.txt"] = b"User-agent: *\nCrawl-delay: 0.15"
    add_urls(*make_photo_urls(4))
    assert run_collect().stored_count == 4
    assert min(later.at - earlier.at for earlier, later in itertools.pairwise(server.requests)) >= 0.15


def test_fetcher_shares_bandwidth_limit_between_wikimedia_hosts(
    start_server, server, add_urls, run_collect, monkeypatch
):
    monkeypatch.setattr(fetcher, "_WIKIMEDIA_HOSTS", ("127.0.0.1",))
    monkeypatch.setattr(fetcher, "_WIKIMEDIA_BYTES_PER_SECOND", 10 * len(make_photo_bytes(0)))
    other_server = start_server()
    add_urls(*make_photo_urls(4), *make_photo_urls(4, other_server.url))
    assert run_collect().stored_count == 8
    times = [request.at for request in server.requests + other_server.requests if request.path.endswith(".jpg")]
    assert max(times) - min(times) > 0.45  # six photos' worth, as the last two need not wait
