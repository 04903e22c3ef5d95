"""Two real Celery workers on PostgreSQL, Redis and S3. The tests share the workers, and each empties the cluster."""

import json
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
from PIL import Image
from sqlalchemy import func, inspect, select

from app import settings
from app.jobs.cluster import broker, download, work_items
from app.jobs.cluster.executor import CeleryExecutor
from app.services import backup, stages
from app.services.projects import open_project
from crawler.registry.add import add_source
from curation.catalog.postgres import PostgresCatalog
from curation.catalog.tables.base import Base
from curation.catalog.tables.jobs import WorkItem
from curation.config import service_urls
from curation.datasets.format import FrozenDataset
from curation.erasure import service
from curation.errors import FacemillError
from curation.project import Project
from curation.provenance.integrity import verify_project
from curation.steps.analyze import AnalyzeStep
from curation.steps.base import Step
from curation.store.factory import open_object_storage
from tests.support import http_server, projects, servers
from tests.support.servers import CommandProcess, wait_until
from tests.support.small_runs import build_trainer_arguments
from trainer import runs

SETTINGS = '[freeze]\nbalance = "none"\nholdout = 0\n[mask]\ntexture = "{}"\n'


@pytest.fixture(scope="module")
def site(yunet, tmp_path_factory):
    """Ten people's photos on a web server, with a wrong tag, a copy and a dead link."""
    root = tmp_path_factory.mktemp("site")
    server = http_server.MockHttpServer()
    names = projects.copy_lfw_people(root / "photos", 10, photo_count=6)
    shutil.copyfile(projects.get_lfw_photo_path(names[0], 7), root / "photos" / names[1] / "wrong.jpg")
    Image.open(root / "photos" / names[2] / "0.jpg").save(root / "photos" / names[2] / "copy.jpg", quality=60)
    lines = ["url,person", f"{server.url}/dead,{names[3]}"]
    for number, path in enumerate(sorted(root.glob("photos/*/*"))):
        server.routes[f"/{number}.jpg"] = path.read_bytes()
        lines.append(f"{server.url}/{number}.jpg,{path.parent.name}")
    (root / "urls.csv").write_text("\n".join(lines))
    (root / "fabric.jpg").write_bytes(http_server.make_photo_bytes("fabric"))
    yield SimpleNamespace(root=root, server=server, names=names, settings=SETTINGS.format(root / "fabric.jpg"))
    server.stop()


@pytest.fixture(scope="module")
def local_result(site, tmp_path_factory):
    """The expected results: those of the same job without a cluster."""
    root = tmp_path_factory.mktemp("embedded")
    settings.create_settings_file(root, site.settings)
    project = Project(root, service_urls.ServiceUrls())
    project_settings = settings.load_settings(root)
    add_source(project, str(site.root / "urls.csv"), allow_hosts=["127.0.0.1"])
    stages.collect_sources(project, project_settings.collect)
    dataset = stages.freeze_dataset(
        project, "v1", replace(project_settings, curate=replace(project_settings.curate, workers=1))
    )
    assert len(dataset) > 70
    expected = SimpleNamespace(
        root=root, hash=dataset.hash, row_counts=count_rows(project), verdicts=get_verdicts(project)
    )
    project.catalog.engine.dispose()
    return expected


@pytest.fixture(scope="module")
def cluster_services(postgres, tmp_path_factory):
    with ExitStack() as stack:
        redis = stack.enter_context(servers.RedisServer())
        s3 = stack.enter_context(servers.S3Server())
        variables = {
            service_urls.DATABASE_URL_VARIABLE: postgres.create_database(),
            service_urls.BROKER_URL_VARIABLE: redis.create_database(),
            service_urls.STORE_URL_VARIABLE: s3.create_bucket(True),
        }
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in (variables | s3.get_environment()).items():
            patch.setenv(name, value)

        def start_worker():
            options = ("worker", "--processes", "1")
            return stack.enter_context(CommandProcess(tmp_path_factory.mktemp("worker"), *options, FACEMILL_LOG="json"))

        workers = [start_worker(), start_worker()]
        for worker in workers:
            worker.wait_for_log("ready")
        yield SimpleNamespace(postgres=postgres, redis=redis, s3=s3, workers=workers, start_worker=start_worker)


