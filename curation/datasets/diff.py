"""`diff`: what changed from one frozen dataset to another, and why."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from itertools import groupby
from pathlib import Path, PurePath
from typing import Any

from curation.datasets.format import PHOTO_PREFIX_LENGTH, FrozenDataset, MaskKind, get_face_key
from curation.text import plurals

_COMPARED_COLUMNS = ("name", "group", "split", "subset", "weight", "stage", "mask", "author", "license")
_MAX_LISTED_ITEMS = 10

type _FaceValues = tuple[str, *tuple[object, ...]]
"""A face's _COMPARED_COLUMNS. The name is empty in the unlabeled pool."""


class ChangeCause(StrEnum):
    DECISIONS = "decisions"
    """A review decision, a change to the roster, or a change to the curriculum."""
    SOURCES = "sources"
    """A photo or its credit was collected, changed or removed."""
    SIDE_EFFECTS = "side_effects"
    """Balancing, automatic verdicts and other consequences of decisions, sources and settings."""


@dataclass(frozen=True)
class ChangeHistory:
    """Each collection holds the first PHOTO_PREFIX_LENGTH digits of photo hashes."""

    decided_photos: Collection[str]
    """Those with a review decision between the two freezes."""
    continuous_photos: Collection[str]
    """Those that a source has had since before the earlier freeze."""
    pinned_photos: Collection[str]


@dataclass
class FaceChanges:
    added: dict[str, int] = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)
    """Faces, by their person's name; the empty name is the unlabeled pool."""
    changed: dict[str, int] = field(default_factory=dict)
    """Faces in both datasets, by the column that differs."""

    def format_lines(self) -> list[str]:
        lines = []
        for title, face_counts in (("Faces added", self.added), ("Faces removed", self.removed)):
            if face_counts:
                items = [f"{count:,} of {name or 'no name'}" for name, count in face_counts.items()]
                lines.append(f"{title}: {sum(face_counts.values()):,} ({_format_list(items)})")
        return lines + [f"Faces with another {column}: {count:,}" for column, count in self.changed.items()]


@dataclass(frozen=True)
class DatasetDiff:
    """Counts are of faces, without their masked copies."""

    names: tuple[str, str]
    hashes: tuple[str, str]
    faces: tuple[int, int]
    added: dict[str, int]
    removed: dict[str, int]
    people_added: list[str]
    people_removed: list[str]
    changed: dict[str, int]
    settings: dict[str, tuple[object, object]]
    causes: dict[ChangeCause, FaceChanges] | None
    """Divides `added`, `removed` and `changed` among their causes. None if there was no `ChangeHistory`."""

    def to_json(self) -> dict[str, object]:
        return asdict(self)

    def format_lines(self) -> list[str]:
        if self.hashes[0] == self.hashes[1]:
            return [f"{self.names[0]} and {self.names[1]} are the same: hash {self.hashes[0][:16]}."]
        header = [
            f"{name}: {plurals.format_count(face_count, 'face')}, hash {dataset_hash[:16]}"
            for name, face_count, dataset_hash in zip(self.names, self.faces, self.hashes, strict=True)
        ]
        lines = []
        for title, people in (("People added", self.people_added), ("People removed", self.people_removed)):
            if people:
                lines.append(f"{title}: {len(people):,} ({_format_list(people)})")
        if self.causes is None:
            lines += FaceChanges(self.added, self.removed, self.changed).format_lines()
        for cause, changes in (self.causes or {}).items():
            if cause_lines := changes.format_lines():
                lines.append(f"{cause.replace('_', ' ').capitalize()}:")
                lines += [f"  {line}" for line in cause_lines]
        lines += [f"Setting {name}: {old} -> {new}" for name, (old, new) in self.settings.items()]
        return header + (lines or ["The same faces; only their order, confidence, origin or pixels differ."])


