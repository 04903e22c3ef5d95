from types import SimpleNamespace

import pytest
import streamlit

from app.dashboard.views import train
from app.tasks import launch
from curation.errors import FacemillError


@pytest.fixture
def started_tasks(monkeypatch):
    """The arguments of each task that the test starts. No process is spawned."""
    tasks = []
    monkeypatch.setattr(launch, "start_task", lambda *_, **arguments: tasks.append(arguments))
    return tasks


def submit_form(project, monkeypatch, overrides_text):
    monkeypatch.setattr(streamlit, "session_state", {"train-preset": "Quick", "train-changes": overrides_text})
    train._submit_training(SimpleNamespace(project=project), ["webly", "virface"], "v1")


def test_submit_training_resolves_init_run_name(project, monkeypatch, started_tasks):
    submit_form(project, monkeypatch, "init=first steps=4")
    assert [task["method"] for task in started_tasks] == ["webly", "virface"]
    assert started_tasks[0]["overrides"] == {"init": str(project.get_run_directory("first")), "steps": 4}


def test_submit_training_starts_nothing_for_invalid_override(project, monkeypatch, started_tasks):
    with pytest.raises(FacemillError, match="stepz"):
        submit_form(project, monkeypatch, "stepz=4")
    assert started_tasks == []