@pytest.fixture
def cluster(cluster_services):
    cluster_urls = service_urls.ServiceUrls.from_environment()
    catalog = PostgresCatalog(cluster_urls.database)
    with catalog.connect_autocommit() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    catalog.engine.dispose()
    bucket = boto3.Session().resource("s3").Bucket(cluster_urls.store.split("/")[2])
    bucket.object_versions.delete()
    return SimpleNamespace(**vars(cluster_services), urls=cluster_urls, bucket=bucket)


@pytest.fixture
def project(cluster, site, tmp_path):
    return create_project(tmp_path / "project", site.settings)


def create_project(root, text=""):
    settings.create_settings_file(root, text)
    return Project(root)


def count_rows(project):
    with project.catalog.read() as connection:
        tables = (table for table in Base.metadata.sorted_tables if table.name != "secret")  # created on first use
        return {table.name: connection.scalar(select(func.count()).select_from(table)) for table in tables}


def get_verdicts(project):
    return {
        key: (row["state"], row["reason"], row["sha256"]) for key, row in projects.get_rows_by_path(project).items()
    }


def list_unfinished_work_items(project):
    with project.catalog.read() as connection:
        return connection.execute(
            select(WorkItem.id, WorkItem.lease, WorkItem.crashes).where(*work_items.UNFINISHED_CONDITIONS)
        ).all()


def build_training_options(**changes):
    options = build_trainer_arguments("arcface", SimpleNamespace(directory=""), "", changes | {"anchor": 0.0})
    return [option for option in options if option.startswith("--set")]


def count_leases(worker):
    return worker.read_log().count("Leased work item")


def test_redis_throttle_limits_one_host_across_two_workers(cluster, project, tmp_path, monkeypatch):
    server = http_server.MockHttpServer()
    lock = threading.Lock()
    load = SimpleNamespace(current=0, peak=0, lease_counts=set())

    def handle_slow_request(request):
        with lock:
            load.current += 1
            load.peak = max(load.peak, load.current)
            load.lease_counts.add(sum(row.lease is not None for row in list_unfinished_work_items(project)))
        time.sleep(0.05)
        with lock:
            load.current -= 1
        return http_server.make_photo_bytes(request.path)

    server.routes = {f"/{number}.jpg": handle_slow_request for number in range(96)}
    (tmp_path / "urls.csv").write_text("url,person\n" + "".join(f"{server.url}{path},Ann\n" for path in server.routes))
    add_source(project, str(tmp_path / "urls.csv"), allow_hosts=["127.0.0.1"], per_host=3)
    monkeypatch.setattr(download, "BATCH_SIZE", 24)
    assert stages.collect_sources(project, settings.ProjectSettings().collect).stored_count == 96
    server.stop()
    assert 2 in load.lease_counts  # both workers downloaded concurrently
    assert load.peak == 3
    assert sorted(request.path for request in server.requests if ".jpg" in request.path) == sorted(server.routes)


class CrashingStep(Step):
    name = "crashing"
    title = "Crashing"
    batch_size = 3

    def __init__(self):
        self.saved_ids = []
        self.failed_ids = []

    def list_pending_ids(self, connection):
        return range(7)

    def prepare_batch(self, connection, ids):
        return partial(signal.raise_signal, signal.SIGKILL) if 4 in ids else partial(list, ids)

    def save_result(self, connection, ids, result):
        self.saved_ids += result

    def mark_failed(self, connection, crashing_id):
        self.failed_ids.append(crashing_id)


def test_run_step_fails_only_the_crashing_id(project):
    step = CrashingStep()
    assert CeleryExecutor(project.cluster, project.urls.broker).run_step(step) == 7
    assert step.saved_ids == [0, 1, 2, 3, 5, 6]
    assert step.failed_ids == [4]


