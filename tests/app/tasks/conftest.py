import time

import pytest

from app.tasks.queue import get_task, read_task_log


@pytest.fixture
def wait_for_state(project):
    """A function that waits until a task has the given state, and returns its status."""

    def wait_for_task(task_id, expected_state):
        deadline = time.monotonic() + 180
        while (task := get_task(project, task_id)).state != expected_state:
            assert task.is_active, read_task_log(project, task_id)
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return task

    return wait_for_task
