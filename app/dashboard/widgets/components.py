"""The two components that run in the browser: the review grid and the curriculum board."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import TypedDict

import streamlit as st

from app.dashboard import formatting
from app.dashboard.static_files import read_static_file
from curation.datasets.preview import StagePreview
from curation.reports.search import PhotoFilter
from curation.review.queues import ReviewQueue
from curation.text import plurals

_BOARD_KEY = "board"


class CurriculumEdit(TypedDict, total=False):
    """Either a new `order`, or a `stage` for a `person` or for their photo `tag`."""

    order: list[int]
    """The difficulty of each stage, in training order."""
    person: int
    tag: int
    stage: int | None
    """None removes the pin."""


def render_review_grid(queue: ReviewQueue) -> None:
    """Render the cards of `queue`, with a tab for every queue."""
    _register_review_grid()(data={"queue": queue, "states": formatting.STATE_LABELS}, key="review")


def render_browse_grid(photo_filter: PhotoFilter) -> None:
    """Render compact cards of the photos that match `photo_filter`."""
    _register_review_grid()(data={"filter": asdict(photo_filter), "states": formatting.STATE_LABELS}, key="browse")


def render_curriculum_board(stages: list[StagePreview], on_edit: Callable[[CurriculumEdit], None]) -> None:
    """Render `stages` as rows of faces, and call `on_edit` when the user reorders a stage or pins a face."""

    def on_edit_change() -> None:
        if edit := st.session_state[_BOARD_KEY]["edit"]:
            on_edit(edit)

    stage_values = [_serialize_stage(stage) for stage in stages]
    _register_component("curriculum_board")(data=stage_values, key=_BOARD_KEY, on_edit_change=on_edit_change)


def _serialize_stage(stage: StagePreview) -> dict[str, object]:
    pin_kinds = {tag_id: "photo" if is_photo else "person" for tag_id, is_photo in stage.is_photo_pin.items()}
    faces = [
        {
            "tag": face.tag_id,
            "face": face.face_id,
            "person": face.person_id,
            "name": face.name,
            "pinned": pin_kinds.get(face.tag_id),
        }
        for face in stage.faces
    ]
    return {"difficulty": stage.difficulty, "photos": plurals.format_photo_count(stage.photo_count), "faces": faces}


def _register_review_grid() -> Callable[..., object]:
    return _register_component("review_grid", "api.js", "card.js", "person_dialog.js")


@cache
def _register_component(name: str, *dependencies: str) -> Callable[..., object]:
    """Register `name`.js and `name`.css. A component is one inline module, so its `dependencies` are prepended."""
    script = "\n".join(map(read_static_file, ("dom.js", *dependencies, f"{name}.js")))
    style_sheet = "\n".join(map(read_static_file, ("dom.css", f"{name}.css")))
    return st.components.v2.component(f"facemill_{name}", js=script, css=style_sheet)
