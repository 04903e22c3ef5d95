"""The in-memory records that the verdict rules read and update."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from curation.arrays import Bools, Floats, Ints, RowView
from curation.enums import PhotoState, Reason, ReviewAction, SourceRole
from curation.labels.clustering import TrustLevel
from curation.labels.cohort import SampleEmbeddings
from curation.matching.cohort_prior import CohortPrior


@dataclass(slots=True)
class CandidateFace:
    """A face that is large enough to use."""

    id: int
    masked: bool
    is_confident: bool
    """Whether the detector's score is high enough to rule out an animal or a drawing."""
    prominence: float
    quality_score: float
    """Ranks the duplicates of one image; higher is better."""
    row: int = -1
    """Its row in `FaceEmbeddings.full_face`, or -1."""
    upper_row: int = -1
    """Its row in `FaceEmbeddings.upper_face`, or -1."""
    yaw: float = 0
    size: float = math.inf
    blur: float = 0
    """These three are the columns of `FaceRow`. The defaults describe an easy face."""


@dataclass(slots=True)
class TaggedPhoto:
    """One tag of one photo. The verdict rules fill in `face` and the fields after it."""

    tag_id: int
    photo_id: int
    person_id: int | None
    role: SourceRole
    candidates: list[CandidateFace] = field(default_factory=list)
    background_faces: Sequence[CandidateFace] = ()
    """Less prominent faces, which are added to `candidates` if no candidate matches the person."""
    second_face_prominence: float = 0
    """The prominence of the photo's second face, relative to its first."""
    action: ReviewAction | None = None
    """The reviewer's decision, if one applies."""
    decision_id: int | None = None
    face: CandidateFace | None = None
    state: PhotoState = PhotoState.PENDING
    reason: Reason | None = None
    """With `state`, the automatic verdict."""
    score: float | None = None
    """The probability that the tag is correct."""
    match: float | None = None
    """The normalized score against the person's other faces."""
    other_tag_id: int | None = None
    """The tag that this one duplicates, conflicts with or overlaps."""

    @property
    def trust(self) -> TrustLevel:
        if self.action is ReviewAction.DROP:
            return TrustLevel.REJECTED
        if self.action in (ReviewAction.KEEP, ReviewAction.REASSIGN):
            return TrustLevel.CONFIRMED
        return TrustLevel.WEB if self.role is SourceRole.WEB else TrustLevel.CLEAN

    @property
    def verdict(self) -> tuple[PhotoState, Reason | None]:
        """The effective verdict: the automatic one, with the reviewer's `action` applied."""
        return apply_decision(self.state, self.reason, self.action)

    @property
    def is_active(self) -> bool:
        return self.verdict[0] in (PhotoState.KEPT, PhotoState.REVIEW)

    def set_verdict(
        self, state: PhotoState, reason: Reason | None = None, related_item: "TaggedPhoto | None" = None
    ) -> None:
        """Replace the automatic verdict. `related_item` is the tag that `reason` refers to."""
        self.state = state
        self.reason = reason
        self.other_tag_id = related_item.tag_id if related_item else None


_NON_OVERRIDABLE_REASONS = (
    Reason.DUPLICATE,
    Reason.TEST_OVERLAP,
    Reason.NO_FACE,
    Reason.FACE_TOO_SMALL,
    Reason.UNTAGGED,
    Reason.DELETED_AT_SOURCE,
)


def is_overridable(state: PhotoState, reason: Reason | None) -> bool:
    """Whether a reviewer's decision can change this automatic verdict.

    A decision only says whose face it is, so it cannot restore a duplicate or let a test person into training.
    """
    if state is PhotoState.DROPPED:
        return reason not in _NON_OVERRIDABLE_REASONS
    return state is not PhotoState.FAILED


def apply_decision(
    state: PhotoState, reason: Reason | None, action: ReviewAction | None
) -> tuple[PhotoState, Reason | None]:
    """Return the effective state and reason of an automatic verdict under a reviewer's `action`."""
    if action in (None, ReviewAction.UNDO) or not is_overridable(state, reason):
        return state, reason
    if action is ReviewAction.DROP:
        return PhotoState.DROPPED, Reason.REJECTED
    return PhotoState.KEPT, None


@dataclass(frozen=True)
class FaceEmbeddings:
    """The candidates' unit embeddings, (faces, dimension): of the full face, and with the lower face covered."""

    full_face: Floats
    upper_face: Floats
    cohort_prior: CohortPrior | None = None
    samples: SampleEmbeddings | None = None
    """The label checks require it, and `upper_samples` too if `upper_face` has any rows."""
    upper_samples: SampleEmbeddings | None = None

    def get_vectors(self, items: list[TaggedPhoto]) -> RowView:
        """Return the full-face embedding of each item's `face`, skipping items that have none."""
        return RowView(self.full_face, np.array([item.face.row for item in items if item.face], np.int64))


def get_person_ids(items: list[TaggedPhoto]) -> Ints:
    """Return each item's person id. An unlabeled item gets the unique negative id `-tag_id`."""
    return np.array([-item.tag_id if item.person_id is None else item.person_id for item in items], np.int64)


def get_masked_flags(items: list[TaggedPhoto]) -> Bools:
    """Return whether each item's `face` wears a mask."""
    return np.array([bool(item.face and item.face.masked) for item in items], np.bool_)


def get_most_prominent(faces: Sequence[CandidateFace]) -> CandidateFace:
    return max(faces, key=lambda face: face.prominence)
