"""Tasks that run in the test's own process."""

import inspect
import signal

import pytest
from sqlalchemy import insert

from app.tasks.handlers import HANDLERS, TaskHandler
from app.tasks.queue import TaskError, TaskProgress, get_task
from app.tasks.runner import run_task
from curation.catalog.tables.jobs import Task, TaskErrorKind
from curation.erasure import service
from curation.errors import FacemillError
from curation.runtime import progress
from tests.support import http_server, projects


@pytest.fixture(autouse=True)
def restore_signal_handlers():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def insert_task(project, kind, **arguments):
    with project.catalog.write() as connection:
        return connection.scalar(insert(Task).values(kind=kind, arguments=arguments).returning(Task.id))


def run_failing_task(project, monkeypatch, error):
    def raise_error(context):
        print("Error: output that only resembles an error")
        raise error

    monkeypatch.setitem(HANDLERS, "failing", TaskHandler(raise_error))
    task_id = insert_task(project, "failing")
    with pytest.raises(type(error)):
        run_task(project, task_id)
    return get_task(project, task_id)


@pytest.mark.parametrize(
    ("error", "expected_error"),
    [
        (FacemillError("First.\nError: second."), TaskError(TaskErrorKind.EXPECTED, "First.\nError: second.")),
        (FacemillError("a\0b\udce9"), TaskError(TaskErrorKind.EXPECTED, r"a\x00b\udce9")),
        (KeyError("size"), TaskError(TaskErrorKind.INTERNAL, "KeyError: 'size'")),
    ],
)
def test_run_task_stores_typed_error(project, monkeypatch, error, expected_error):
    task = run_failing_task(project, monkeypatch, error)
    assert task.state == "failed"
    assert task.error == expected_error


def test_task_error_does_not_retain_erased_data(project, monkeypatch, tmp_path):
    projects.add_and_collect(
        project, http_server.write_file_tree(tmp_path / "photos", {"Ann Lee/1.jpg": None, "Bo Li/2.jpg": None})
    )
    earlier_task = run_failing_task(project, monkeypatch, FacemillError("https://example.org/1.jpg failed."))
    service.execute_erasure(project, service.preview_erasure(project, "Ann Lee", settings=None))
    assert get_task(project, earlier_task.id).error == TaskError(TaskErrorKind.EXPECTED)
    later_task = run_failing_task(project, monkeypatch, FacemillError("There is no Ann Lee here."))
    assert later_task.error.message == "There is no [erased] here."


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [("compile", {}, "Unknown task kind 'compile'"), ("curate", {"force": True}, r"Unknown arguments \['force'\]")],
)
def test_run_task_rejects_unknown_kind_or_argument(project, kind, arguments, message):
    task_id = insert_task(project, kind, **arguments)
    with pytest.raises(FacemillError, match=message):
        run_task(project, task_id)
    assert get_task(project, task_id).state == "failed"


@pytest.mark.parametrize("total", [9, None])
def test_run_task_stores_progress_and_prints_only_notes(project, monkeypatch, capsys, total):
    def report_progress(context):
        context.progress.set_run_name("arcface-v1")
        with progress.track_progress("Training", total) as advance:
            assert context.progress.current == TaskProgress("Training", 0, total, run_name="arcface-v1")
            advance(4)
            progress.print_notice("A note: 100%s.")

    monkeypatch.setitem(HANDLERS, "reporting", TaskHandler(report_progress))
    task_id = insert_task(project, "reporting")
    run_task(project, task_id)
    assert get_task(project, task_id).progress == TaskProgress("Training", 4, total, run_name="arcface-v1")
    assert capsys.readouterr().err == "A note: 100%s.\n"


@pytest.mark.parametrize("kind", HANDLERS)
def test_handler_accepts_its_stored_arguments(kind):
    handler = HANDLERS[kind]
    arguments = dict.fromkeys(handler.parameter_names.values())
    assert inspect.signature(handler.function).bind("context", **arguments).args[0] == "context"
