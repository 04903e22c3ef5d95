"""compose.yaml, as Compose reads it. No engine is needed: each service's command runs as a plain process."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta

import httpx
import pytest
import yaml
from sqlalchemy import update

from app.tasks.queue import list_recent_tasks, read_task_log
from crawler.registry.add import add_source
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import Source
from curation.config import service_urls
from curation.project import Project
from tests.support import http_server, requirements, servers
from tests.support.servers import CommandProcess, wait_until

PASSWORDS = {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two", "FACEMILL_PASSWORD": "three and four"}


def run_compose_config(passwords):
    plugin = shutil.which("docker") and not subprocess.run(["docker", "compose"], capture_output=True).returncode
    program = ["docker", "compose"] if plugin else [requirements.require_program("docker-compose")]
    options = ["--profile", "gpu", "--profile", "cpu", "config"]
    variables = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | passwords
    return subprocess.run(
        [*program, *options], cwd=requirements.REPOSITORY_ROOT, env=variables, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services():
    result = run_compose_config(PASSWORDS)
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout)["services"]


@pytest.mark.parametrize("variable_name", PASSWORDS)
def test_compose_config_requires_each_password(variable_name):
    result = run_compose_config(PASSWORDS | {variable_name: ""})
    assert result.returncode
    assert "set it in .env" in result.stderr


def test_compose_publishes_only_dashboard_on_loopback(services):
    assert [name for name, service in services.items() if service.get("ports")] == ["dashboard"]
    assert all("127.0.0.1" in str(port) for port in services["dashboard"]["ports"])
    assert all(service["healthcheck"]["test"][0] == "CMD" for name, service in services.items() if name != "migrate")
    assert services["trainer"]["profiles"] == ["gpu"]


def test_service_commands_start_and_scheduler_collects(services, facemill, tmp_path, monkeypatch):
    class Postgres(servers.PostgresServer):
        def build_command(self):
            return [*super().build_command(), *services["postgres"]["command"][1:]]

    class Redis(servers.RedisServer):
        def build_command(self):
            return [*super().build_command(), *services["redis"]["command"][1:]]

    root = tmp_path / "project"
    port = str(servers.find_free_port())
    site = http_server.MockHttpServer()
    (tmp_path / "store").mkdir()

    def localize_command(arguments):
        return [argument.replace("0.0.0.0", "127.0.0.1").replace("8501", port) for argument in arguments]

    with ExitStack() as stack:
        stack.callback(site.stop)
        postgres = stack.enter_context(Postgres())
        redis = stack.enter_context(Redis())
        dashboard_environment = services["dashboard"]["environment"]
        monkeypatch.setenv(service_urls.DATABASE_URL_VARIABLE, postgres.create_database())
        monkeypatch.setenv(
            service_urls.BROKER_URL_VARIABLE,
            dashboard_environment[service_urls.BROKER_URL_VARIABLE].replace("redis:6379", f"127.0.0.1:{redis.port}"),
        )
        monkeypatch.setenv(
            service_urls.STORE_URL_VARIABLE,
            dashboard_environment[service_urls.STORE_URL_VARIABLE].replace("/store", str(tmp_path / "store")),
        )
        for name in ("FACEMILL_LOG", "FACEMILL_PASSWORD"):
            monkeypatch.setenv(name, dashboard_environment[name])

        def start_service(name, directory, ready_text):
            service = stack.enter_context(CommandProcess(directory, *localize_command(services[name]["command"])))
            return lambda: service.wait_for_log(ready_text)

        facemill("-C", root, *services["migrate"]["command"])
        assert services["cpu-trainer"]["command"] == services["trainer"]["command"]
        waits = [start_service(name, tmp_path / name, "ready") for name in ("fetcher", "curator", "trainer")]
        for wait in (*waits, start_service("scheduler", root, "ready")):
            wait()
        facemill("-C", tmp_path / "curator", *services["curator"]["healthcheck"]["test"][2:])

        (tmp_path / "urls.csv").write_text(f"url,person\n{site.url}/gone,Ann\n")
        project = Project(root)
        add_source(project, str(tmp_path / "urls.csv"), allow_hosts=["127.0.0.1"], every="0 3 * * *")
        with project.catalog.write() as connection:
            connection.execute(update(Source).values(next_run=get_utc_now() - timedelta(days=1)))
        ended_tasks = wait_until(
            lambda: [task for task in list_recent_tasks(project, "schedule") if not task.is_active], "a tick ends"
        )
        assert ended_tasks[0].state == "finished", read_task_log(project, ended_tasks[0].id)
        assert http_server.get_outcomes_by_file(project) == {"gone": "not_found"}

        start_service("dashboard", root, "Dashboard:")()
        check = [sys.executable, *localize_command(services["dashboard"]["healthcheck"]["test"][2:])]
        proxyless_environment = os.environ | {"no_proxy": "127.0.0.1"}
        wait_until(
            lambda: not subprocess.run(check, env=proxyless_environment, capture_output=True).returncode,
            "it is healthy",
        )
        assert httpx.get(f"http://127.0.0.1:{port}/face/1", trust_env=False).status_code == 401
