import dataclasses

import pytest

from crawler.collect import collect_sources
from crawler.registry.add import add_source
from crawler.settings import CollectSettings
from tests.support import http_server


@pytest.fixture
def start_server():
    """Starts loopback servers, which stop when the test ends."""
    servers = []

    def start_server(**options):
        servers.append(http_server.MockHttpServer(**options))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def collect_settings(server):
    """Settings with every search API's URL on `server`."""
    api_urls = {f"{name}_url": f"{server.url}/{name}" for name in ("commons", "wikidata", "openverse", "flickr")}
    return CollectSettings(contact="operator@example.org", backoff=0.01, **api_urls)


@pytest.fixture
def run_collect(project, collect_settings):
    def run_collect(refresh=False, **overrides):
        return collect_sources(project, dataclasses.replace(collect_settings, **overrides), refresh=refresh)

    return run_collect


@pytest.fixture
def add_urls(project, server, tmp_path):
    """Adds a URL list tagged with Ann. A URL that starts with `/` is on `server`."""

    def add_urls(*urls, allow_hosts=("127.0.0.1",), **options):
        lines = [f"{server.url}{url},Ann\n" if url.startswith("/") else f"{url},Ann\n" for url in urls]
        (tmp_path / "urls.csv").write_text("url,person\n" + "".join(lines), "utf-8")
        return add_source(project, str(tmp_path / "urls.csv"), allow_hosts=allow_hosts, **options)

    return add_urls


@pytest.fixture
def add_directory(project, tmp_path):
    """Writes `files` under `tmp_path/in`, and adds that directory."""

    def add_directory(files, **options):
        return add_source(project, str(http_server.write_file_tree(tmp_path / "in", files)), **options)

    return add_directory


@pytest.fixture
def add_site(project, server):
    """Imports a roster of two people, and adds the page or sitemap at `path` on `server`."""
    http_server.import_roster_text(project, "name\nAnn Lee\nZoë Day\n")
    return lambda path: add_source(project, server.url + path, allow_hosts=[server.host])
