from datetime import timedelta

from sqlalchemy import select, update

from app.tasks.queue import list_active_tasks, stop_task
from app.tasks.scheduler import start_scheduled_task
from crawler.registry.add import add_source
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import Source


def test_scheduler_starts_one_task_and_postpones_canceled_source(project, tmp_path, wait_for_state):
    (tmp_path / "photos").mkdir()
    add_source(project, str(tmp_path / "photos"), every="@daily")
    start_scheduled_task(project)
    assert not list_active_tasks(project)

    with project.catalog.write() as connection:
        connection.execute(update(Source).values(next_run=get_utc_now() - timedelta(days=1)))
    with project.lock("collect"):
        start_scheduled_task(project)
        start_scheduled_task(project)
        (task,) = list_active_tasks(project)
        stop_task(project, task.id)
        wait_for_state(task.id, "stopped")

    start_scheduled_task(project)
    assert not list_active_tasks(project)
    with project.catalog.read() as connection:
        assert connection.scalar(select(Source.next_run)) > get_utc_now()
