import shutil

import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.testclient import TestClient

from app.dashboard.api import auth, routes
from app.dashboard.server_context import ServerContext
from curation.project import Project
from tests.support import browser, synthetic_catalog

LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "blob:", "data:")


@pytest.fixture(scope="package")
def chromium():
    with browser.launch_chromium() as instance:
        yield instance


@pytest.fixture
def page(chromium):
    """A browser page that fails the test if a script throws, or requests a URL of another host."""
    context = chromium.new_context(viewport={"width": 1440, "height": 860})
    context.set_default_timeout(browser.TIMEOUT_MS)
    page = context.new_page()
    script_errors = []
    requested_urls = []
    page.on("pageerror", lambda error: script_errors.append(error))
    page.on("request", lambda request: requested_urls.append(request.url))
    yield page
    context.close()
    assert not script_errors
    assert not [url for url in requested_urls if not url.startswith(LOCAL_URL_PREFIXES)]


@pytest.fixture(scope="package")
def template_project(tmp_path_factory):
    project = synthetic_catalog.build_project_with_photos(tmp_path_factory.mktemp("template"), 600)
    project.catalog.engine.dispose()
    return project


@pytest.fixture
def synthetic_project(template_project, on_postgres, tmp_path, request):
    """A copy of the project of 600 faces. Its store is shared, so a test must not modify that."""
    if on_postgres:
        project = request.getfixturevalue("project")
        synthetic_catalog.copy_project(template_project, project)
        yield project
        return
    root = tmp_path / "synthetic"
    shutil.copytree(template_project.root, root, ignore=shutil.ignore_patterns("store"))
    (root / "store").symlink_to(template_project.store.root)
    project = Project(root)
    yield project
    project.catalog.engine.dispose()


@pytest.fixture
def create_client(synthetic_project):
    """A factory of HTTP clients for the password-protected routes. A client with a `reviewer` is logged in."""
    context = ServerContext(synthetic_project)
    context.refresher.refresh_statistics()
    middleware = Middleware(auth.AuthMiddleware, allowed_hosts=[], password=browser.PASSWORD)
    app = Starlette(routes=routes.create_routes(context), middleware=[middleware])

    def create_client(reviewer=None):
        client = TestClient(app, follow_redirects=False)
        if reviewer:
            assert client.post("/login", data={"name": reviewer, "password": browser.PASSWORD}).status_code == 303
        return client

    return create_client
