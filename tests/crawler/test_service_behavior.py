"""Reported behaviors of real sites and search services, on a loopback server, for both download paths."""

import dataclasses
import re
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import insert

from app.jobs.cluster import download, worker_context
from crawler.collect import SourcesFailedError, collect_sources
from crawler.ingest import truncation
from crawler.registry import manage
from crawler.registry.add import add_source
from crawler.sources import commons, flickr, openverse, wikidata
from crawler.web import urls
from curation.catalog.tables.analysis import Analysis
from curation.enums import Reason
from curation.errors import Unusable
from tests.support import servers
from tests.support.http_server import (
    MockResponse,
    get_outcomes_by_file,
    import_roster_text,
    list_file_labels,
    list_tag_rows,
    make_photo_bytes,
    make_redirect,
    make_sequence_route,
)

STANDARD_WIDTHS = (20, 40, 60, 120, 250, 330, 500, 960, 1280, 1920, 3840)
SITEMAP_NAMESPACES = (
    'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:i="http://www.google.com/schemas/sitemap-image/1.1"'
)
THROTTLED = MockResponse(status=429, headers=[("Retry-After", "600")])

on_both_paths = pytest.mark.parametrize("download_path", ["local", "cluster"])


class InlineExecutor:
    """Runs a cluster's batches in this process, with the context that a worker has."""

    def __init__(self, project, broker_url):
        self._context = SimpleNamespace(catalog=project.catalog, store=project.store, broker_url=broker_url)

    def run_operation(self, operation, queue, batches, advance, ordered):
        with worker_context.current_lease.set(SimpleNamespace(context=self._context)):
            for ids in batches:
                operation.save_result(None, ids, operation.prepare_batch(None, ids)())


@pytest.fixture(scope="module")
def redis_server():
    with servers.RedisServer() as server:
        yield server


@pytest.fixture
def download_path():
    return "local"


@pytest.fixture
def run_collect(project, collect_settings, download_path, request):
    def download_on_workers(sources, settings, results):
        executor = InlineExecutor(project, request.getfixturevalue("redis_server").create_database())
        download.download_on_workers(executor, project.catalog, [source.id for source in sources], settings, results)

    download_function = download_on_workers if download_path == "cluster" else None
    return partial(collect_sources, project, collect_settings, download=download_function)


