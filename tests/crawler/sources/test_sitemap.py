import gzip

import pytest

from crawler.collect import SourcesFailedError
from crawler.registry.add import add_source
from tests.support.http_server import (
    MockResponse,
    get_outcomes_by_file,
    list_file_labels,
    make_sequence_route,
)
from tests.support.sample_sources import PAGE_HTML

XML_NAMESPACES = (
    'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:i="http://www.google.com/schemas/sitemap-image/1.1"'
)


def test_sitemap_index_reads_gzip_captions_and_pages(project, server, add_site, run_collect):
    def make_urlset(page, image, extra=""):
        entry = f"<loc>{server.url}{page}</loc><i:image><i:loc>{server.url}{image}</i:loc>{extra}</i:image>"
        return f"<urlset {XML_NAMESPACES}><url>{entry}</url></urlset>".encode()

    children = "".join(f"<sitemap><loc>{server.url}/{name}</loc></sitemap>" for name in ("a.gz", "b", "c", "index"))
    server.routes = {
        "/index": f"<sitemapindex {XML_NAMESPACES}>{children}</sitemapindex>".encode(),
        "/a.gz": gzip.compress(make_urlset("/unread", "/a.jpg", "<i:caption>Zoë Day</i:caption>")),
        "/b": make_sequence_route(*3 * [MockResponse(status=503)], make_urlset("/page", "/img/mid.jpg")),
        "/page": PAGE_HTML.encode(),
    }
    add_site("/index")
    with pytest.raises(SourcesFailedError, match="tries again"):
        run_collect()
    assert get_outcomes_by_file(project) == {"a.jpg": "stored"}
    run_collect()
    assert list_file_labels(project) == [("a.jpg", "Zoë Day"), ("mid.jpg", "Ann Lee")]
    assert not server.list_requests("/unread")


def test_sitemap_skips_unreadable_child(project, server, add_site, run_collect, capsys):
    children = "".join(f"<sitemap><loc>/{name}</loc></sitemap>" for name in ("moved", "good"))
    image = "<i:image><i:loc>/{}.jpg</i:loc><i:title>{}</i:title></i:image>".format
    server.routes = {
        "/index": f"<sitemapindex {XML_NAMESPACES}>{children}</sitemapindex>".encode(),
        "/moved": b"<html><p>Moved</html>",
        "/good": f"<urlset {XML_NAMESPACES}><url>{image('a', 'Ann Lee')}{image('b', 'A view')}</url></urlset>".encode(),
    }
    add_site("/index")
    run_collect()
    assert list_file_labels(project) == [("a.jpg", "Ann Lee")]
    stderr = capsys.readouterr().err
    assert f"{server.url}/moved is left out" in stderr
    assert f"1 of {server.url}/index's pictures name nobody" in stderr


def test_sitemap_with_person_option_includes_images_absent_from_pages(project, server, run_collect):
    entries = (f"<url><loc>/{name}</loc><i:image><i:loc>/{name}.jpg</i:loc></i:image></url>" for name in "abc")
    server.routes = {
        "/map.xml": f"<urlset {XML_NAMESPACES}>{''.join(entries)}</urlset>".encode(),
        "/a": b"<script>draw()</script>",
        "/b": b'<meta name="robots" content="noai"><script>draw()</script>',
        "/c": MockResponse(status=403),
    }
    add_source(project, f"{server.url}/map.xml", allow_hosts=[server.host], person="Ann")
    run_collect()
    assert get_outcomes_by_file(project) == {"a.jpg": "stored", "b.jpg": "opted_out"}
