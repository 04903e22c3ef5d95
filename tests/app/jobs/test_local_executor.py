import os
from dataclasses import dataclass, field
from functools import partial

import pytest
from sqlalchemy import func, insert, select

from app.jobs.local_executor import LocalExecutor
from curation.catalog.tables.jobs import StepJob
from curation.errors import FacemillError
from curation.steps.base import Step

ID_COUNT = 20


def compute_squares(ids, crashing_ids):
    if crashing_ids.intersection(ids):
        os._exit(9)
    return [item_id**2 for item_id in ids]


@dataclass
class SquareStep(Step):
    name = "square"
    title = "Squaring"
    batch_size = 4

    crashing_ids: set = field(default_factory=set)
    results: dict = field(default_factory=dict)
    submitted_batches: list = field(default_factory=list)

    def list_pending_ids(self, connection):
        return [item_id for item_id in range(ID_COUNT) if item_id not in self.results]

    def prepare_batch(self, connection, ids):
        self.submitted_batches.append(list(ids))
        return partial(compute_squares, ids, self.crashing_ids)

    def save_result(self, connection, ids, result):
        assert not self.results.keys() & ids
        self.results |= zip(ids, result, strict=True)

    def mark_failed(self, connection, crashing_id):
        self.results[crashing_id] = None


def run_step(project, step, worker_count):
    with LocalExecutor(project.catalog, worker_count) as executor:
        return executor.run_step(step)


def count_jobs(project):
    with project.catalog.read() as connection:
        return connection.scalar(select(func.count(StepJob.id)))


def test_run_step_fails_only_the_crashing_id_after_three_crashes(project):
    step = SquareStep(crashing_ids={9})
    assert run_step(project, step, worker_count=2) == ID_COUNT
    assert step.results == {item_id: None if item_id == 9 else item_id**2 for item_id in range(ID_COUNT)}
    assert sum(9 in ids for ids in step.submitted_batches) == 3
    saved_ids = [item_id for item_id in step.results if item_id != 9]
    assert saved_ids == sorted(saved_ids)
    assert count_jobs(project) == 0


def test_run_step_splits_one_batch_among_workers(project):
    step = SquareStep()
    step.batch_size = 24
    run_step(project, step, worker_count=2)
    assert [len(ids) for ids in step.submitted_batches] == [5, 4, 4, 4, 3]
    assert len(step.results) == ID_COUNT


def test_run_step_resumes_crash_count_of_earlier_run(project):
    with project.catalog.write() as connection:
        connection.execute(insert(StepJob), [{"step": "square", "ids": [9], "crashes": count} for count in (2, 1)])
    step = SquareStep(crashing_ids={9})
    run_step(project, step, worker_count=1)
    assert [ids for ids in step.submitted_batches if 9 in ids] == [[9]]
    assert step.results[9] is None


def test_run_step_fails_no_id_if_every_id_crashes(project):
    step = SquareStep(crashing_ids=set(range(ID_COUNT)))
    with pytest.raises(FacemillError, match=r"4 consecutive ids \[0, 1, 2, 3\].*curate.workers \(now 1\)"):
        run_step(project, step, worker_count=1)
    assert step.results == {}

    step.crashing_ids = set()
    run_step(project, step, worker_count=1)
    assert step.results == {item_id: item_id**2 for item_id in range(ID_COUNT)}
    assert count_jobs(project) == 0


def test_map_batches_preserves_order_and_reads_input_lazily(project):
    batches = iter(range(-100, 0))
    with LocalExecutor(project.catalog, 2) as executor:
        results = executor.map_batches(abs, batches, max_processes=2)
        assert [next(results) for _ in range(3)] == [100, 99, 98]
        results.close()
    assert len(list(batches)) > 90


def test_map_batches_reports_killed_worker(project):
    with LocalExecutor(project.catalog, 2) as executor, pytest.raises(FacemillError, match="worker was killed"):
        list(executor.map_batches(os._exit, [9], max_processes=2))
