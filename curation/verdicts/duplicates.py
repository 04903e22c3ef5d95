"""Keeps the best of each set of duplicates, and flags a face that is tagged with two names."""

from collections import defaultdict
from collections.abc import Iterable

from curation.enums import PhotoState, Reason, SourceRole
from curation.labels.clustering import TrustLevel
from curation.matching import union_find
from curation.verdicts.records import TaggedPhoto

MAX_NAMES_PER_IMAGE = 8
"""A picture under more names is a placeholder, and no evidence that they are one person."""

_TRUST_PRIORITY = {TrustLevel.REJECTED: 3, TrustLevel.CONFIRMED: 2, TrustLevel.CLEAN: 1, TrustLevel.WEB: 0}
"""A rejected photo ranks first, so that its duplicates are dropped and cannot replace it."""


def group_duplicates(items: list[TaggedPhoto], duplicate_pairs: Iterable[tuple[int, int]]) -> list[list[TaggedPhoto]]:
    """Return the sets of two or more items whose `face` is the same, or is linked by `duplicate_pairs` of face ids."""
    root_ids = union_find.find_component_roots(duplicate_pairs)
    duplicate_sets = defaultdict(list)
    for item in items:
        if item.face:
            duplicate_sets[root_ids.get(item.face.id, item.face.id)].append(item)
    return [members for members in duplicate_sets.values() if len(members) > 1]


def get_duplicate_group_ids(duplicate_sets: list[list[TaggedPhoto]]) -> dict[int, int]:
    """Map each photo id in `duplicate_sets` to the smallest photo id linked to it. That id itself is omitted."""
    return union_find.find_component_roots(
        (members[0].photo_id, item.photo_id) for members in duplicate_sets for item in members[1:]
    )


def resolve_duplicates(members: list[TaggedPhoto]) -> None:
    """Update the verdicts of one set from `group_duplicates`. Its labels must have been checked already."""
    test_items = [item for item in members if item.role is SourceRole.TEST]
    training_items = [item for item in members if item.role is not SourceRole.TEST]
    _resolve_within_split(test_items)
    _resolve_within_split(training_items)
    if test_items:
        for item in training_items:
            if item.is_active:
                item.set_verdict(PhotoState.DROPPED, Reason.TEST_OVERLAP, test_items[0])


def _resolve_within_split(items: list[TaggedPhoto]) -> None:
    """Keep each person's best item, then resolve the conflict between people. A labeled item beats an unlabeled one."""
    items_by_person = defaultdict(list)
    for item in sorted(items, key=_compute_rank, reverse=True):
        items_by_person[item.person_id].append(item)
    for person_items in items_by_person.values():
        _drop_duplicates(person_items)
    best_labeled_items = [
        person_items[0]
        for person_id, person_items in items_by_person.items()
        if person_id is not None and person_items[0].is_active
    ]
    _resolve_label_conflict(best_labeled_items)
    if len(items_by_person) > MAX_NAMES_PER_IMAGE:
        _resolve_placeholder(best_labeled_items, is_rejected=any(item.trust is TrustLevel.REJECTED for item in items))
    if best_labeled_items and None in items_by_person:
        items_by_person[None][0].set_verdict(PhotoState.DROPPED, Reason.DUPLICATE, best_labeled_items[0])


def _resolve_placeholder(conflicting_items: list[TaggedPhoto], is_rejected: bool) -> None:
    """Leave at most one of the tags of a picture with many names in review, and drop the others.

    None is left if one name keeps the picture, or if a reviewer dropped it under any name (`is_rejected`).
    """
    queued_items = [item for item in conflicting_items if item.verdict[0] is PhotoState.REVIEW]
    kept_items = [item for item in conflicting_items if item.verdict[0] is PhotoState.KEPT]
    if not queued_items:
        return
    main_item = kept_items[0] if kept_items else max(queued_items, key=lambda item: (item.score or 0, -item.tag_id))
    for item in queued_items:
        if item is not main_item:
            item.set_verdict(PhotoState.DROPPED, Reason.LABEL_CONFLICT, main_item)
        elif is_rejected:
            item.state = PhotoState.DROPPED
            item.reason = Reason.LABEL_CONFLICT


def _compute_rank(item: TaggedPhoto) -> tuple[int, bool, float, int]:
    """Return a sort key that is highest for the duplicate to keep."""
    return _TRUST_PRIORITY[item.trust], item.is_active, item.face.quality_score if item.face else 0, -item.tag_id


def _drop_duplicates(person_items: list[TaggedPhoto]) -> None:
    """Drop all but the first item. One that a reviewer confirmed stays too, unless it is an identical file."""
    seen_photo_ids = {person_items[0].photo_id}
    for item in person_items[1:]:
        if item.trust is not TrustLevel.CONFIRMED or item.photo_id in seen_photo_ids:
            item.set_verdict(PhotoState.DROPPED, Reason.DUPLICATE, person_items[0])
        seen_photo_ids.add(item.photo_id)


def _resolve_label_conflict(conflicting_items: list[TaggedPhoto]) -> None:
    """Flag one face that is tagged with several people. If exactly one tag is confirmed or matches, it is spared."""
    if len(conflicting_items) < 2:
        return
    confirmed_items = [item for item in conflicting_items if item.trust is TrustLevel.CONFIRMED]
    matching_items = confirmed_items or [
        item for item in conflicting_items if item.state is PhotoState.KEPT and item.score is not None
    ]
    state = PhotoState.DROPPED if confirmed_items else PhotoState.REVIEW
    for item in conflicting_items:
        if len(matching_items) != 1 or item is not matching_items[0]:
            other_item = next(candidate for candidate in matching_items + conflicting_items if candidate is not item)
            item.set_verdict(state, Reason.LABEL_CONFLICT, other_item)
