"""Temporary PostgreSQL, Redis and S3 servers, each on a free loopback port."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support import requirements

_VERSIONING_XML = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
_id_counter = itertools.count()


def wait_until(condition, description, timeout_seconds=240):
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting until {description}."
        time.sleep(0.05)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class ServerProcess:
    """A context manager that runs `build_command()` in a temporary directory."""

    stop_signal = signal.SIGKILL
    user = None

    def __enter__(self):
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="facemill-test-"))
        self.prepare_directory()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def prepare_directory(self):
        pass

    def start(self):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.build_command(), stdout=log, stderr=log, user=self.user, cwd=self.directory
            )
        wait_until(self._is_ready, f"{type(self).__name__} answers")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(120)

    def is_responding(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _is_ready(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        return self.is_responding()


class PostgresServer(ServerProcess):
    stop_signal = signal.SIGQUIT  # no checkpoint, so the next start recovers as from a crash
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    def prepare_directory(self):
        debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb_path = debian_paths[-1] if debian_paths else Path(requirements.require_program("initdb")).resolve()
        self._bin_directory = initdb_path.parent
        if self.user:
            shutil.chown(self.directory, self.user)
        options = ["-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run([initdb_path, *options], check=True, capture_output=True, user=self.user, cwd=self.directory)

    def build_command(self):
        location_options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [self._bin_directory / "postgres", *location_options, "-c", "fsync=off", "-c", "jit=off"]

    def is_responding(self):
        import psycopg

        try:
            psycopg.connect(self._build_url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def create_database(self):
        """Create an empty database, and return its URL."""
        import psycopg

        name = f"catalog{next(_id_counter)}"
        with psycopg.connect(self._build_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._build_url(name)

    def _build_url(self, name):
        return f"postgresql://test:secret@127.0.0.1:{self.port}/{name}"


class RedisServer(ServerProcess):
    """Redis without persistence, so it restarts empty."""

    def build_command(self):
        program = requirements.require_program("redis-server")
        return [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def create_database(self):
        return f"redis://127.0.0.1:{self.port}/{next(_id_counter) % 16}"


class S3Server(ServerProcess):
    """Moto, with switches that make writes fail as on a full disk, and reads of photos wait."""

    def build_command(self):
        return [sys.executable, __file__.replace("servers.py", "s3_server.py"), str(self.port), str(self.directory)]

    def get_environment(self):
        """Return the variables that keep Boto3 from using any other endpoint, credentials or proxy."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def create_bucket(self, versioned=False):
        """Create a bucket, and return the URL of a prefix in it."""
        name = f"faces{next(_id_counter)}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        bodies_by_query = {"": b""}
        if versioned:
            bodies_by_query["?versioning"] = _VERSIONING_XML
        for query, body in bodies_by_query.items():
            url = f"http://127.0.0.1:{self.port}/{name}{query}"
            opener.open(urllib.request.Request(url, body, {"Content-Type": "text/xml"}, method="PUT")).close()
        return f"s3://{name}/project"

    @contextmanager
    def simulate_full_disk(self):
        """Yields a function that counts the writes refused."""
        with self._create_flag_file("full") as path:
            yield lambda: len(path.read_text())

    def stall_reads(self):
        return self._create_flag_file("stalled")

    @contextmanager
    def _create_flag_file(self, name):
        path = self.directory / name
        path.write_text("")
        try:
            yield path
        finally:
            path.unlink()


class CommandProcess:
    """A `facemill` command that keeps running, in a process group of its own."""

    def __init__(self, directory, *arguments, **environment):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self._log_path = directory.with_name(f"{directory.name}-{next(_id_counter)}.log")
        command = [sys.executable, "-m", "app", "-C", directory, *arguments]
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | environment, process_group=0
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def read_log(self):
        return self._log_path.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.read_log(), f"{self._log_path} has {text!r}")
        assert text in self.read_log(), self.read_log()[-3000:]

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
