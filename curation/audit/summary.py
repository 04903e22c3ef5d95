"""The headline counts of an audit, which the terminal and the report share."""

from dataclasses import dataclass

from curation.audit.records import DOUBTFUL_LABEL_REASONS, WRONG_LABEL_REASONS, AuditFindings
from curation.audit.statistics import AuditStatistics
from curation.enums import Reason
from curation.text import plurals

EXPLAINED_REASONS = (
    *WRONG_LABEL_REASONS,
    *DOUBTFUL_LABEL_REASONS,
    Reason.DUPLICATE,
    Reason.TEST_OVERLAP,
    Reason.TOO_FEW,
)
"""A photo with any other reason counts as unusable."""


@dataclass(frozen=True)
class AuditSummary:
    """The counts up to `unusable` are of photos, and add up to `photos`."""

    photos: int
    cleaned: int
    wrong_labels: int
    doubtful_labels: int
    copies: int
    leaked_photos: int
    unusable: int
    unchecked: int
    """Photos of the cleaned list whose label has too few photos to be checked."""
    labels: int
    splits: int
    people_under_two_labels: int
    shared_by_label: int
    shared_by_face: int
    copies_across_splits: int
    """Sets of copies."""

    def __str__(self) -> str:
        lines = [
            (self.photos, f"photos, under {plurals.format_count(self.labels, 'label')}"),
            (self.wrong_labels, "wrong labels"),
            (self.doubtful_labels, "doubtful labels"),
            (self.copies, "copies"),
            (self.unusable, "unusable"),
        ]
        if self.splits > 1:
            lines.append((self.leaked_photos, "photos of people who are in a later split"))
        unchecked_note = f", {self.unchecked:,} of them under labels too small to check" if self.unchecked else ""
        lines.append((self.cleaned, f"in the cleaned list{unchecked_note}"))
        notes = [f"People under two labels: {self.people_under_two_labels:,}."]
        if self.splits > 1:
            notes.append(
                f"People in several splits: {self.shared_by_label:,} by label, {self.shared_by_face:,} by face."
            )
            notes.append(f"Images with copies in several splits: {self.copies_across_splits:,}.")
        return "\n".join([*(f"{count:>9,}  {text}" for count, text in lines), *notes])


def summarize_audit(findings: AuditFindings, statistics: AuditStatistics) -> AuditSummary:
    leaks = findings.leaks
    return AuditSummary(
        photos=statistics.total.photo_count,
        cleaned=statistics.total.retained_count,
        wrong_labels=statistics.count_reasons(*WRONG_LABEL_REASONS),
        doubtful_labels=statistics.count_reasons(*DOUBTFUL_LABEL_REASONS),
        copies=statistics.count_reasons(Reason.DUPLICATE),
        leaked_photos=statistics.count_reasons(Reason.TEST_OVERLAP),
        unusable=statistics.reason_counts.total() - statistics.count_reasons(*EXPLAINED_REASONS),
        unchecked=statistics.count_reasons(Reason.TOO_FEW),
        labels=statistics.total.label_count,
        splits=sum(split.name is not None for split in statistics.splits),
        people_under_two_labels=len(findings.aliases),
        shared_by_label=len({match.photos[0].person_id for match in leaks.by_label}),
        shared_by_face=len({match.photos[0].person_id or -match.photos[0].tag_id for match in leaks.by_face}),
        copies_across_splits=len(leaks.copy_sets),
    )
