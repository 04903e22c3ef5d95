"""The JSON form of a review card. `static/*.js` reads these field names, and displays every string as plain text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from curation.catalog.tables.verdicts import QuestionKind
from curation.enums import PhotoState
from curation.review.questions import QuestionKey
from curation.review.subjects import PhotoKey, ReviewSubject

_PHOTO_KEY_PREFIX = "face"

type OptionStyle = Literal["good", "bad", "plain"]


@dataclass(frozen=True)
class DecisionOption:
    """A button of a card."""

    value: str
    """A `ReviewAction`, or the answer to a question."""
    label: str
    key: str
    """The keyboard shortcut, or an empty string."""
    done: str
    """The card's badge once the option is selected."""
    tone: OptionStyle = "plain"


@dataclass(frozen=True)
class CardDetail:
    """A row of the details pane."""

    label: str
    text: str
    link: str | None = None


@dataclass(frozen=True)
class CardPhoto:
    hash: str
    size: tuple[int, int]
    """Width and height in pixels."""
    boxes: dict[int, list[float]]
    """`[left, top, right, bottom]` in pixels, by face id."""


@dataclass(frozen=True)
class ReviewCard:
    title: str
    note: str
    """One line under the title."""
    key: str = ""
    """See `format_card_key`."""
    seen: list[int | None] = field(default_factory=list)
    """The subject's version. A decision sends it back, and is rejected if the version has changed."""
    offers: Sequence[DecisionOption] = ()
    chosen: DecisionOption | None = None
    score: str = ""
    state: PhotoState | None = None
    """None on a card about people."""
    faces: list[int] = field(default_factory=list)
    beside: list[int] = field(default_factory=list)
    """The ids of the reference faces that `faces` are compared with."""
    beside_title: str = ""
    why: str = ""
    """The explanation in the details pane."""
    facts: list[CardDetail] = field(default_factory=list)
    history: list[str] = field(default_factory=list)
    photo: CardPhoto | None = None


def format_card_key(subject: ReviewSubject) -> str:
    """Return `face:TAG_ID` for a photo, and `KIND:ID` or `KIND:ID:OTHER_ID` for a question."""
    if isinstance(subject, PhotoKey):
        return f"{_PHOTO_KEY_PREFIX}:{subject.tag_id}"
    key = f"{subject.question}:{subject.id}"
    return f"{key}:{subject.other_id}" if subject.other_id else key


def parse_card_key(key: str) -> ReviewSubject:
    """Invert `format_card_key`. Raises ValueError or TypeError if `key` is malformed."""
    kind, *id_texts = str(key).split(":")
    ids = map(int, id_texts)
    return PhotoKey(*ids) if kind == _PHOTO_KEY_PREFIX else QuestionKey(QuestionKind(kind), *ids)
