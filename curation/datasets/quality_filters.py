"""The `[freeze]` settings that exclude faces by size, blur, pose or exposure."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, null

from curation.catalog.tables.analysis import FaceRow
from curation.config.settings import FreezeSettings


class _QualityFilter(NamedTuple):
    description: str
    """Completes "faces that are ..."."""
    build_condition: Callable[[float], ColumnElement[bool]]
    """Maps the setting's value to the condition that a `FaceRow` is excluded."""


_FILTERS_BY_SETTING = {
    "min_size": _QualityFilter("too small", lambda limit: FaceRow.size < limit),
    "max_blur": _QualityFilter("blurred", lambda limit: FaceRow.blur > limit),
    "max_yaw": _QualityFilter("turned sideways", lambda limit: func.abs(FaceRow.yaw) > limit),
    "max_pitch": _QualityFilter("tilted up or down", lambda limit: func.abs(FaceRow.pitch) > limit),
    "min_exposure": _QualityFilter("too dark", lambda limit: FaceRow.exposure < limit),
    "max_exposure": _QualityFilter("too bright", lambda limit: FaceRow.exposure > limit),
}


def get_quality_limits(freeze_values: FreezeSettings | Mapping[str, Any]) -> dict[str, float]:
    """Return the filters that are set, by setting name. `freeze_values` may be the `freeze` table of `dataset.json`."""
    values = asdict(freeze_values) if isinstance(freeze_values, FreezeSettings) else freeze_values
    return {setting: values[setting] for setting in _FILTERS_BY_SETTING if values.get(setting) is not None}


def remove_unset_limits(freeze_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `freeze_values` without the filters that are None, which must not change a dataset's fingerprint."""
    return {key: value for key, value in freeze_values.items() if value is not None or key not in _FILTERS_BY_SETTING}


def build_exclusion_reason_column(limits: Mapping[str, float]) -> ColumnElement[Any]:
    """Return a column that describes the first of `limits` that a `FaceRow` exceeds, or is null if there is none."""
    cases = [
        (
            _FILTERS_BY_SETTING[setting].build_condition(limit),
            f"that are {_FILTERS_BY_SETTING[setting].description} (freeze.{setting} = {limit:g})",
        )
        for setting, limit in limits.items()
    ]
    return case(*cases) if cases else null()
