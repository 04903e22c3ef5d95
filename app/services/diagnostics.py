"""The checks of `facemill doctor`. Each returns a description, or raises an error with the remedy."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from app import settings
from app.services import stages
from app.services.projects import open_project
from curation.config import service_urls
from curation.config.service_urls import BROKER_URL_VARIABLE, DATABASE_URL_VARIABLE, STORE_URL_VARIABLE, ServiceUrls
from curation.config.settings import CurateSettings
from curation.errors import FacemillError
from curation.faces import model_registry
from curation.files import atomic
from curation.layout import SETTINGS_FILE, STORE_DIRECTORY

_DOCTOR_HINT = " `facemill doctor` says what to check."


@dataclass(frozen=True)
class CheckResult:
    check_name: str
    status: Literal["ok", "note", "fault"]
    message: str

    def __str__(self) -> str:
        return f"{self.status:<6}{self.check_name:<10}{self.message}"


class _CheckWarning(Exception):
    """A condition that is reported as a note, and does not fail the check."""


@dataclass(frozen=True)
class _Check:
    function: Callable[[], str]
    remedy: str = ""
    """Appended to the message of an OSError from `function`."""


def run_checks(root: Path, check_names: Sequence[str] = ()) -> Iterator[CheckResult]:
    """Yield the result of each check in `check_names`, or of all checks if it is empty."""
    checks = _build_checks(root, ServiceUrls.from_environment())
    for check_name in check_names:
        if check_name not in checks:
            raise FacemillError(f"There is no check {check_name}. The checks are {', '.join(checks)}.")
    for check_name, check in checks.items():
        if check_name in check_names or not check_names:
            yield _run_check(check_name, check)


def _build_checks(root: Path, urls: ServiceUrls) -> dict[str, _Check]:
    database_remedy = ""
    if urls.database:
        database_remedy = f"Start PostgreSQL, and check the host, database and password in {DATABASE_URL_VARIABLE}."
    broker_remedy = f"Start Redis, and check the host and password in {BROKER_URL_VARIABLE}."
    store_remedy = "Free some disk space, and check the directory's owner."
    if urls.store:
        store_remedy = (
            f"Create the bucket or directory in {STORE_URL_VARIABLE}, free some space, "
            "and check AWS_ENDPOINT_URL and the AWS keys."
        )
    return {
        "database": _Check(partial(_check_database, urls), database_remedy),
        "broker": _Check(partial(_check_broker, urls), broker_remedy),
        "store": _Check(partial(_check_store, urls, root), store_remedy),
        "project": _Check(partial(_check_project, root), "Repair the faults above first."),
        "workers": _Check(partial(_check_workers, urls), "Repair the broker first."),
        "models": _Check(partial(_check_models, root)),
        "gpu": _Check(_check_gpu),
    }


def _run_check(check_name: str, check: _Check) -> CheckResult:
    try:
        return CheckResult(check_name, "ok", check.function())
    except _CheckWarning as warning:
        return CheckResult(check_name, "note", str(warning))
    except FacemillError as error:
        return CheckResult(check_name, "fault", str(error))
    except OSError as error:
        return CheckResult(check_name, "fault", f"{str(error).removesuffix(_DOCTOR_HINT)} {check.remedy}".strip())


def _check_database(cluster_urls: ServiceUrls) -> str:
    if not cluster_urls.database:
        return "SQLite, in the project's directory."
    from curation.catalog.postgres import PostgresCatalog

    catalog = PostgresCatalog(cluster_urls.database)
    with catalog.read() as connection:
        version, encoding, collation = connection.exec_driver_sql(
            "SELECT current_setting('server_version'), pg_encoding_to_char(encoding), datcollate "
            "FROM pg_database WHERE datname = current_database()"
        ).one()
    if encoding != "UTF8":
        raise FacemillError(f"{catalog.location} is in {encoding}. Create the database with ENCODING 'UTF8'.")
    if collation not in ("C", "POSIX", "C.UTF-8"):
        raise _CheckWarning(
            f"{catalog.location} sorts by {collation}, not as SQLite does. Create the database with LOCALE 'C'."
        )
    return f"PostgreSQL {version.split()[0]} at {catalog.location}."


def _check_broker(cluster_urls: ServiceUrls) -> str:
    if not cluster_urls.broker:
        return "None is needed: work runs in this machine's processes."
    from app.jobs.cluster import broker

    with broker.convert_broker_errors(cluster_urls.broker):
        info = broker.get_redis_client(cluster_urls.broker).info()
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        raise _CheckWarning("Redis may evict keys, and with them hosts' limits. Set maxmemory-policy noeviction.")
    return f"Redis {info['redis_version']} at {service_urls.redact_url(cluster_urls.broker)}."


def _check_store(cluster_urls: ServiceUrls, root: Path) -> str:
    probe_name = f"probe-{secrets.token_hex(8)}"
    if not cluster_urls.store:
        if not (root / SETTINGS_FILE).is_file():
            raise _CheckWarning("There is none without a project.")
        atomic.write_bytes_atomically(root / f".{probe_name}", b"probe")
        (root / f".{probe_name}").unlink()
        return f"{root.resolve() / STORE_DIRECTORY} can be written."
    from curation import cluster
    from curation.store.factory import open_object_storage

    store = open_object_storage(cluster_urls.store)
    key = f"probes/{probe_name}"
    store.put(key, b"probe")
    store.get(key)
    store.delete(key)
    next(store.list_objects(cluster.WORK_ITEMS_PREFIX), None)
    return f"{store.url} can be written, read, listed and deleted from."


def _check_project(root: Path) -> str:
    if not (root / SETTINGS_FILE).is_file():
        raise _CheckWarning(f"{root.resolve()} is not a project. `facemill init` makes one, and a worker needs none.")
    settings.load_settings(root)
    with open_project(root) as project:
        return f"{project.root} has valid settings and a current catalog."


def _check_workers(cluster_urls: ServiceUrls) -> str:
    if not cluster_urls.broker:
        from curation.runtime.worker_process import count_cpus

        return f"Up to {count_cpus()} processes on this machine."
    from app.jobs.cluster import broker

    with broker.convert_broker_errors(cluster_urls.broker):
        broker.get_redis_client(cluster_urls.broker).ping()
    for timeout_seconds in (1, 5):
        queues_by_worker = broker.list_worker_queues(cluster_urls.broker, timeout_seconds)
        served_queues = [queue for queues in queues_by_worker.values() for queue in queues]
        unserved_queues = [queue for queue in broker.QUEUES if queue not in served_queues]
        if not unserved_queues:
            break
    counts_text = ", ".join(f"{served_queues.count(queue)} {queue}" for queue in (*broker.QUEUES, "schedule")) + "."
    if unserved_queues:
        queue_options = " ".join(f"--queue {queue}" for queue in unserved_queues)
        message = f"{counts_text} Start one with `facemill worker {queue_options}`."
        raise _CheckWarning(message) if unserved_queues == [broker.TRAIN_QUEUE] else FacemillError(message)
    if "schedule" not in served_queues:
        raise _CheckWarning(f"{counts_text} `facemill scheduler` collects the sources that have a schedule.")
    return counts_text


def _check_models(root: Path) -> str:
    required_models = [model_registry.DESCRIPTOR, model_registry.LANDMARKS_5, model_registry.LANDMARKS_68]
    curate_settings = settings.load_settings(root).curate
    if curate_settings.detector == "yunet":
        required_models.append(model_registry.YUNET)
    for model in required_models:
        model_registry.locate_model(model)
    return f"All {len(required_models)} are here, with the right hashes. {_check_embedder(root, curate_settings)}"


def _check_embedder(root: Path, curate_settings: CurateSettings) -> str:
    from curation.faces.embedding import embedders, model_cache

    name = curate_settings.embedder
    if name == embedders.DLIB_MODEL_NAME:
        return f"The embedder is {name}."
    with open_project(root) as project:
        path = Path(stages.prepare_embedder(project, curate_settings).embedder)
    input_range = model_cache.load_profile(path).source_normalization.describe_range()
    runtime, _ = model_cache.ensure_fastest_runtime(path)
    return f"The embedder {name} passes its self-test, takes {input_range}, and curates with {runtime}."


def _check_gpu() -> str:
    import torch

    from trainer import devices

    if torch.cuda.is_available():
        device = torch.device("cuda", 0)
        names = ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
        if error := devices.find_cuda_error(device):
            raise FacemillError(f"PyTorch cannot use {names} ({error}). Free it, or install a build that supports it.")
        description = f"{names}. Training uses {str(devices.select_autocast_dtype(device)).removeprefix('torch.')}"
        if requirement := devices.find_missing_compile_requirement(device):
            raise _CheckWarning(f"{description}. Long runs are not compiled, as that needs {requirement}.")
        return f"{description}, and compiles long runs."
    remedy = "check the driver with nvidia-smi" if torch.version.cuda else "install a CUDA build of PyTorch"
    raise _CheckWarning(f"None here, so training on this machine uses the CPU. If it has an NVIDIA GPU, {remedy}.")
