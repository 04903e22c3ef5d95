"""The enums that the catalog, the command line and the dashboard share. Their values are stored and must not change."""

from enum import StrEnum

EMBEDDER_NAMES = ("sface", "buffalo_s", "buffalo_l")
"""The keys of `model_registry.EMBEDDERS`, for modules that load no models."""


class SourceRole(StrEnum):
    """What a source's photos are for."""

    WEB = "web"
    CLEAN = "clean"
    UNLABELED = "unlabeled"
    TEST = "test"


class SplitKind(StrEnum):
    """What a split of a user's dataset is for."""

    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"
    UNLABELED = "unlabeled"


SPLIT_RANKS = {SplitKind.UNLABELED: 0, SplitKind.TRAIN: 1, None: 2, SplitKind.VALIDATION: 3, SplitKind.TEST: 4}
"""From training to test. What two splits share belongs to the later one. None is a split of unknown purpose."""


class MaskKind(StrEnum):
    """What a source says about the mask on a face."""

    NONE = "none"
    REAL = "real"
    DRAWN = "drawn"


class PhotoState(StrEnum):
    """The processing state of a tagged photo."""

    PENDING = "pending"
    FAILED = "failed"
    DROPPED = "dropped"
    REVIEW = "review"
    KEPT = "kept"


class ReviewAction(StrEnum):
    """What a reviewer does with a tagged photo."""

    KEEP = "keep"
    DROP = "drop"
    REASSIGN = "reassign"
    UNDO = "undo"


class Reason(StrEnum):
    """Why a tagged photo is not kept. Each member has a stored value and a user-facing `explanation`."""

    explanation: str

    def __new__(cls, value: str, explanation: str = "") -> "Reason":
        member = str.__new__(cls, value)
        member._value_ = value
        member.explanation = explanation
        return member

    # Waiting
    NOT_COLLECTED = "not_collected", "waiting for `facemill collect`"
    NOT_CURATED = "not_curated", "waiting for `facemill curate`"

    # Reading a file or a URL
    MISSING = "missing", "the file does not exist"
    UNREADABLE = "unreadable", "the file cannot be read"
    BAD_URL = "bad_url", "not a usable http or https address"
    PRIVATE_ADDRESS = "private_address", "a private address that --allow-host does not name"
    ROBOTS = "robots", "the site's robots.txt forbids it"
    OPTED_OUT = "opted_out", "its owner has opted out of data mining"
    NOT_FOUND = "not_found", "the server has no such photo"
    REFUSED = "refused", "the server refused the request"
    TOO_MANY_REDIRECTS = "too_many_redirects", "the address redirects too often"
    ERASED = "erased", "`facemill forget` blocks this photo"
    PLACEHOLDER = "placeholder", "the server sent a stand-in for a missing photo"
    WRONG_HASH = "wrong_hash", "the photo does not have the hash that its list gives"
    UNREACHABLE = "unreachable", "the connection failed"
    TIMEOUT = "timeout", "the download ran past its deadline"
    SERVER_ERROR = "server_error", "the server reported a fault"
    RATE_LIMITED = "rate_limited", "the server asked for a pause"

    # Decoding
    EMPTY = "empty", "the file is empty"
    NOT_AN_IMAGE = "not_an_image", "not a picture in a supported format"
    TRUNCATED = "truncated", "the picture is cut short"
    CORRUPT = "corrupt", "the picture's data is damaged"
    TOO_MANY_BYTES = "too_many_bytes", "the file is over the size limit"
    TOO_MANY_PIXELS = "too_many_pixels", "the picture is over the pixel limit"
    CRASHED = "crashed", "the photo crashed its worker repeatedly"

    # Curation
    NO_FACE = "no_face", "no face was found"
    FACE_TOO_SMALL = "face_too_small", "the face is too small"
    UNSURE_FACE = "unsure_face", "this may not be a human face"
    UNTAGGED = "untagged", "no person is named"
    DUPLICATE = "duplicate", "a copy of another photo"
    WRONG_PERSON = "wrong_person", "does not match this person's other photos"
    DOUBTFUL = "doubtful", "a weak match, or too few similar faces to tell"
    TOO_FEW = "too_few_to_judge", "too few photos of this person to judge"
    TWO_PEOPLE = "two_people", "this name seems to cover two people"
    LABEL_CONFLICT = "label_conflict", "the same face is tagged with another name"
    TEST_OVERLAP = "test_overlap", "this person is in a test source"
    REJECTED = "rejected", "dropped by a reviewer"
    LIKE_ERASED = "like_erased", "this looks like someone who was erased"
    RELABELED = "relabeled", "a reviewer dropped or moved this photo when its source gave it another name"
    DELETED_AT_SOURCE = "deleted_at_source", "the file was deleted from its local source"
    EXPIRED = "expired", "dropped, and deleted after the retention period"

    # Masking
    ALREADY_MASKED = "already_masked", "the face already wears a mask"
    POOR_MASK_FIT = "poor_mask_fit", "a mask could not be fitted to this face"


RETRYABLE_REASONS = frozenset(
    {Reason.UNREADABLE, Reason.UNREACHABLE, Reason.TIMEOUT, Reason.SERVER_ERROR, Reason.RATE_LIMITED, Reason.TRUNCATED}
)
"""Failures that the next `collect` tries again."""
