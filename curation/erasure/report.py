"""The preview and the result of an erasure, and their text."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from curation.datasets.exports.records import ExportRecord
from curation.erasure.datasets import DatasetImpact
from curation.erasure.face_search import FaceMatches
from curation.erasure.scope import ErasureCause
from curation.erasure.subjects import ErasureSubject
from curation.text.plurals import format_count, format_photo_count

_MAX_DISPLAYED = 12


@dataclass(frozen=True)
class ErasurePreview:
    subject: ErasureSubject
    matches: FaceMatches
    photo_version: tuple[int, int] | None
    """`read_photo_version` at the time of the search by face. None if there was no search."""
    last_erasure_id: int | None
    """The id of the latest erasure at that time."""
    photo_count: int
    sighting_count: int
    other_losses: dict[str, Counter[ErasureCause]]
    """How many photos each other person loses, by name and cause."""
    reassigned_count: int
    """Photos tagged with the person that stay, because a reviewer moved the face to someone else."""
    uncertain_origins: list[str]
    """Photos that stay, but that may show the person."""
    sources: list[str]
    local_sources: list[str]
    """Local sources that have the photos too. Their files are the user's, and stay."""
    datasets: dict[str, DatasetImpact]
    exports: list[ExportRecord]
    runs: list[Path]
    unsearched_count: int = 0
    """Photos that the search by face skipped because they are not analyzed."""

    def format_lines(self) -> list[str]:
        certain_count = len(self.matches.certain_hashes)
        face_suffix = f"; {certain_count:,} found by face" if certain_count else ""
        lines = [
            f"To erase: the {self.subject.kind} {self.subject.label}",
            f"  {format_photo_count(self.photo_count)} from {format_count(self.sighting_count, 'place')}, "
            f"with all that is known of them{face_suffix}",
        ]
        if suspect_count := len(self.matches.suspect_hashes):
            lines.append(f"  {suspect_count:,} look-alikes leave the unlabelled pool for review")
        if self.unsearched_count:
            lines.append(f"  Not searched by face: {self.unsearched_count:,} photos that wait for `curate`")
        lines += [f"  Not ruled out by face: {caveat}" for caveat in self.matches.caveats]
        lines += _format_section("Others who lose photos", [_format_loss(*loss) for loss in self.other_losses.items()])
        if self.reassigned_count:
            lines.append(f"  Staying with the people they were moved to: {format_photo_count(self.reassigned_count)}")
        dataset_lines = [_format_dataset_impact(name, impact) for name, impact in self.datasets.items()]
        run_names = [run.name for run in self.runs]
        internal_exports = [export for export in self.exports if export.is_inside_project]
        return [
            *lines,
            *_format_section("Sources that go", self.sources, _MAX_DISPLAYED),
            *_format_section("Datasets that get a successor without", dataset_lines, _MAX_DISPLAYED),
            *_format_section("Runs that are marked, lose their class centres and cannot resume", run_names),
            *_format_section("Exports in the project, which are deleted", internal_exports),
            *self.format_manual_steps(),
        ]

    def format_manual_steps(self) -> list[str]:
        """Return the lines that tell the user what to delete or check by hand."""
        exports_title = "Exports that hold the data: delete them, and tell whoever has a copy"
        sources_title = "Your own files are not touched, so delete the originals in"
        uncertain_title = "These stay but may show the person: look, and `forget` any that do"
        return [
            *_format_section(exports_title, self.external_exports),
            *_format_section(sources_title, self.local_sources, _MAX_DISPLAYED),
            *_format_section(uncertain_title, self.uncertain_origins),
        ]

    @property
    def external_exports(self) -> list[ExportRecord]:
        return [export for export in self.exports if not export.is_inside_project or export.recipient]


@dataclass(frozen=True)
class ErasureResult:
    preview: ErasurePreview
    remaining_mentions: list[str]
    """The user's own files and paths that still contain the name."""

    def format_lines(self) -> list[str]:
        preview = self.preview
        photos_text = format_photo_count(preview.photo_count)
        return [
            f"Erased {photos_text}, and blocked the {preview.subject.kind} from collection.",
            *_format_section("Datasets with a new hash", list(preview.datasets)),
            *_format_section("Runs whose weights saw the data: train them anew", [run.name for run in preview.runs]),
            *preview.format_manual_steps(),
            *_format_section("The name still stands in these of your own", self.remaining_mentions, _MAX_DISPLAYED),
        ]


def _format_loss(name: str, counts: Counter[ErasureCause]) -> str:
    losses = [f"{format_photo_count(count)} {cause}" for cause, count in sorted(counts.items())]
    return f"{name}: {'; '.join(losses)}"


def _format_dataset_impact(name: str, impact: DatasetImpact) -> str:
    redaction_suffix = f", and the name in {impact.redacted_count:,} credits" if impact.redacted_count else ""
    return f"{name}: {format_count(impact.removed_count, 'sample')}{redaction_suffix}"


def _format_section(title: str, items: Collection[object], max_items: int | None = None) -> list[str]:
    item_lines = [f"    {item}" for item in list(items)[:max_items]]
    overflow_lines = [f"    and {len(items) - len(item_lines):,} more"] if len(items) > len(item_lines) else []
    return [f"  {title}:", *item_lines, *overflow_lines] if items else []
