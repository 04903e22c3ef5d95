"""Celery's rate for each core beside the local pool's, and what each stage costs on a cluster.

It starts its own PostgreSQL, Redis and store, as the tests do. A rate is photos per CPU second, summed over
the command, the workers, PostgreSQL and Redis. The S3 server replaces a managed service, so it is reported separately.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import quote

import boto3
import psutil
from sqlalchemy import delete

from app import settings
from app.services import stages
from crawler.registry.add import add_source
from curation.catalog.tables.analysis import Analysis
from curation.config import service_urls as urls
from curation.project import Project
from curation.runtime import worker_process
from curation.steps.analyze import AnalyzeStep
from tests.support import servers

DEFAULT_SETTINGS = settings.ProjectSettings()


class PhotoServer(servers.ServerProcess):
    """Serves `photo_directory` over HTTP on loopback."""

    def __init__(self, photo_directory):
        self._photo_directory = photo_directory

    def build_command(self):
        return [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", self._photo_directory, str(self.port)]


class SeaweedFS(servers.S3Server):
    """Unlike Moto, it keeps connections open and checks signatures, as S3 does."""

    def build_command(self):
        identity = {
            "name": "bench",
            "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}],
            "actions": ["Admin"],
        }
        (self.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        port_options = ("master.port", "volume.port", "filer.port")
        ports = [
            f"-{name}={servers.find_free_port()}"
            for name in (*port_options, *(f"{option}.grpc" for option in (*port_options, "s3.port")))
        ]
        network_flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        storage_flags = ["-dir=.", "-master.volumeSizeLimitMB=200", "-volume.max=30"]
        return [
            "weed",
            "server",
            "-s3",
            "-s3.config=s3.json",
            f"-s3.port={self.port}",
            *ports,
            *network_flags,
            *storage_flags,
        ]

    def create_bucket(self):
        boto3.client("s3").create_bucket(Bucket="faces")
        return "s3://faces/project"


class CpuMeter:
    """Measures CPU seconds by role. A child process that is not in `roles_by_pid` counts as the local pool."""

    def __init__(self):
        self.roles_by_pid = {}

    def read_cpu_seconds(self):
        seconds = Counter()
        current_process = psutil.Process()
        seconds["command"] = sum(current_process.cpu_times()[:2])
        seconds["pool"] = sum(current_process.cpu_times()[2:4])
        for child in current_process.children():
            for process in (child, *child.children(recursive=True)):
                try:
                    seconds[self.roles_by_pid.get(child.pid, "pool")] += sum(process.cpu_times()[:4])
                except psutil.NoSuchProcess:
                    continue
        return seconds

    @contextmanager
    def measure_usage(self):
        """Yield a Counter that, on exit, holds the block's CPU seconds by role and its wall time under `wall`."""
        usage = Counter()
        initial_usage = self.read_cpu_seconds()
        start_time = time.perf_counter()
        yield usage
        usage.update(self.read_cpu_seconds() - initial_usage, wall=time.perf_counter() - start_time)


def start_cluster(stack, directory, store, meter):
    """Start the services and one worker per core on `stack`, and put their URLs in the environment."""
    postgres = stack.enter_context(servers.PostgresServer())
    redis = stack.enter_context(servers.RedisServer())
    meter.roles_by_pid |= {postgres.process.pid: "postgres", redis.process.pid: "redis"}
    os.environ[urls.DATABASE_URL_VARIABLE] = postgres.create_database()
    os.environ[urls.BROKER_URL_VARIABLE] = redis.create_database()
    if store != "folder":
        s3 = stack.enter_context(servers.S3Server() if store == "moto" else SeaweedFS())
        os.environ |= s3.get_environment()
        os.environ[urls.STORE_URL_VARIABLE] = s3.create_bucket()
        meter.roles_by_pid[s3.process.pid] = "s3"
    else:
        (directory / "store").mkdir()
        os.environ[urls.STORE_URL_VARIABLE] = (directory / "store").as_uri()
    for worker_index in range(worker_process.count_cpus()):
        worker = stack.enter_context(
            servers.CommandProcess(directory / f"worker{worker_index}", "worker", "--processes", "1")
        )
        worker.wait_for_log("ready")
        meter.roles_by_pid[worker.process.pid] = "workers"


