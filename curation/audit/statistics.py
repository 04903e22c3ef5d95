"""Counts and distributions of an audit's verdict table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.parquet

from curation.audit.records import DOUBTFUL_LABEL_REASONS, WRONG_LABEL_REASONS
from curation.enums import Reason
from curation.faces.quality import BLUR_THRESHOLD

_BIN_COUNT = 24
_EXAMPLE_COUNT = 8
_MASKED_SAMPLE_COUNT = 24


class _Measure(NamedTuple):
    column: str
    title: str
    extreme_title: str
    is_high_extreme: bool
    decimals: int


_MEASURES = (
    _Measure("size", "Face size, in pixels", "Smallest", is_high_extreme=False, decimals=0),
    _Measure("blur", f"Blur, visible above {BLUR_THRESHOLD}", "Most blurred", is_high_extreme=True, decimals=2),
    _Measure("yaw", "Yaw to either side, in degrees", "Most turned", is_high_extreme=True, decimals=0),
    # No examples: the lowest values are as often dark skin or a black mask as a fault of the photo.
    _Measure("exposure", "Brightness, from 0 to 1", "", is_high_extreme=False, decimals=2),
)


@dataclass(frozen=True)
class Distribution:
    """A histogram from `low` to `high`. Its last bin includes the top percentile, which lies above `high`."""

    title: str
    bin_counts: list[int]
    low: float
    median: float
    high: float
    decimals: int
    extreme_title: str = ""
    extreme_tag_ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class SubsetCounts:
    """The counts of a split or a group, or of the whole dataset."""

    name: str | None
    photo_count: int
    label_count: int
    suspect_count: int
    """Wrong and doubtful labels."""
    masked_count: int
    retained_count: int


@dataclass(frozen=True)
class AuditStatistics:
    total: SubsetCounts
    reason_counts: Counter[Reason]
    splits: list[SubsetCounts]
    groups: list[SubsetCounts]
    """Like `splits`, in descending order of size, and empty if the dataset has none."""
    distributions: list[Distribution]
    """Of the cleaned list."""
    masked_tag_ids: list[int]
    example_tag_ids: dict[Reason, list[int]]
    """Like `masked_tag_ids`, an evenly spaced sample."""

    def count_reasons(self, *reasons: Reason) -> int:
        return sum(self.reason_counts[reason] for reason in reasons)


def compute_statistics(parquet_path: Path) -> AuditStatistics:
    """Summarize the table of `tables.AUDIT_SCHEMA` at `parquet_path`."""
    columns = ["id", "label", "split", "group", "reason", "masked", "in_cleaned_list"]
    table = pyarrow.parquet.read_table(parquet_path, columns=[*columns, *(measure.column for measure in _MEASURES)])
    suspect_reasons = pyarrow.array([*WRONG_LABEL_REASONS, *DOUBTFUL_LABEL_REASONS], pyarrow.string())
    table = table.append_column("is_suspect", pyarrow.compute.is_in(table["reason"], suspect_reasons))
    retained = table.filter(table["in_cleaned_list"])
    faces = retained.filter(retained["size"].is_valid())
    label_counts = retained["label"].drop_null().value_counts().field("counts").to_numpy()
    distributions = [_describe_measure(faces, measure) for measure in _MEASURES if len(faces)]
    if len(label_counts):
        distributions.append(_compute_distribution("Photos per label", label_counts, 0))
    reason_rows = (
        table.select(["reason", "id"]).drop_null().group_by("reason", use_threads=False).aggregate([("id", "list")])
    )
    ids_by_reason = {Reason(row["reason"]): row["id_list"] for row in reason_rows.to_pylist()}
    return AuditStatistics(
        total=_count_subsets(table, [])[0],
        reason_counts=Counter({reason: len(tag_ids) for reason, tag_ids in ids_by_reason.items()}),
        splits=_count_subsets(table, ["split"]) if table["split"].null_count < len(table) else [],
        groups=_count_subsets(table, ["group"]) if table["group"].null_count < len(table) else [],
        distributions=distributions,
        masked_tag_ids=sample_evenly(table.filter(table["masked"])["id"].to_pylist(), _MASKED_SAMPLE_COUNT),
        example_tag_ids={reason: sample_evenly(tag_ids, _EXAMPLE_COUNT) for reason, tag_ids in ids_by_reason.items()},
    )


def sample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return up to `max_count` items at equal intervals, including the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices.tolist()]


def _count_subsets(table: pyarrow.Table, keys: list[str]) -> list[SubsetCounts]:
    """Count the rows for each value of the one column in `keys`, or all rows if `keys` is empty."""
    sums = [(column, "sum") for column in ("is_suspect", "masked", "in_cleaned_list")]
    rows = table.group_by(keys, use_threads=False).aggregate([("id", "count"), ("label", "count_distinct"), *sums])
    return [
        SubsetCounts(
            name=row[keys[0]] if keys else None,
            photo_count=row["id_count"],
            label_count=row["label_count_distinct"],
            suspect_count=row["is_suspect_sum"] or 0,
            masked_count=row["masked_sum"] or 0,
            retained_count=row["in_cleaned_list_sum"] or 0,
        )
        for row in rows.sort_by([("id_count", "descending")]).to_pylist()
    ]


def _describe_measure(faces: pyarrow.Table, measure: _Measure) -> Distribution:
    values = np.abs(faces[measure.column].to_numpy())
    extreme_rows = np.argsort(-values if measure.is_high_extreme else values, kind="stable")[:_EXAMPLE_COUNT]
    return replace(
        _compute_distribution(measure.title, values, measure.decimals),
        extreme_title=measure.extreme_title,
        extreme_tag_ids=tuple(faces["id"].take(extreme_rows).to_pylist()),
    )


def _compute_distribution(title: str, values: np.ndarray[Any, Any], decimals: int) -> Distribution:
    low, median, high = np.quantile(values, (0, 0.5, 0.99), method="higher").tolist()
    if values.dtype.kind == "i":  # bins of equal integer width, so that no bin spans more values than another
        bin_width = (high - low) // _BIN_COUNT + 1
        bin_counts = np.bincount((values.clip(max=high) - low) // bin_width)
    else:
        bin_counts, _ = np.histogram(values.clip(max=high), _BIN_COUNT)
    return Distribution(title, bin_counts.tolist(), low, median, high, decimals)