def test_map_batches_reraises_worker_exception(project):
    with pytest.raises(FacemillError, match="ValueError: invalid literal"):
        list(CeleryExecutor(project.cluster, project.urls.broker).map_batches(int, ["1", "x", "3"], 1))
    assert not count_rows(project)["parcel"]


def test_stages_match_local_results_despite_service_failures(local_result, cluster, project, site, monkeypatch):
    monkeypatch.setattr(AnalyzeStep, "batch_size", 8)
    project_settings = settings.load_settings(project.root)
    broker_url = cluster.urls.broker
    add_source(project, str(site.root / "urls.csv"), allow_hosts=["127.0.0.1"])

    def get_leases():
        return {row.lease for row in list_unfinished_work_items(project) if row.lease}

    with ThreadPoolExecutor(1) as thread:
        with cluster.s3.simulate_full_disk() as count_refusals:
            collect_future = thread.submit(stages.collect_sources, project, project_settings.collect)
            wait_until(lambda: count_refusals() > 50, "photos are refused")
        assert collect_future.result(300).stored_count == 62

        with cluster.s3.stall_reads():  # both workers block in the middle of a batch
            freeze_future = thread.submit(stages.freeze_dataset, project, "v1", project_settings)
            wait_until(lambda: len(get_leases()) == 2, "both workers have a batch")
            cluster.workers.pop().kill()
            wait_until(
                lambda: any(row.crashes for row in list_unfinished_work_items(project)), "the lease is reclaimed"
            )
            cluster.workers.append(cluster.start_worker())
            wait_until(lambda: len(get_leases()) == 2, "the new worker has a batch")

            before = get_leases()
            cluster.postgres.stop()
            cluster.postgres.start()
            wait_until(
                lambda: len(list_unfinished_work_items(project)) == 8 and not before & get_leases(),
                "the command has retried the stage",
            )

            wait_until(lambda: broker.get_queue_length(broker_url, broker.CURATE_QUEUE), "messages are queued")
            cluster.redis.stop()
            cluster.redis.start()
            wait_until(lambda: broker.get_queue_length(broker_url, broker.CURATE_QUEUE), "lost messages are resent")
            for row in list_unfinished_work_items(project) * 2:
                broker.notify_workers(broker_url, broker.CURATE_QUEUE, row.id)
        wait_until(lambda: count_rows(project)["face"] or freeze_future.done(), "a batch is saved")
        with cluster.s3.simulate_full_disk() as count_refusals:
            wait_until(lambda: count_refusals() >= 6 or freeze_future.done(), "results are refused")
            assert not freeze_future.done()
        assert freeze_future.result(600).hash == local_result.hash
    assert count_rows(project) == local_result.row_counts
    assert get_verdicts(project) == local_result.verdicts
    assert verify_project(project).problems == []