def compare_executors(local_project, cluster_project, meter, round_count, photo_count):
    """Print the analysis step's cost on both executors. An extra first round loads the models and is excluded."""
    cpu_ratios, wall_ratios = [], []
    with (
        stages.open_curate_executor(local_project, DEFAULT_SETTINGS.curate) as local_executor,
        stages.open_curate_executor(cluster_project, DEFAULT_SETTINGS.curate) as celery_executor,
    ):
        for _ in range(1 + round_count):
            usages = []
            for project, executor in ((local_project, local_executor), (cluster_project, celery_executor)):
                with project.catalog.write() as connection:
                    connection.execute(delete(Analysis))
                if project.postgres:  # or else the deleted rows are vacuumed during the timing
                    with project.postgres.connect_autocommit() as connection:
                        connection.exec_driver_sql("VACUUM")
                with meter.measure_usage() as usage:
                    assert executor.run_step(AnalyzeStep(project.store, DEFAULT_SETTINGS.curate, "dlib")) == photo_count
                usages.append(usage)
            cluster_cpu_seconds = sum(usages[1][role] for role in ("command", "workers", "postgres", "redis"))
            cpu_ratios.append((usages[0]["command"] + usages[0]["pool"]) / cluster_cpu_seconds)
            wall_ratios.append(usages[0]["wall"] / usages[1]["wall"])
    print_stage_cost("analyse, pool", usages[0], photo_count)
    print_stage_cost("analyse", usages[1], photo_count)
    ratios_text = ", ".join(f"{ratio:.0%}" for ratio in cpu_ratios[1:])
    print(
        f"Celery has {median(cpu_ratios[1:]):.0%} of the pool's rate by CPU ({ratios_text}), "
        f"{median(wall_ratios[1:]):.0%} by the clock."
    )


def print_stage_cost(stage, usage, photo_count):
    breakdown = ", ".join(f"{role} {1000 * seconds / photo_count:.2f}" for role, seconds in sorted(usage.items()))
    print(f"{stage}, ms a photo: {breakdown}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?", default=Path("../shared/faces/lfw/deep"))
    parser.add_argument("--store", choices=("moto", "seaweedfs", "folder"), default="moto")
    parser.add_argument("--photos", type=int, default=1200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    meter = CpuMeter()
    photos = sorted(options.directory.resolve().glob("*/*"))[: options.photos]
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        directory = Path(temporary_directory)
        site = stack.enter_context(PhotoServer(options.directory.resolve()))
        meter.roles_by_pid[site.process.pid] = "site"
        lines = [
            f"http://127.0.0.1:{site.port}/{quote(f'{photo.parent.name}/{photo.name}')},{photo.parent.name}"
            for photo in photos
        ]
        (directory / "urls.csv").write_text("\n".join(["url,person", *lines]))
        start_cluster(stack, directory, options.store, meter)
        projects = []
        for name, service_urls in (("local", urls.ServiceUrls()), ("cluster", urls.ServiceUrls.from_environment())):
            settings.create_settings_file(directory / name)
            project = Project(directory / name, service_urls)
            projects.append(project)
            add_source(project, str(directory / "urls.csv"), allow_hosts=["127.0.0.1"], per_host=4)
            with meter.measure_usage() as usage:
                photo_count = stages.collect_sources(project, DEFAULT_SETTINGS.collect).stored_count
        print_stage_cost("collect", usage, photo_count)
        compare_executors(*projects, meter, options.rounds, photo_count)
        project.catalog.wipe_free_space()  # so that the rows deleted in earlier rounds do not affect the next timing
        with meter.measure_usage() as usage:
            stages.curate_project(project, DEFAULT_SETTINGS)
        print_stage_cost("judge", usage, photo_count)
        with meter.measure_usage() as usage:
            dataset = stages.freeze_dataset(project, "v1", DEFAULT_SETTINGS, curated=True)
        print_stage_cost("freeze", usage, photo_count)
        with project.postgres.connect_autocommit() as connection:
            query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE relname <> 'parcel'"
            sizes = {"catalog": int(connection.exec_driver_sql(query).scalar())}
        sizes["photos"] = sum(path.stat().st_size for path in photos)
        sizes["dataset"] = sum(path.stat().st_size for path in dataset.directory.iterdir())
        print("kB a photo:", ", ".join(f"{name} {size / photo_count / 1000:.1f}" for name, size in sizes.items()))


if __name__ == "__main__":
    main()
