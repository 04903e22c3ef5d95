"""The Balance and masks page: groups before and after balancing, removal rates by group, and a mask preview."""

from dataclasses import replace
from itertools import cycle

import streamlit as st
from markupsafe import Markup

from app.dashboard import formatting, theme
from app.dashboard.api import routes
from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import elements
from app.dashboard.widgets.dataset_preview import CachedPreview, load_preview
from app.dashboard.widgets.elements import BarSegment
from curation.enums import PhotoState, Reason
from curation.faces import model_registry
from curation.masks.registry import PATTERNS, STYLES, format_style_label
from curation.reports import photo_details
from curation.text import plurals

_PREVIEW_FACE_COUNT = 8
_SAMPLE_INDEX_KEY = "mask-sample-index"
_GOLDEN_RATIO_STEP = 0.618
"""The multiples of this, modulo 1, are evenly distributed, so consecutive samples show different faces."""


def render_page(context: PageContext) -> None:
    elements.render_title("Balance and masks")
    preview = load_preview(context)
    if preview:
        with elements.create_card("groups"):
            _render_group_balance(context, preview)
    if context.has_kept_photos():
        with elements.create_card("masks"):
            _render_mask_preview(context)
    if preview:
        with elements.create_card("removals"):
            _render_removals(preview["removed"])


def _render_group_balance(context: PageContext, preview: CachedPreview) -> None:
    summaries = preview["groups"]
    if not any(summary["people_before"] for summary in summaries.values()):
        with elements.create_row():
            hint = "Give people a group or a nationality, or turn on estimates under Settings."
            elements.render_heading("Not balanced: nobody has a group", hint)
            context.render_page_button(PageId.PEOPLE, "Edit the roster", primary=False)
        return
    caption = "The pale part of a bar is sampled away. Held-out people are not counted."
    if unknown_count := preview["unknown_group"]:
        caption += f" {plurals.format_person_count(unknown_count)} of unknown group: all kept."
    elements.render_heading("Groups before and after balancing", caption)
    max_photo_count = max(summary["photos_before"] for summary in summaries.values())
    rows = []
    for group, summary in summaries.items():
        segments = [
            BarSegment(summary["photos"], theme.TEAL),
            BarSegment(summary["photos_before"] - summary["photos"], theme.LIGHT_TEAL),
        ]
        row = [
            group,
            _format_bar_cell(segments, max_photo_count - summary["photos_before"]),
            f"{summary['photos_before']:,} → {summary['photos']:,}",
            f"{summary['people_before']:,} → {summary['people']:,}",
            f"{summary['weight']:.2f}",
            _format_shortfall(summary["people_short"], summary["photos_short"]),
        ]
        rows.append(row)
    elements.render_table(["Group", "", "Photos", "People", "Weight", "Short of"], rows)


def _format_shortfall(person_count: int, photo_count: int) -> str:
    phrases = []
    if person_count:
        phrases.append(plurals.format_person_count(person_count))
    if photo_count:
        phrases.append(plurals.format_photo_count(photo_count))
    return ", ".join(phrases) or "Nothing"


def _render_removals(counts_by_group: dict[str, dict[str, int]]) -> None:
    """Render a table of `counts_by_group`, whose inner keys are `found`, photo states and reasons for a drop."""
    hint = "A group that loses much more than the others is worth a look under Browse."
    elements.render_heading("What curation removed from each group", hint)
    keys = {key for counts in counts_by_group.values() for key in counts} - {"found", PhotoState.KEPT}
    other_states = [PhotoState(key) for key in sorted(keys) if key in PhotoState and key != PhotoState.REVIEW]
    outcomes: list[PhotoState | Reason] = [PhotoState.KEPT]
    if PhotoState.REVIEW in keys:
        outcomes.append(PhotoState.REVIEW)
    outcomes += [Reason(key) for key in sorted(keys) if key not in PhotoState]
    outcomes += other_states
    rows = []
    for group, counts in counts_by_group.items():
        segments = [BarSegment(counts.get(outcome, 0), _get_outcome_color(outcome)) for outcome in outcomes]
        rates = [f"{segment.amount / counts['found']:.1%}" for segment in segments]
        rows.append([group, _format_bar_cell(segments), f"{counts['found']:,}", *rates])
    elements.render_table(["Group", "", "Found", *map(_format_outcome, outcomes)], rows)


def _format_outcome(outcome: PhotoState | Reason) -> str:
    return formatting.format_reason(outcome) if isinstance(outcome, Reason) else formatting.STATE_LABELS[outcome]


def _get_outcome_color(outcome: PhotoState | Reason) -> str:
    return elements.STATE_COLORS[PhotoState.DROPPED if isinstance(outcome, Reason) else outcome]


def _format_bar_cell(segments: list[BarSegment], remainder: float = 0) -> Markup:
    bar = elements.format_stacked_bar(segments, remainder)
    return elements.format_markup('<div style="min-width: 220px">{}</div>', bar)


@st.fragment
@elements.handle_user_errors()
def _render_mask_preview(context: PageContext) -> None:
    settings = context.settings.mask
    mask_fraction = context.settings.freeze.mask_share
    elements.render_heading(
        "Masks",
        f"Freezing gives {mask_fraction:.0%} of bare faces a masked copy. A face that no mask fits well stays bare.",
    )
    sample_index = st.session_state.get(_SAMPLE_INDEX_KEY, 0)
    with elements.create_row(vertical_alignment="bottom", gap="medium"):
        default_styles = list(dict.fromkeys(settings.styles))
        styles = st.pills(
            "Styles", STYLES, selection_mode="multi", default=default_styles, format_func=format_style_label
        )
        pattern = st.selectbox(
            "Pattern", PATTERNS, index=None, format_func=str.title, placeholder="As in Settings", width=170
        )
        color = st.text_input("Colour", placeholder="navy, #7fb8e0", width=170).strip()
        if st.button("Other faces"):
            sample_index += 1
    st.session_state[_SAMPLE_INDEX_KEY] = sample_index
    if pattern:
        settings = replace(settings, patterns=(pattern,))
    if color:
        settings = replace(settings, colours=(color,))
    with context.project.catalog.read() as connection:
        offset_fraction = sample_index * _GOLDEN_RATIO_STEP % 1
        face_ids = photo_details.sample_unmasked_faces(connection, offset_fraction, _PREVIEW_FACE_COUNT)
    # Raises if the model is missing. Otherwise every thumbnail would fail without a message.
    model_registry.locate_model(model_registry.LANDMARKS_68)
    urls = [
        routes.build_masked_face_url(face_id, face_id + sample_index, replace(settings, styles=(style,)))
        for face_id, style in zip(face_ids, cycle(styles or STYLES), strict=False)
    ]
    elements.render_thumbnails(urls, size_pixels=132)
    elements.render_caption("This only previews. The [mask] table under Settings holds the choice that freezing uses.")