def test_run_command_matches_local_hash_and_erasure_clears_every_server(
    local_result, cluster, site, facemill, tmp_path
):
    root = tmp_path / "project"
    settings.create_settings_file(root, site.settings)
    before = list(map(count_leases, cluster.workers))
    result = facemill(
        "-C", root, "run", site.root / "urls.csv", "--allow-host", "127.0.0.1", *build_training_options(steps=2)
    )
    assert "Trained arcface-v1 for 2 steps" in result.stdout
    assert all(count_leases(worker) > earlier for worker, earlier in zip(cluster.workers, before, strict=True))
    assert not (root / "store").exists()

    project = Project(root)
    other_project = create_project(tmp_path / "another machine")
    assert FrozenDataset(other_project.get_dataset_directory("v1")).hash == local_result.hash
    assert runs.read(other_project.get_run_directory("arcface-v1")).model.is_file()
    assert (count_rows(project), get_verdicts(project)) == (local_result.row_counts, local_result.verdicts)

    name = site.names[5]
    erased_digests = {row["sha256"] for row in projects.get_rows_by_path(project).values() if row["person"] == name}
    crops = [
        sample.jpeg for sample in FrozenDataset(project.get_dataset_directory("v1")) if sample.photo in erased_digests
    ]
    needles = [data[len(data) // 2 :][:64] for data in (*crops, *map(project.store.get, erased_digests))]
    needles += [text.encode() for text in (*erased_digests, name, name.replace("_", " "))]
    http_server.write_file_tree(
        other_project.root, {"index/dlib.faiss": needles[0], "logs/1.log": f"{name}\nkept\n".encode()}
    )

    def find_remaining_data():
        with project.postgres.connect_autocommit() as connection:
            connection.exec_driver_sql("CHECKPOINT")
            tables = [connection.exec_driver_sql(f'TABLE "{t}"').all() for t in inspect(connection).get_table_names()]
            oid = connection.exec_driver_sql("SELECT oid FROM pg_database WHERE datname = current_database()").scalar()
        versions = [version for version in cluster.bucket.object_versions.all() if version.size is not None]
        contents = {
            "rows": repr(tables).encode(),
            "pages": read_all_files(cluster.postgres.directory / "data" / "base" / str(oid)),
            "bucket": b"".join(version.key.encode() + version.get()["Body"].read() for version in versions),
            "directory": read_all_files(root),
            "other directory": read_files_after_recovery(other_project.root),
            "workers": b"".join(
                read_all_files(worker.directory) + worker.read_log().encode() for worker in cluster.workers
            ),
        }
        return {location for location, data in contents.items() if any(needle in data for needle in needles)}

    assert find_remaining_data() == {"rows", "pages", "bucket", "directory", "other directory"}
    with (
        project.postgres.acquire_lock("dataset-v1", shared=True),
        pytest.raises(FacemillError, match="worker is training"),
    ):
        service.execute_erasure(project, service.preview_erasure(project, name, settings=None))
    service.execute_erasure(project, service.preview_erasure(project, name, settings=None))
    assert find_remaining_data() == set()

    assert (
        FrozenDataset(other_project.get_dataset_directory("v1")).hashes[0]
        == local_result.hash
        != FrozenDataset(other_project.get_dataset_directory("v1")).hash
    )
    assert runs.read(other_project.get_run_directory("arcface-v1")).erased
    add_source(project, str(site.root / "urls.csv"), allow_hosts=["127.0.0.1"])
    assert stages.collect_sources(project, settings.ProjectSettings().collect, refresh=True).stored_count == 0
    assert get_verdicts(project) == {
        key: row for key, row in local_result.verdicts.items() if row[2] not in erased_digests
    }
    assert verify_project(project).problems == []
    for line in "".join(worker.read_log() for worker in cluster.workers).splitlines():
        assert {"time", "level", "message"} <= set(json.loads(line))


def read_files_after_recovery(root):
    with open_project(root):
        return read_all_files(root)


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_move_backup_and_restore_preserve_project(local_result, cluster, facemill, tmp_path, monkeypatch):
    root = shutil.copytree(local_result.root, tmp_path / "project")
    assert "facemill move" in facemill("-C", root, "status", code=1).stderr
    assert "62 photos" in facemill("-C", root, "move").stdout
    assert not list(root.glob("catalog.sqlite*")) + list(root.glob("store"))
    with pytest.raises(FacemillError, match="Set FACEMILL_DATABASE_URL"):
        Project(root, service_urls.ServiceUrls())
    facemill("-C", root, "backup", tmp_path / "backup")
    with pytest.raises(FacemillError, match="holds a project already"):
        backup.restore_backup(tmp_path / "backup", tmp_path / "restored")

    (tmp_path / "mount").mkdir()
    monkeypatch.setenv(service_urls.DATABASE_URL_VARIABLE, cluster.postgres.create_database())
    with pytest.raises(FacemillError, match="does not belong to the catalog"):
        create_project(tmp_path / "mismatched")
    monkeypatch.setenv(service_urls.STORE_URL_VARIABLE, (tmp_path / "mount").as_uri())
    facemill("-C", tmp_path / "restored", "restore", tmp_path / "backup")

    backup_project = Project(tmp_path / "backup", service_urls.ServiceUrls())
    restored = Project(tmp_path / "restored")
    moved = Project(root, cluster.urls)
    for copy in (moved, backup_project, restored):
        export_count = 1 if copy is moved else 0  # the record of the backup
        assert count_rows(copy) == local_result.row_counts | {"export": export_count}
        assert get_verdicts(copy) == local_result.verdicts
        assert FrozenDataset(copy.get_dataset_directory("v1")).hash == local_result.hash
        assert verify_project(copy).problems == []
    # An insert fails unless the id sequences continue after the restored rows.
    projects.add_and_collect(restored, http_server.write_file_tree(tmp_path / "more", {"Ann/1.jpg": None}))
    assert count_rows(restored)["photo"] == local_result.row_counts["photo"] + 1


def test_doctor_passes_healthy_cluster_and_names_each_wrong_url(cluster, project, facemill):
    checks = ("database", "broker", "store", "project", "workers", "models")
    healthy = facemill("-C", project.root, "doctor", *checks).stdout
    assert [line.split()[0] for line in healthy.splitlines()] == ["ok", "ok", "ok", "ok", "note", "ok"]
    assert "2 fetch, 2 curate, 2 train" in healthy

    with servers.RedisServer() as stopped:
        wrong_urls = {
            service_urls.DATABASE_URL_VARIABLE: cluster.urls.database + "x",
            service_urls.BROKER_URL_VARIABLE: stopped.create_database(),
            service_urls.STORE_URL_VARIABLE: "s3://none",
        }
    broken = facemill("-C", project.root, "doctor", *checks[:5], code=1, env=os.environ | wrong_urls).stdout
    assert [line.split()[0] for line in broken.splitlines()] == ["fault"] * 5
    assert all(name in broken for name in wrong_urls)
    assert "secret" not in healthy + broken


def test_object_storage_reports_missing_bucket_or_mount_as_unavailable(cluster, tmp_path):
    for url in ("s3://none/x", Path(tmp_path, "unmounted").as_uri()):
        with pytest.raises(OSError, match="is unavailable"):
            open_object_storage(url).get("photos/00/00")


@pytest.mark.slow
def test_training_resumes_after_interrupt_and_killed_worker(local_result, cluster, facemill, tmp_path):
    root = shutil.copytree(local_result.root, tmp_path / "project")
    backup.move_to_cluster(root)
    run_directory = root / "runs" / "long"
    other_project = create_project(tmp_path / "other")
    command = ["train", "arcface", "--dataset", "v1", "--name", "long", *build_training_options(steps=300)]

    def count_steps():
        return len(runs.read(run_directory).metrics()) if runs.is_run_directory(run_directory) else 0

    with CommandProcess(root, *command) as first:
        wait_until(count_steps, "it trains")
        assert runs.read(run_directory).state == "running"
        first.process.send_signal(signal.SIGINT)
        first.process.wait(240)
    stopped = runs.read(other_project.get_run_directory("long"))
    assert stopped.state == "stopped"
    assert 0 < stopped.step < 300

    with CommandProcess(root, *command) as second:
        wait_until(lambda: count_steps() > stopped.step, "it has resumed")
        busy_worker = next(worker for worker in cluster.workers if list(worker.directory.glob("*/training-*")))
        busy_worker.kill()
        cluster.workers.remove(busy_worker)
        cluster.workers.append(cluster.start_worker())
        assert second.process.wait(900) == 0, second.read_log()
    assert [line["step"] for line in runs.read(other_project.get_run_directory("long")).metrics()] == list(
        range(1, 301)
    )
    wait_until(
        lambda: not list(busy_worker.directory.glob("*/training-*")), "the killed worker's copy of the dataset is gone"
    )

    facemill(
        "-C",
        other_project.root,
        "train",
        "arcface",
        "--dataset",
        "v1",
        "--set=init=long",
        *build_training_options(steps=2),
    )
    assert runs.read(Project(root).get_run_directory("arcface-v1")).settings["init"] == "runs/long"
