import pytest

from crawler.collect import SourcesFailedError
from crawler.registry.add import add_source
from tests.support.http_server import (
    MockResponse,
    get_outcomes_by_file,
    list_file_labels,
    list_tag_rows,
    make_sequence_route,
)
from tests.support.sample_sources import PAGE_HTML


@pytest.mark.parametrize("encoding", ["utf-8", "iso-8859-1"])
def test_page_tags_images_from_captions_and_follows_no_link(project, server, add_site, run_collect, encoding):
    server.routes["/page"] = MockResponse(
        PAGE_HTML.encode(encoding), headers=[("Content-Type", f"text/html; charset={encoding}")]
    )
    add_site("/page")
    assert run_collect().stored_count == 4
    both = [("both.jpg", "Ann Lee"), ("both.jpg", "Zoë Day")]
    assert list_file_labels(project) == [("big.jpg", "Ann Lee"), *both, ("l.jpg", "Ann Lee"), ("r.jpg", "Zoë Day")]
    assert (list_tag_rows(project)[0].page, list_tag_rows(project)[0].caption) == (
        f"{server.url}/page",
        "Ann Lee smiles",
    )
    assert not server.list_requests("/next") + server.list_requests("/img/stranger")


def test_page_refresh_fetches_only_new_images(server, add_site, run_collect):
    server.routes["/page"] = make_sequence_route(
        PAGE_HTML.encode(), PAGE_HTML.encode() + b'<img src="new.jpg" alt="Ann Lee">'
    )
    add_site("/page")
    assert [run_collect().stored_count, run_collect().stored_count, run_collect(refresh=True).stored_count] == [4, 0, 1]
    assert len(server.list_requests("/img/")) == 5


@pytest.mark.parametrize("meta", ['name="ROBOTS" content="noimageai"', 'name="tdm-reservation" content="1"'])
def test_page_obeys_opt_out_meta(project, server, add_site, run_collect, meta):
    server.routes["/page"] = PAGE_HTML.replace("<head>", f"<head><meta {meta}>").encode()
    add_site("/page")
    run_collect()
    assert set(get_outcomes_by_file(project).values()) == {"opted_out"}
    assert not server.list_requests("/img/")


@pytest.mark.parametrize(
    ("path", "response", "message"),
    [
        ("/page", b"<html><script>draw()</script>", "no <img>"),
        ("/page", b"", "not a web page"),
        ("/page", MockResponse(status=404), "HTTP 404"),
        ("/map.xml", b"<html><p>Moved</html>", "not a readable sitemap"),
        ("/map.xml", b"<feed/>", "not a sitemap"),
        ("/map.xml", b"<urlset/>", "lists no images"),
        ("/map.xml", b'<!DOCTYPE a [<!ENTITY b "c">]><urlset>&b;</urlset>', "not a readable sitemap"),
    ],
)
def test_site_error_names_source_and_cause(server, add_site, run_collect, path, response, message):
    server.routes[path] = response
    add_site(path)
    with pytest.raises(SourcesFailedError, match=f"{path}.*{message}"):
        run_collect()


def test_page_on_private_address_is_rejected(project, server, run_collect):
    add_source(project, f"{server.url}/page", person="Ann")
    with pytest.raises(SourcesFailedError, match="--allow-host"):
        run_collect()
    assert server.requests == []


def test_page_is_parsed_completely_or_rejected_for_depth(project, server, add_site, run_collect):
    for depth in (2_000, 2_100):
        page = f'<img src="a.jpg" alt="Ann Lee">{"<div>" * depth}<img src="b.jpg" alt="Ann Lee">'
        server.routes[f"/{depth}"] = page.encode()
        add_site(f"/{depth}")
    with pytest.raises(SourcesFailedError, match=r"^Source 2 .* nest too deep"):
        run_collect()
    assert list_file_labels(project) == [("a.jpg", "Ann Lee"), ("b.jpg", "Ann Lee")]


@pytest.mark.parametrize("charset", ["", "utf-8", "utf8mb4", "a\x01b"])
def test_page_with_incorrect_charset_is_parsed(project, server, add_site, run_collect, charset):
    page = '<img src="a.jpg" alt="Café: Ann Lee"><figure><img src="b.jpg"><figcaption>é Ann Lee</figcaption></figure>'
    server.routes["/page"] = MockResponse(
        page.encode("latin-1"), headers=[("Content-Type", f"text/html; charset={charset}")]
    )
    add_site("/page")
    run_collect()
    assert list_file_labels(project) == [("a.jpg", "Ann Lee"), ("b.jpg", "Ann Lee")]


def test_page_decodes_iso_8859_1_as_windows_1252(project, server, add_site, run_collect):
    html = '<img src="a.jpg" alt="\u201cAnn Lee\u201d, \u20ac5">'
    server.routes["/page"] = MockResponse(
        html.encode("cp1252"), headers=[("Content-Type", "text/html; charset=iso-8859-1")]
    )
    add_site("/page")
    run_collect()
    assert [row.caption for row in list_tag_rows(project)] == ["\u201cAnn Lee\u201d, \u20ac5"]


@pytest.mark.parametrize(
    ("declaration", "encoding"),
    [
        ("", "utf-8"),
        ("", "utf-16"),
        ('<meta charset="macintosh">', "mac_roman"),
        ('<?xml version="1.0" encoding="iso-8859-1"?>', "latin-1"),
    ],
)
def test_page_detects_encoding_without_header(project, server, add_site, run_collect, declaration, encoding):
    server.routes["/page"] = f'{declaration}<img src="a.jpg" alt="Zoë Day">'.encode(encoding)
    add_site("/page")
    run_collect()
    assert [row.caption for row in list_tag_rows(project)] == ["Zoë Day"]
