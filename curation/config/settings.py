"""The `[curate]`, `[groups]` and `[freeze]` tables of `facemill.toml`."""

from dataclasses import dataclass, field
from typing import Literal

from curation.config.loader import require_setting

type DetectorName = Literal["yunet", "hog"]
type Strictness = Literal["low", "medium", "high"]


@dataclass(frozen=True)
class CurateSettings:
    """The `[curate]` table."""

    detector: DetectorName = "yunet"
    embedder: str = "dlib"
    min_face: int = 24
    near_duplicates: bool = True
    workers: int | None = None
    retention_days: int | None = None
    """Days until a dropped photo is deleted; None keeps it indefinitely."""
    strictness: Strictness = "medium"
    """How clearly a face must match its person to be kept without review."""

    def __post_init__(self) -> None:
        require_setting(self.min_face >= 0, "curate.min_face", "0 or more", self.min_face)
        if self.workers is not None:
            require_setting(self.workers > 0, "curate.workers", "1 or more", self.workers)
        if self.retention_days is not None:
            is_in_range = 0 <= self.retention_days <= 36_500
            require_setting(is_in_range, "curate.retention_days", "from 0 to 36500", self.retention_days)


@dataclass(frozen=True)
class GroupSettings:
    """The `[groups]` table."""

    names: tuple[str, ...] = ("Caucasian", "Asian", "Indian", "African")
    nationalities: dict[str, str] = field(default_factory=dict)
    """Additions to the built-in table, from a country to a group. An empty group removes the country."""
    estimate: bool = False
    descriptions: dict[str, str] = field(default_factory=dict)
    """By group, the words that complete the prompt "a photo of a ... person". The default is the group's name."""

    def __post_init__(self) -> None:
        unique_names = {name.casefold() for name in self.names}
        require_setting(len(unique_names) == len(self.names), "groups.names", "free of duplicates", list(self.names))
        if self.estimate:
            require_setting(len(self.names) > 1, "groups.names", "two or more, to estimate groups", list(self.names))


@dataclass(frozen=True)
class FreezeSettings:
    """The `[freeze]` table."""

    balance: Literal["sample", "weights", "none"] = "weights"
    shares: dict[str, float] = field(default_factory=dict)
    mask_share: float = 0.5
    holdout: float = 0.1
    stages: int = 4
    seed: int = 0
    licenses: tuple[str, ...] = ()
    """If not empty, only photos under one of these licenses are frozen."""
    check_labels: bool = True
    """If false, doubtful and wrong tags are frozen as correct: a baseline for measuring the label check."""
    source_splits: bool = True
    """If false, the splits that sources give are ignored, so their validation and test photos may be trained on."""
    min_size: int | None = None
    """This and the next settings exclude faces by their values in `facemill list --json`. None excludes nothing."""
    max_blur: float | None = None
    max_yaw: float | None = None
    max_pitch: float | None = None
    min_exposure: float | None = None
    max_exposure: float | None = None

    def __post_init__(self) -> None:
        are_shares_valid = all(0 < share < 1e9 for share in self.shares.values())
        require_setting(are_shares_valid, "freeze.shares", "numbers above 0 and under 1e9", self.shares)
        require_setting(0 <= self.mask_share <= 1, "freeze.mask_share", "from 0 to 1", self.mask_share)
        require_setting(0 <= self.holdout < 1, "freeze.holdout", "at least 0 and under 1", self.holdout)
        require_setting(1 <= self.stages <= 100, "freeze.stages", "from 1 to 100", self.stages)
        require_setting(self.seed >= 0, "freeze.seed", "0 or more", self.seed)
        self._validate_quality_limits()

    def _validate_quality_limits(self) -> None:
        require_setting((self.min_size or 0) >= 0, "freeze.min_size", "0 or more", self.min_size)
        upper_bounds = {"max_blur": 1, "max_yaw": 90, "max_pitch": 90, "min_exposure": 1, "max_exposure": 1}
        for setting, upper_bound in upper_bounds.items():
            if (limit := getattr(self, setting)) is not None:
                require_setting(0 <= limit <= upper_bound, f"freeze.{setting}", f"from 0 to {upper_bound}", limit)
        if self.min_exposure is not None and self.max_exposure is not None:
            expected = f"under freeze.max_exposure ({self.max_exposure})"
            require_setting(self.min_exposure < self.max_exposure, "freeze.min_exposure", expected, self.min_exposure)
