"""Celery on Redis. Messages only notify workers, so the broker needs no persistence."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import redis
from celery import Celery, signals
from celery.utils.log import get_multiprocessing_logger
from kombu.exceptions import OperationalError

from curation.config import service_urls
from curation.errors import ServiceUnavailableError

FETCH_QUEUE = "fetch"
CURATE_QUEUE = "curate"
TRAIN_QUEUE = "train"
QUEUES = (FETCH_QUEUE, CURATE_QUEUE, TRAIN_QUEUE)
WORK_ITEM_TASK_NAME = "facemill.carry"
_TIME_LIMIT_SECONDS = 3600
"""A worker process is killed after this long on one work item, which counts as a crash. Training has no limit."""


@cache
def get_celery_app(broker_url: str) -> Any:
    celery_app = Celery("facemill", broker=broker_url)
    celery_app.conf.update(
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={"socket_connect_timeout": 10, "socket_keepalive": True},
        task_ignore_result=True,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # applies only to acks_late tasks, and there are none
        worker_enable_prefetch_count_reduction=False,
        worker_prefetch_multiplier=1,
        worker_proc_alive_timeout=120,
        worker_redirect_stdouts=False,
    )
    celery_app.set_default()  # the dashboard's threads would otherwise bind to an unconfigured app
    return celery_app


@cache
def get_redis_client(broker_url: str) -> redis.Redis:
    return redis.Redis.from_url(broker_url, socket_connect_timeout=10, socket_timeout=60)


def run_celery_worker(celery_app: Any, role: str, *options: str) -> None:
    """Run `celery worker` with `options` in this process, under a node name that starts with `role`."""
    signals.setup_logging.connect(_configure_pool_logging)
    hostname_option = f"--hostname={role}-{os.getpid()}@{socket.gethostname()}"
    isolation_options = ("--without-gossip", "--without-mingle", "--without-heartbeat")
    celery_app.worker_main(["--quiet", "worker", hostname_option, *isolation_options, *options])


def _configure_pool_logging(**_: object) -> None:
    """Replace Celery's logging setup, and send the pool's errors to the command's handlers."""
    get_multiprocessing_logger().propagate = True


def notify_workers(broker_url: str, queue: str, work_item_id: int) -> None:
    time_limit = None if queue == TRAIN_QUEUE else _TIME_LIMIT_SECONDS
    with convert_broker_errors(broker_url):
        celery_app = get_celery_app(broker_url)
        celery_app.send_task(
            WORK_ITEM_TASK_NAME, [work_item_id], queue=queue, time_limit=time_limit, ignore_result=True
        )


def get_queue_length(broker_url: str, queue: str) -> int:
    with convert_broker_errors(broker_url):
        return int(get_redis_client(broker_url).llen(queue))


def list_worker_queues(broker_url: str, timeout: float = 2) -> dict[str, list[str]]:
    """Return the queue names of each worker that responds within `timeout` seconds, by worker name."""
    with convert_broker_errors(broker_url):
        responses = get_celery_app(broker_url).control.inspect(timeout=timeout).active_queues() or {}
    return {worker_name: [queue["name"] for queue in queues] for worker_name, queues in responses.items()}


@contextmanager
def convert_broker_errors(broker_url: str) -> Iterator[None]:
    """Re-raise Redis and Kombu connection errors as `ServiceUnavailableError`."""
    try:
        yield
    except (redis.RedisError, OperationalError) as error:
        raise ServiceUnavailableError(
            f"The broker {service_urls.redact_url(broker_url)} is unavailable ({error}). "
            "`facemill doctor` says what to check."
        ) from error
