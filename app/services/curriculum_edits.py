"""Edits to the curriculum in the user's terms: people by name, photos by tag id, and stages numbered from 1."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.services.stages import build_freeze_config
from app.settings import ProjectSettings
from curation.catalog import curriculum
from curation.datasets.planner import plan_dataset
from curation.datasets.summary import describe_stages
from curation.project import Project
from curation.roster import require_person_id


@dataclass(frozen=True, kw_only=True)
class CurriculumEdit:
    """Changes that apply in the order of the fields. Stage number 0 removes a pin."""

    reset: bool = False
    stage_order: Sequence[int] | None = None
    person_pin: tuple[str, int] | None = None
    """A person's name and a stage number."""
    photo_pin: tuple[int, int] | None = None
    """A tag id and a stage number."""


def edit_curriculum(project: Project, settings: ProjectSettings, edit: CurriculumEdit) -> str:
    """Apply `edit` in one transaction, and return a description of the stages that `freeze` would write."""
    config = build_freeze_config(project, settings)
    _save_edit(project, edit, config.freeze.stages)
    with project.catalog.read() as connection:
        return describe_stages(plan_dataset(project, connection, config.model, config.freeze, config.groups))


def _save_edit(project: Project, edit: CurriculumEdit, stage_count: int) -> None:
    with project.catalog.write() as connection:
        if edit.reset:
            curriculum.reset_curriculum(connection)
        if edit.stage_order is not None:
            curriculum.save_stage_order(connection, [number - 1 for number in edit.stage_order], stage_count)
        if edit.person_pin:
            person_name, stage_number = edit.person_pin
            person_id = require_person_id(connection, person_name)
            curriculum.save_pin(connection, person_id, "", _to_stage_index(stage_number), stage_count)
        if edit.photo_pin:
            tag_id, stage_number = edit.photo_pin
            person_id, sha256 = curriculum.find_pin_key(connection, tag_id)
            curriculum.save_pin(connection, person_id, sha256, _to_stage_index(stage_number), stage_count)


def _to_stage_index(stage_number: int) -> int | None:
    return stage_number - 1 if stage_number else None