@pytest.fixture
def add_service(project, server, monkeypatch):
    unlimited_policy = dataclasses.replace(wikidata.WIKIMEDIA_POLICY, rate_limits=(), slow_response_delay_seconds=0)
    monkeypatch.setattr(wikidata, "WIKIMEDIA_POLICY", unlimited_policy)
    monkeypatch.setattr(commons, "WIKIMEDIA_POLICY", unlimited_policy)
    monkeypatch.setenv(flickr.API_KEY_VARIABLE, "0123secret4567")
    for name in (openverse.CLIENT_ID_VARIABLE, openverse.CLIENT_SECRET_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    server.routes["/wikidata"] = {"search": []}

    def add_service(kind, roster="name\nAnn\n", queries=("{name}",)):
        import_roster_text(project, roster)
        add_source(project, kind, kind=kind, allow_hosts=[server.host], queries=list(queries))

    return add_service


def format_original_path(name):
    return f"/wikipedia/commons/a/ab/{name}"


class MockCommons:
    """MediaWiki's imageinfo over `widths`, the width by file name. Originals are throttled."""

    def __init__(self, server, widths):
        self._server = server
        self._widths = widths
        self._names = list(widths)
        server.routes["/commons"] = self
        server.routes |= dict.fromkeys(map(format_original_path, widths), THROTTLED)

    def __call__(self, request):
        query = request.query
        if "pageids" in query:
            names = [self._names[int(page_id) - 1] for page_id in query["pageids"].split("|")]
        else:
            is_filtered = "filetype:bitmap" in query.get("gsrsearch", "")
            names = [name for name in self._names if not (is_filtered and name.endswith(".pdf"))]
        if "iiurlwidth" in query and any(name.endswith(".pdf") for name in names):
            return {"error": {"code": "urlparamnormal", "info": "Could not normalize image parameters"}}
        response = {"query": {"pages": [self._build_page(name, query) for name in names]}}
        if len(names) == 1 and "iistart" not in query:
            return response | {"continue": {"iistart": "2010-01-01T00:00:00Z", "continue": "||"}}
        return response | {"batchcomplete": True}

    def _build_page(self, name, query):
        file_name = f"old-{name}" if "iistart" in query else name
        info = {
            "url": self._server.url + format_original_path(file_name),
            "descriptionurl": f"{self._server.url}/wiki/{name}",
            "width": self._widths[name],
            "mime": "application/pdf" if name.endswith(".pdf") else "image/jpeg",
            "extmetadata": {"LicenseShortName": {"value": "CC BY 4.0"}},
        }
        if "iiurlwidth" in query:
            width = min(width for width in STANDARD_WIDTHS if width >= int(query["iiurlwidth"]))
            info["thumburl"] = (
                f"{self._server.url}/thumb/{width}px-{file_name}" if width < info["width"] else info["url"]
            )
        return {"pageid": self._names.index(name) + 1, "imageinfo": [info]}


def build_openverse_result(server, number, **fields):
    return {"id": str(number), "url": f"{server.url}/{number}.jpg", "license": "by", "license_version": "4.0"} | fields


def build_search_response(kind, server, numbers, malformed_results=()):
    """Return one page of `kind` that has `malformed_results`, followed by a good result for each of `numbers`."""
    if kind == "openverse":
        results = [build_openverse_result(server, number) for number in numbers]
        return {"page_count": 1, "results": [*malformed_results, *results]}
    if kind == "flickr":
        photos = [
            {"id": number, "owner": number, "license": 4, "url_l": f"{server.url}/{number}.jpg"} for number in numbers
        ]
        return {"photos": {"pages": 1, "photo": [*malformed_results, *photos]}}
    info = {"mime": "image/jpeg", "descriptionurl": "", "extmetadata": {"License": {"value": "cc-by-4.0"}}}
    pages = [{"pageid": number, "imageinfo": [info | {"url": f"{server.url}/{number}.jpg"}]} for number in numbers]
    return {"batchcomplete": True, "query": {"pages": [*malformed_results, *pages]}}


def set_search_routes(server, handle_query):
    """Serve every search API with `handle_query`, a function of the search text."""

    def handle_request(request):
        return handle_query(request.query.get("gsrsearch") or request.query.get("q") or request.query["text"])

    server.routes |= dict.fromkeys(("/commons", "/openverse/images/", "/flickr"), handle_request)


@on_both_paths
def test_commons_requests_largest_standard_width_below_the_file(project, server, add_service, run_collect):
    MockCommons(server, {"a.jpg": 4000, "b.jpg": 1280, "c.jpg": 961, "d.jpg": 960, "e.jpg": 400})
    add_service("commons")
    run_collect()
    expected_files = ["1280px-a.jpg", "960px-b.jpg", "960px-c.jpg", "500px-d.jpg", "330px-e.jpg"]
    assert get_outcomes_by_file(project) == dict.fromkeys(expected_files, "stored")


@on_both_paths
def test_download_pauses_originals_without_pausing_thumbnails(server, add_service, run_collect):
    MockCommons(server, {f"small{number}.jpg": 100 for number in range(40)} | {"a.jpg": 2000, "b.jpg": 2000})
    add_service("commons")
    report = run_collect()
    assert (report.stored_count, report.failure_counts) == (2, {Reason.RATE_LIMITED: 40})
    request_count = len(server.list_requests("/wikipedia"))
    assert run_collect().failure_counts == {Reason.RATE_LIMITED: 40}
    assert len(server.list_requests("/wikipedia")) == request_count <= 8


@on_both_paths
def test_openverse_requests_thumbnails_of_wikimedia_originals(project, server, add_service, run_collect):
    widths = {"a.jpg": 3000, "b%2C1.jpg": 600, "c.jpg": None}
    results = [
        build_openverse_result(server, name, url=server.url + format_original_path(name), width=width)
        for name, width in widths.items()
    ]
    server.routes["/openverse/images/"] = {"page_count": 1, "results": results}
    add_service("openverse")
    assert run_collect().stored_count == 3
    assert [row.origin.removeprefix(f"{server.url}/wikipedia/commons/") for row in list_tag_rows(project)] == [
        "a/ab/c.jpg",
        "thumb/a/ab/a.jpg/1280px-a.jpg",
        "thumb/a/ab/b%2C1.jpg/500px-b%2C1.jpg",
    ]


@on_both_paths
def test_commons_collects_category_with_unscalable_pdf(project, server, add_service, run_collect, capsys):
    MockCommons(server, {"a.jpg": 2000, "scan.pdf": 0, "b.jpg": 800})
    claim = {"mainsnak": {"snaktype": "value", "datavalue": {"value": "Ann"}}}
    server.routes["/wikidata"] = {"entities": {"Q1": {"id": "Q1", "claims": {"P373": [claim]}}}}
    add_service("commons", "name,wikidata\nAnn,Q1\n")
    run_collect()
    assert get_outcomes_by_file(project) == {"1280px-a.jpg": "stored", "500px-b.jpg": "stored"}
    queries = [request.query for request in server.list_requests("/commons")]
    assert ["iiurlwidth" in query for query in queries if "gcmtitle" in query] == [True, False]
    assert all("iiurlwidth" in query for query in queries if "gsrsearch" in query)
    assert "A query failed" not in capsys.readouterr().err


def test_commons_ends_search_at_maximum_offset(server, add_service, run_collect):
    first_page = build_search_response("commons", server, [1, 2]) | {"continue": {"gsroffset": 10_000}}
    server.routes["/commons"] = make_sequence_route(first_page, {"error": {"code": "cirrussearch-offset-too-large"}})
    add_service("commons")
    assert [run_collect().stored_count, run_collect().stored_count] == [2, 0]
    assert len(server.list_requests("/commons")) == 2


@on_both_paths
@pytest.mark.parametrize(("width", "expected_file"), [(2000, "1280px-a.jpg"), (800, "500px-a.jpg")])
def test_commons_collects_current_revision_of_only_result(
    project, server, add_service, run_collect, width, expected_file
):
    MockCommons(server, {"a.jpg": width})
    add_service("commons")
    run_collect()
    assert get_outcomes_by_file(project) == {expected_file: "stored"}


@pytest.mark.parametrize(
    ("kind", "failure"),
    [
        ("commons", {"error": {"code": "urlparamnormal"}}),
        ("commons", MockResponse(status=500)),
        ("openverse", MockResponse({"detail": "invalid query"}, 400)),
        ("openverse", {"results": None}),
        ("flickr", {"stat": "fail", "code": 3, "message": "Parameterless searches have been disabled"}),
        ("flickr", b"<html>"),
    ],
)
def test_search_error_ends_only_its_query(project, server, add_service, run_collect, capsys, kind, failure):
    numbers_by_query = {'"Ann" mask': [1], '"Cy"': [2], '"Cy" mask': [3]}

    def handle_query(text):
        numbers = numbers_by_query.get(text.removesuffix(" filetype:bitmap"))
        return build_search_response(kind, server, numbers) if numbers else failure

    set_search_routes(server, handle_query)
    add_service(kind, "name\nAnn\nBo\nCy\n", queries=["{name}", "{name} mask"])
    for _ in range(2):
        run_collect()
        assert list_file_labels(project) == [("1.jpg", "Ann"), ("2.jpg", "Cy"), ("3.jpg", "Cy")]
        assert re.search(r"A query failed.*: Ann, Bo\.", " ".join(capsys.readouterr().err.split()))
    numbers_by_query['"Bo"'] = [4]
    assert run_collect().stored_count == 1


@pytest.mark.parametrize("kind", ["commons", "openverse", "flickr"])
def test_search_skips_malformed_results(server, add_service, run_collect, capsys, kind):
    malformed_results = [
        None,
        {"pageid": 8, "imageinfo": [7], "url": "x", "license": None},
        {"pageid": 9, "imageinfo": []},
    ]
    set_search_routes(server, lambda _: build_search_response(kind, server, [1, 2], malformed_results))
    add_service(kind)
    assert run_collect().stored_count == 2
    assert f"malformed results of {kind}" in capsys.readouterr().err


def test_search_continues_after_wikidata_error(project, server, add_service, run_collect):
    server.routes["/wikidata"] = make_sequence_route({"error": {"code": "param-invalid"}}, {"search": []})
    set_search_routes(server, lambda _: build_search_response("commons", server, [1]))
    add_service("commons", "name\nAnn\nBo\n")
    run_collect()
    assert list_file_labels(project) == [("1.jpg", "Bo")]


def test_search_stops_when_service_fails_for_everyone(server, add_service, run_collect):
    set_search_routes(server, lambda _: {"stat": "fail", "code": 112, "message": "Method not found"})
    add_service("flickr", "name\n" + "".join(f"Ann {letter}\n" for letter in "ABCDEFGHIJKL"))
    with pytest.raises(SourcesFailedError, match="Method not found"):
        run_collect()
    assert len(server.requests) == 10


def build_urlset(*names):
    entries = (f"<url><loc>/{name}</loc><i:image><i:loc>/{name}.jpg</i:loc></i:image></url>" for name in names)
    return f"<urlset {SITEMAP_NAMESPACES}>{''.join(entries)}</urlset>".encode()


@on_both_paths
@pytest.mark.parametrize("path", ["/sitemap_index.xml", "/sitemap"])
def test_sitemap_ignores_noindex_on_sitemap_documents_only(project, server, add_site, run_collect, path):
    noindex = [("X-Robots-Tag", "noindex, follow")]
    children = "".join(f"<sitemap><loc>/{name}.xml</loc></sitemap>" for name in ("posts", "reserved"))
    server.routes = {f"/{name}": f'<img src="/{name}.jpg" alt="Ann Lee">'.encode() for name in "abcd"}
    server.routes |= {
        path: MockResponse(f"<sitemapindex {SITEMAP_NAMESPACES}>{children}</sitemapindex>".encode(), headers=noindex),
        "/posts.xml": MockResponse(build_urlset(*"abc"), headers=noindex),
        "/reserved.xml": MockResponse(build_urlset("d"), headers=[("X-Robots-Tag", "noindex, noai")]),
        "/b": MockResponse(server.routes["/b"], headers=noindex),
        "/c.jpg": MockResponse(make_photo_bytes("c"), headers=noindex),
    }
    add_site(path)
    run_collect()
    assert get_outcomes_by_file(project) == {"a.jpg": "stored", "c.jpg": "opted_out"}


def test_sitemap_continues_after_failing_pages(project, server, add_site, run_collect):
    server.routes = {f"/{name}": f'<img src="/{name}.jpg" alt="Ann Lee">'.encode() for name in "bdf"}
    server.routes |= dict.fromkeys(("/a", "/c", "/e"), MockResponse(status=500))
    server.routes["/map.xml"] = build_urlset(*"abcdef")
    add_site("/map.xml")
    with pytest.raises(SourcesFailedError, match="tries again"):
        run_collect()
    assert get_outcomes_by_file(project) == dict.fromkeys(("b.jpg", "d.jpg", "f.jpg"), "stored")


@on_both_paths
def test_download_sends_page_as_referer(project, server, add_site, add_urls, run_collect):
    def serve_only_to(page_path):
        return lambda request: (
            make_photo_bytes(request.path)
            if request.headers["Referer"] == server.url + page_path
            else MockResponse(status=403)
        )

    server.routes = {
        "/z%C3%B6e": b'<img src="/moved.jpg" alt="Ann Lee">',
        "/moved.jpg": make_redirect("/protected.jpg"),
        "/protected.jpg": serve_only_to("/z%C3%B6e"),
        "/map.xml": build_urlset("a"),
        "/a": b'<img src="/a.jpg" alt="Ann Lee">',
        "/a.jpg": serve_only_to("/a"),
    }
    add_site("/zöe#gallery")
    add_site("/map.xml")
    add_urls("/listed.jpg", allow_hosts=[server.host])
    assert run_collect().stored_count == 3
    other_requests = server.list_requests("/listed.jpg") + server.list_requests("/robots.txt")
    assert {request.headers["Referer"] for request in other_requests} == {None}


def test_format_referer_omits_https_page_for_http_photo():
    http_site, _ = urls.split_url("http://127.0.0.1/a.jpg")
    assert urls.format_referer("https://127.0.0.1/page", http_site) is None
    assert urls.format_referer("http://127.0.0.1/a\r\nb", http_site) == "http://127.0.0.1/a%0D%0Ab"


@on_both_paths
def test_page_tags_windows_1252_name_declared_as_iso_8859_1(project, server, add_site, run_collect):
    import_roster_text(project, "name\nMiloš Forman\n")
    headers = [("Content-Type", "text/html; charset=iso-8859-1")]
    server.routes["/page"] = MockResponse(b'<img src="a.jpg" alt="Milo\x9a Forman">', headers=headers)
    add_site("/page")
    run_collect()
    assert [(row.name, row.caption, row.status) for row in list_tag_rows(project)] == [
        ("Miloš Forman", "Miloš Forman", "stored")
    ]


@on_both_paths
def test_robots_matches_whole_product_token(start_server, project, add_urls, run_collect):
    expected_by_rules = {
        "User-agent: face\nDisallow: /\nCrawl-delay: 900": "stored",
        "User-agent: facemill-news\nUser-agent: mill\nDisallow: /": "stored",
        "User-agent: face\nAllow: /\nUser-agent: *\nDisallow: /": "robots",
        "User-agent: *\rAllow: /\ruser-agent: Facemill/1.0\rDisallow: /": "robots",
    }
    sites = [start_server() for _ in expected_by_rules]
    for site, rules in zip(sites, expected_by_rules, strict=True):
        site.routes["/robots.txt"] = rules.encode()
    add_urls(*(f"{site.url}/{index}.jpg" for index, site in enumerate(sites)))
    run_collect()
    outcomes = get_outcomes_by_file(project)
    assert [outcomes[name] for name in sorted(outcomes)] == list(expected_by_rules.values())


@on_both_paths
def test_download_retries_truncated_photo(project, server, add_urls, run_collect):
    first_photo = make_photo_bytes(1)
    second_photo = make_photo_bytes(2, "PNG")
    server.routes = {"/once": make_sequence_route(first_photo[:-100], first_photo), "/later": second_photo[:-100]}
    add_urls("/once", "/later")
    run_collect()
    assert get_outcomes_by_file(project) == {"once": "stored", "later": "truncated"}
    server.routes["/later"] = second_photo
    assert run_collect().stored_count == 1
    assert {project.store.get(row.sha256) for row in list_tag_rows(project)} == {first_photo, second_photo}


@pytest.mark.parametrize("uses_retry_command", [False, True])
def test_collect_replaces_truncated_photo_in_store(
    project, server, add_urls, run_collect, monkeypatch, uses_retry_command
):
    photo = make_photo_bytes(1)
    server.routes["/a"] = make_sequence_route(photo[:-100], photo)
    add_urls("/a")
    with monkeypatch.context() as patch:
        patch.setattr(truncation, "check_complete", lambda _: None)
        run_collect()
    with project.catalog.write() as connection:
        connection.execute(insert(Analysis).values(photo_id=1, detector="yunet", failure=Reason.TRUNCATED))
    if uses_retry_command:
        assert manage.retry_failures(project, 1) == 1
    run_collect()
    assert [project.store.get(row.sha256) for row in list_tag_rows(project)] == [photo]


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "AVIF", "TIFF", "BMP", "PPM"]), st.floats(0.05, 0.85))
def test_check_complete_rejects_only_partial_files(image_format, fraction):
    data = make_photo_bytes(0, image_format)
    truncation.check_complete(data)
    truncation.check_complete(data + b"trailing metadata")
    with pytest.raises(Unusable, match="cut short"):
        truncation.check_complete(data[: int(len(data) * fraction)])
