"""The keys of `dataset.json`. They are a stored format."""

from collections.abc import Mapping
from typing import Any, TypedDict


class HoldoutSummary(TypedDict):
    people: int
    photos: int


class GroupSummary(TypedDict):
    """The JSON form of `balance.GroupReport`."""

    share: float
    people_before: int
    photos_before: int
    people: int
    photos: int
    weight: float
    people_short: int
    photos_short: int


class ModelDescription(TypedDict):
    use: str
    model: str
    terms: str


class PlanSummary(TypedDict):
    """Counts of people and faces, without masked copies. `people` and `subsets` cover the training split."""

    people: int
    subsets: Mapping[str, int]
    holdout: HoldoutSummary
    groups: dict[str, GroupSummary]
    unknown_group: int
    stage_order: list[int]
    left_out: Mapping[str, int]
    """Excluded faces, by reason."""


class DatasetInfo(PlanSummary):
    """All of `dataset.json`. A dataset that `freeze` did not write may have only `format`, `hash` and `samples`."""

    format: int
    hash: str
    samples: int
    texture_sha256: str | None
    """Absent in format 1, like `planned_at`."""
    embedder_sha256: str
    """Of the copy of the ONNX embedder. Absent if the dataset has none."""
    planned_at: str
    created: str
    fingerprint: str
    """A hash of the inputs of the freeze. An erasure removes it."""
    retired: list[str]
    """The hashes before each erasure, oldest first. Absent before the first erasure."""
    settings: dict[str, Any]
    funnel: Mapping[str, Any]
    removed: dict[str, dict[str, int]]
    """For each group, its tagged photos by state and drop reason."""
    audit: dict[str, Any] | None
    models: list[ModelDescription]
    masks: Mapping[str, int]
    """Counts of `real` and `synthetic` masks, and of each reason why a mask could not be rendered."""
