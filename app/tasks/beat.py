"""`facemill scheduler`: Celery beat with one fixed tick. Schedules are in the catalog, so beat has no state to lose."""

import logging

from app.jobs.cluster import broker, work_items
from app.tasks.scheduler import start_scheduled_task
from curation.cluster import Cluster
from curation.errors import ServiceUnavailableError
from curation.project import Project

_QUEUE = "schedule"
_TICK_TASK_NAME = "facemill.tick"
_TICK_INTERVAL_SECONDS = 5
_TICK_EXPIRY_SECONDS = 60

_logger = logging.getLogger("facemill.scheduler")


def run_beat(project: Project, cluster: Cluster) -> None:
    """Send ticks and also consume them, because only this machine has the project's settings and source files."""

    def handle_tick() -> None:
        try:
            work_items.recover_work_items(cluster, project.urls.broker)
            work_items.delete_orphaned_results(cluster)
            start_scheduled_task(project)
        except ServiceUnavailableError as error:
            _logger.warning("%s", error)

    celery_app = broker.get_celery_app(project.urls.broker)
    celery_app.task(name=_TICK_TASK_NAME)(handle_tick)
    celery_app.conf.beat_schedule = {
        "tick": {
            "task": _TICK_TASK_NAME,
            "schedule": _TICK_INTERVAL_SECONDS,
            "options": {"queue": _QUEUE, "expires": _TICK_EXPIRY_SECONDS},
        }
    }
    cluster.catalog.engine.dispose()  # beat forks, and connections must not be inherited
    options = (f"--queues={_QUEUE}", "--pool=solo", "--beat", "--scheduler=celery.beat:Scheduler")
    broker.run_celery_worker(celery_app, "scheduler", *options)
