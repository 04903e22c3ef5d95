"""The self-contained HTML report of an audit. Its size is bounded: each section shows a sample of its findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from curation.audit.leaks import group_by_person
from curation.audit.records import DOUBTFUL_LABEL_REASONS, WRONG_LABEL_REASONS, AuditFindings, PersonMatch, is_retained
from curation.audit.statistics import AuditStatistics, sample_evenly
from curation.audit.summary import EXPLAINED_REASONS, AuditSummary
from curation.audit.thumbnails import Thumbnail, ThumbnailRenderer
from curation.enums import Reason
from curation.project import ProjectStorage
from curation.text import names, plurals
from curation.verdicts.records import TaggedPhoto

MAX_CARDS = 36
"""Per list of findings."""
_MAX_THUMBNAILS_PER_SIDE = 2
_MAX_REFERENCES = 3
_MAX_COPIES = 3
_MAX_TEXT_LENGTH = 200


@dataclass(frozen=True)
class ReportHeading:
    source_name: str
    embedder_name: str


@dataclass(frozen=True)
class _Side:
    """Thumbnails that have a label in common."""

    thumbnails: list[Thumbnail]
    photo_count: int


@dataclass(frozen=True)
class _LabelCard:
    thumbnail: Thumbnail
    references: list[Thumbnail]
    reason: Reason | None
    confidence: float | None
    suggested_label: str | None


@dataclass(frozen=True)
class _MatchCard:
    sides: tuple[_Side, _Side]
    is_certain: bool
    is_by_face: bool


def _format_text(value: object) -> str:
    """Shorten a user's text, and make its control characters visible. Jinja escapes the result."""
    text = "(none)" if value is None else names.escape_for_terminal(str(value))
    return text if len(text) <= _MAX_TEXT_LENGTH else f"…{text[-_MAX_TEXT_LENGTH:]}"


def _format_share(count: int, total: int) -> str:
    share = count / max(total, 1)
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("curation.audit", "html"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(text=_format_text, share=_format_share, number="{:,}".format, of=plurals.format_count)


def write_report(
    path: Path,
    project: ProjectStorage,
    heading: ReportHeading,
    findings: AuditFindings,
    statistics: AuditStatistics,
    summary: AuditSummary,
) -> None:
    renderer = ThumbnailRenderer(project, findings)
    cards = _CardBuilder(renderer, findings)
    leaks = findings.leaks
    page = _ENVIRONMENT.get_template("report.html").stream(
        heading=heading,
        date=datetime.now(UTC).date(),
        summary=summary,
        statistics=statistics,
        leaks=leaks,
        copy_set_count=len(findings.copy_sets),
        wrong_cards=cards.build_label_cards(WRONG_LABEL_REASONS),
        doubtful_cards=cards.build_label_cards(DOUBTFUL_LABEL_REASONS),
        copy_cards=cards.build_copy_cards(findings.copy_sets),
        alias_cards=cards.build_match_cards(findings.aliases),
        label_leak_cards=cards.build_match_cards(leaks.by_label),
        face_leak_cards=cards.build_match_cards(leaks.by_face),
        copy_leak_cards=cards.build_copy_cards(leaks.copy_sets),
        unusable=list(_iter_unusable_examples(statistics)),
        render_thumbnails=renderer.render_thumbnails,
    )
    with path.open("wb") as file:
        page.dump(file, "utf-8", "backslashreplace")


def _iter_unusable_examples(statistics: AuditStatistics) -> Iterator[tuple[Reason, int, list[int]]]:
    for reason, count in statistics.reason_counts.most_common():
        if reason not in EXPLAINED_REASONS:
            yield reason, count, statistics.example_tag_ids[reason]


class _CardBuilder:
    def __init__(self, renderer: ThumbnailRenderer, findings: AuditFindings) -> None:
        self._renderer = renderer
        self._findings = findings
        self._photos_by_person = group_by_person(findings.photos)

    def build_label_cards(self, reasons: Sequence[Reason]) -> list[_LabelCard]:
        suspects = [photo for photo in self._findings.photos if photo.reason in reasons]
        suspects.sort(key=lambda photo: (photo.score is None, photo.score or 0, photo.match or 0))
        return [self._build_label_card(photo) for photo in sample_evenly(suspects, MAX_CARDS)]

    def build_copy_cards(self, copy_sets: Sequence[Sequence[TaggedPhoto]]) -> list[_Side]:
        cards = []
        for members in sample_evenly(sorted(copy_sets, key=len, reverse=True), MAX_CARDS):
            shown_photos = sorted(members, key=lambda photo: not is_retained(*photo.verdict))
            # One copy from each split and label comes first, so that the card shows what makes the set a leak.
            photos_by_kind = defaultdict(list)
            for photo in shown_photos:
                photos_by_kind[self._findings.annotations[photo.tag_id].split, photo.person_id].append(photo)
            first_tag_ids = [photos[0].tag_id for photos in photos_by_kind.values()]
            tag_ids = list(dict.fromkeys([*first_tag_ids, *(photo.tag_id for photo in shown_photos)]))
            cards.append(_Side(self._renderer.render_thumbnails(tag_ids[:_MAX_COPIES], full_photo=True), len(members)))
        return cards

    def build_match_cards(self, matches: Sequence[PersonMatch]) -> list[_MatchCard]:
        ranked_matches = sorted(matches, key=lambda match: (not match.is_certain, -(match.score or 0)))
        return [
            _MatchCard(
                (self._build_side(match.photos), self._build_side(match.other_photos)),
                match.is_certain,
                is_by_face=match.score is not None,
            )
            for match in sample_evenly(ranked_matches, MAX_CARDS)
        ]

    def _build_side(self, photos: Sequence[TaggedPhoto]) -> _Side:
        tag_ids = [photo.tag_id for photo in photos[:_MAX_THUMBNAILS_PER_SIDE]]
        return _Side(self._renderer.render_thumbnails(tag_ids), len(photos))

    def _build_label_card(self, photo: TaggedPhoto) -> _LabelCard:
        """The references are the label's best photos, or the same photo under another label if there is a conflict."""
        person_photos = self._photos_by_person.get(photo.person_id or 0, [])[: _MAX_REFERENCES + 1]
        reference_ids = [other.tag_id for other in person_photos if other is not photo and other.face]
        if photo.reason is Reason.LABEL_CONFLICT and photo.other_tag_id:
            reference_ids = [photo.other_tag_id]
        thumbnail, *references = self._renderer.render_thumbnails([photo.tag_id, *reference_ids[:_MAX_REFERENCES]])
        suggested_photo = self._findings.suggested_photos.get(photo.tag_id)
        suggested_label = self._findings.annotations[suggested_photo.tag_id].label if suggested_photo else None
        return _LabelCard(thumbnail, references, photo.reason, photo.score, suggested_label)
