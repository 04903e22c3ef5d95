"""What a task's handler receives."""

from dataclasses import dataclass, replace

from app.settings import ProjectSettings
from app.tasks.queue import TaskProgress
from curation.project import Project
from curation.runtime.progress import ProgressUpdate


class ProgressTracker:
    """Holds a running task's progress, which the runner copies to the task's row."""

    def __init__(self) -> None:
        self.current = TaskProgress()

    def on_update(self, update: ProgressUpdate) -> None:
        self.current = replace(
            self.current,
            title=update.title,
            completed=update.completed,
            total=update.total,
            remaining_seconds=update.remaining_seconds,
        )

    def set_run_name(self, run_name: str) -> None:
        self.current = replace(self.current, run_name=run_name)

    def set_fingerprint(self, fingerprint: str) -> None:
        self.current = replace(self.current, fingerprint=fingerprint)


@dataclass(frozen=True)
class TaskContext:
    project: Project
    settings: ProjectSettings
    progress: ProgressTracker
