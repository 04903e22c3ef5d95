"""Page elements that escape their text.

Streamlit parses labels as Markdown, so untrusted names, paths and messages are displayed only with these functions.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import streamlit as st
from markupsafe import Markup
from streamlit.delta_generator import DeltaGenerator

from app.dashboard import theme
from curation.enums import PhotoState
from curation.errors import explain_error

STATE_COLORS = {
    PhotoState.PENDING: theme.LIGHT_GRAY,
    PhotoState.FAILED: theme.GRAY,
    PhotoState.DROPPED: theme.RED,
    PhotoState.REVIEW: theme.AMBER,
    PhotoState.KEPT: theme.TEAL,
}
_FLASH_KEY = "flash"
_ASCII_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")

type Style = Literal["plain", "good", "warning", "bad"]
"""The CSS class that colors a notice or a badge."""


class Badge(NamedTuple):
    text: str
    style: Style = "plain"


class BarSegment(NamedTuple):
    amount: float
    color: str


def format_markup(template: str, *values: object) -> Markup:
    """Return `template` formatted with `values`, each escaped unless it is Markup. `template` must be trusted."""
    return Markup(template).format(*values)


def join_markup(fragments: Iterable[object]) -> Markup:
    """Concatenate `fragments`, each escaped unless it is Markup."""
    return Markup().join(map(Markup.escape, fragments))


def escape_markdown(text: str) -> str:
    """Return `text` escaped for a widget's label."""
    return _ASCII_PUNCTUATION.sub(r"\\\g<0>", text)


def render_html(template: str, *values: object) -> None:
    st.html(str(format_markup(template, *values)))


def render_caption(text: str) -> None:
    render_html('<div class="fm-soft">{}</div>', text)


def render_notice(text: str, style: Style = "plain") -> None:
    role = "alert" if style == "bad" else "status"
    render_html('<div class="fm-notice {}" role="{}">{}</div>', style, role, text)


def render_title(text: str, subtitle: str = "") -> None:
    """Render the page's title, and under it the flash message of the last action."""
    # One container, so that a message does not shift later elements in Streamlit's tree, which would remount them.
    with st.container(gap="xsmall"):
        st.title(text, anchor=False)
        if subtitle:
            render_caption(subtitle)
        if flash_message := st.session_state.get(_FLASH_KEY):
            render_notice(*flash_message)


def render_heading(heading: str, caption: str = "", badges: Iterable[Badge] = ()) -> None:
    """Render a card's heading, with `badges` beside it and `caption` below."""
    badge_markup = join_markup(
        format_markup('<span class="fm-badge {}">{}</span>', badge.style, badge.text) for badge in badges
    )
    template = '<div><span class="fm-name">{}</span>{}</div><div class="fm-soft">{}</div>'
    render_html(template, heading, badge_markup, caption)


def render_metrics(metrics: Iterable[tuple[str, str]], borderless: bool = False) -> None:
    """Render `(label, value)` pairs in a row."""
    template = '<div class="fm-metric"><span class="fm-soft">{}</span><b>{}</b></div>'
    cells = join_markup(format_markup(template, label, value) for label, value in metrics)
    render_html('<div class="fm-metrics {}">{}</div>', "borderless" if borderless else "", cells)


def format_color_label(color: str, label: str) -> Markup:
    """Return `label` after a dot of `color`."""
    return format_markup('<span class="fm-dot" style="background: {}"></span>{}', color, label)


def format_stacked_bar(segments: Iterable[BarSegment], remainder: float = 0) -> Markup:
    """Return a horizontal bar of `segments`, followed by empty space in proportion to `remainder`."""
    spans = [
        format_markup('<span style="flex: {}; background: {}"></span>', segment.amount, segment.color)
        for segment in segments
        if segment.amount
    ]
    if remainder:
        spans.append(format_markup('<span class="remainder" style="flex: {}"></span>', remainder))
    return format_markup('<div class="fm-bar">{}</div>', join_markup(spans))


def format_progress_bar(completed: int, total: int) -> Markup:
    return format_stacked_bar([BarSegment(completed, theme.TEAL)], total - completed)


def render_labeled_bar(segments_by_label: dict[str, BarSegment], note: str = "") -> None:
    """Render a stacked bar over a legend with the amount of each nonempty segment, followed by `note`."""
    legend = join_markup(
        format_color_label(segment.color, f"{segment.amount:,} {label}\N{EM SPACE}")
        for label, segment in segments_by_label.items()
        if segment.amount
    )
    bar = format_stacked_bar(segments_by_label.values())
    render_html('{}<div class="fm-soft" style="margin-top: 6px">{}{}</div>', bar, legend, note)


def render_thumbnails(urls: Iterable[str], size_pixels: int) -> None:
    """Render one row of square images, hiding those that do not fit."""
    image_tags = join_markup(format_markup('<img src="{}" alt="">', url) for url in urls)
    render_html('<div class="fm-strip" style="--side: {}px">{}</div>', size_pixels, image_tags)


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def format_row(cell_template: str, cells: Sequence[object]) -> Markup:
        return format_markup("<tr>{}</tr>", join_markup(format_markup(cell_template, cell) for cell in cells))

    body = join_markup(format_row("<td>{}</td>", row) for row in rows)
    render_html('<table class="fm-table">{}{}</table>', format_row("<th>{}</th>", header), body)


def render_pagination(item_count: int, page_size: int, key: str | None = None) -> int:
    """Render an input for the page number, and return the index of that page's first item."""
    page_count = max(1, math.ceil(item_count / page_size))
    page_number = st.number_input("Page", 1, page_count, key=key, width=130)
    return (page_number - 1) * page_size


def create_card(key: str) -> DeltaGenerator:
    return st.container(border=True, key=f"card-{key}")


def create_row(
    vertical_alignment: Literal["top", "center", "bottom"] = "center",
    gap: Literal["xxsmall", "small", "medium"] = "small",
) -> DeltaGenerator:
    return st.container(horizontal=True, vertical_alignment=vertical_alignment, gap=gap)


@contextmanager
def render_empty_state(title: str, hint: str) -> Iterator[None]:
    """Render the placeholder of a page that has no data. The block adds the button for the next step."""
    with st.container(key="empty", horizontal_alignment="center"):
        render_html('<div class="fm-empty"><b>{}</b><span class="fm-soft">{}</span></div>', title, hint)
        yield


@contextmanager
def handle_user_errors(show_message: Callable[[str, Style], None] = render_notice) -> Iterator[None]:
    """Catch an error that `explain_error` can explain, and pass its message to `show_message`. Others propagate."""
    try:
        yield
    except Exception as error:
        message = explain_error(error)
        if message is None:
            raise
        show_message(message, "bad")


def create_callback[**P](function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Callable[[], None]:
    """Return a widget callback that calls `function`. A returned string or a user's error becomes the flash message."""

    def run_callback() -> None:
        clear_flash_message()
        with handle_user_errors(_set_flash_message):
            result = function(*args, **kwargs)
            if isinstance(result, str):
                _set_flash_message(result, "good")

    return run_callback


def clear_flash_message() -> None:
    st.session_state.pop(_FLASH_KEY, None)


def _set_flash_message(text: str, style: Style) -> None:
    st.session_state[_FLASH_KEY] = (text, style)
