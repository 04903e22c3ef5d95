"""The records of an audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from curation.catalog.annotations import SourceAnnotation
from curation.enums import PhotoState, Reason
from curation.verdicts.records import TaggedPhoto

WRONG_LABEL_REASONS = (Reason.WRONG_PERSON,)
DOUBTFUL_LABEL_REASONS = (Reason.DOUBTFUL, Reason.TWO_PEOPLE, Reason.LABEL_CONFLICT, Reason.UNSURE_FACE)

type Annotations = Mapping[int, SourceAnnotation]
"""By tag id."""


class LeakKind(StrEnum):
    """What two splits share."""

    LABEL = "label"
    FACE = "face"
    """One person, under different labels."""
    COPY = "copy"


@dataclass(frozen=True, slots=True)
class PersonMatch:
    """Two sets of photos, each with one label, that show the same person."""

    photos: Sequence[TaggedPhoto]
    other_photos: Sequence[TaggedPhoto]
    score: float | None
    """The normalized score of their faces, or None if they matched by label."""
    is_certain: bool


@dataclass(frozen=True)
class SplitLeaks:
    """In each `PersonMatch`, `other_photos` are in the split that evaluates."""

    by_label: Sequence[PersonMatch]
    by_face: Sequence[PersonMatch]
    copy_sets: Sequence[Sequence[TaggedPhoto]]
    closed_set_splits: Sequence[str]
    """The splits that share most of their people with an earlier split, and so are taken to do that by design."""
    earlier_splits: Mapping[int, str]
    """By tag id, another split in which a label file lists the same path. Such a photo is a copy set of its own."""


@dataclass(frozen=True)
class AuditFindings:
    annotations: Annotations
    photos: Sequence[TaggedPhoto]
    """The tags whose photo could be read, with their final verdicts."""
    copy_sets: Sequence[Sequence[TaggedPhoto]]
    aliases: Sequence[PersonMatch]
    """People who are under two labels."""
    leaks: SplitLeaks
    suggested_photos: Mapping[int, TaggedPhoto]
    """By the tag id of a wrong or doubtful label, a photo of the other person whom its face matches."""
    groups: Mapping[int, str]
    """By person id."""

    def get_group(self, annotation: SourceAnnotation) -> str | None:
        return annotation.group or self.groups.get(annotation.person_id or 0)


def is_retained(state: str, reason: str | None) -> bool:
    """Whether a photo with this verdict is in the cleaned list. Too few photos are no evidence against a label."""
    return state == PhotoState.KEPT or reason == Reason.TOO_FEW
