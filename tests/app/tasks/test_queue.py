"""Tasks in real detached processes."""

import psutil

from app.tasks.queue import TaskError, TaskProgress, list_active_tasks, read_task_log, start_task, stop_task
from curation.catalog.tables.jobs import TaskErrorKind


def kill_task_process(project, task_id):
    (process,) = (
        child
        for child in psutil.Process().children()
        if child.status() != "zombie" and child.cmdline()[-3:] == [str(project.root), "task", str(task_id)]
    )
    process.kill()


def test_tasks_of_one_kind_run_in_sequence_and_record_each_outcome(project, wait_for_state):
    with project.lock("collect"):
        stopped_id = start_task(project, "collect")
        wait_for_state(stopped_id, "running")
        killed_id = start_task(project, "collect")
        assert start_task(project, "collect") == killed_id
        stop_task(project, stopped_id)
        assert wait_for_state(stopped_id, "stopped").error is None
        wait_for_state(killed_id, "running")
        kill_task_process(project, killed_id)
        assert wait_for_state(killed_id, "failed").error == TaskError(TaskErrorKind.KILLED)
    failed_task = wait_for_state(start_task(project, "collect"), "failed")
    assert failed_task.error.kind is TaskErrorKind.EXPECTED
    assert failed_task.error.message.startswith("This project has no sources yet.")
    assert "Traceback" not in read_task_log(project, failed_task.id)
    assert not list_active_tasks(project)


def test_task_progress_uses_stored_keys():
    stored = {"title": "Training", "done": 3, "total": 9, "left": 2.5, "run": "arcface-v1", "stamp": "abc"}
    assert TaskProgress.from_json(stored) == TaskProgress("Training", 3, 9, 2.5, "arcface-v1", "abc")
    assert TaskProgress.from_json(stored).to_json() == stored