def diff_datasets(
    first: FrozenDataset | Path, second: FrozenDataset | Path, history: ChangeHistory | None = None
) -> DatasetDiff:
    """Compare two datasets. A face is identified by its photo and its position there, regardless of its label."""
    old, new = (side if isinstance(side, FrozenDataset) else FrozenDataset(side) for side in (first, second))
    is_reordered = old.info.get("stage_order") != new.info.get("stage_order")
    old_people = Counter[str]()
    new_people = Counter[str]()
    totals = defaultdict[str, Counter[str]](Counter)
    counts_by_cause = {cause: defaultdict[str, Counter[str]](Counter) for cause in ChangeCause}

    def count_change(kind: str, item: str, face_key: str) -> None:
        totals[kind][item] += 1
        if history:
            column = item if kind == "changed" else None
            cause = _find_cause(face_key[:PHOTO_PREFIX_LENGTH], column, history, is_reordered)
            counts_by_cause[cause][kind][item] += 1

    old_faces = {}
    interned_values: dict[_FaceValues, _FaceValues] = {}
    for face_key, values in _iter_faces(old):
        old_faces[face_key] = interned_values.setdefault(values, values)
        old_people[values[0]] += 1
    for face_key, values in _iter_faces(new):
        new_people[values[0]] += 1
        old_values = old_faces.pop(face_key, None)
        if old_values is None:
            count_change("added", values[0], face_key)
        elif old_values != values:
            for column, old_value, new_value in zip(_COMPARED_COLUMNS, old_values, values, strict=True):
                if old_value != new_value:
                    count_change("changed", column, face_key)
    for face_key, values in old_faces.items():
        count_change("removed", values[0], face_key)

    total_changes = _build_changes(totals)
    return DatasetDiff(
        names=(old.directory.name, new.directory.name),
        hashes=(old.hash, new.hash),
        faces=(old_people.total(), new_people.total()),
        added=total_changes.added,
        removed=total_changes.removed,
        people_added=sorted(new_people.keys() - old_people.keys() - {""}),
        people_removed=sorted(old_people.keys() - new_people.keys() - {""}),
        changed=total_changes.changed,
        settings=_compare_settings(old, new),
        causes={cause: _build_changes(counts) for cause, counts in counts_by_cause.items()} if history else None,
    )


def _find_cause(photo_prefix: str, column: str | None, history: ChangeHistory, is_reordered: bool) -> ChangeCause:
    """`column` is the one that differs, or None for a face that was added or removed."""
    if column in ("name", "group"):
        return ChangeCause.DECISIONS
    if column in (None, "subset", "split") and photo_prefix in history.decided_photos:
        return ChangeCause.DECISIONS
    if column == "stage" and (is_reordered or photo_prefix in history.pinned_photos):
        return ChangeCause.DECISIONS
    if column in ("author", "license") or (column is None and photo_prefix not in history.continuous_photos):
        return ChangeCause.SOURCES
    return ChangeCause.SIDE_EFFECTS


def _build_changes(counts: Mapping[str, Counter[str]]) -> FaceChanges:
    return FaceChanges(**{kind: dict(counter.most_common()) for kind, counter in counts.items()})


def _iter_faces(dataset: FrozenDataset) -> Iterator[tuple[str, _FaceValues]]:
    """Yield each face's key and compared values. A face with a masked copy has the mask `synthetic`."""
    face_keys = set[str]()
    rows = dataset.iter_rows(("key", "original", *_COMPARED_COLUMNS))
    for _, (row, *masked_copies) in groupby(rows, lambda row: row["original"] or row["key"]):
        face_key = get_face_key(row["key"])
        while face_key in face_keys:  # one face under two names
            face_key += "+"
        face_keys.add(face_key)
        if masked_copies:
            row["mask"] = MaskKind.SYNTHETIC
        yield face_key, (row["name"] or "", *map(row.get, _COMPARED_COLUMNS[1:]))


def _compare_settings(old: FrozenDataset, new: FrozenDataset) -> dict[str, tuple[object, object]]:
    old_settings, new_settings = (dict(_flatten_settings(side.info.get("settings", {}))) for side in (old, new))
    # Format 1 has the texture's path and no hash; format 2 has its file name and hash.
    has_texture_hashes = old.info.get("texture_sha256") and new.info.get("texture_sha256")
    for dataset, settings in ((old, old_settings), (new, new_settings)):
        if texture := settings.get("mask.texture"):
            settings["mask.texture"] = PurePath(str(texture)).name
        if has_texture_hashes:
            settings["mask.texture_sha256"] = dataset.info["texture_sha256"]
    return {
        name: (old_settings.get(name), new_settings.get(name))
        for name in old_settings | new_settings
        if old_settings.get(name) != new_settings.get(name)
    }


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _format_list(items: list[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
