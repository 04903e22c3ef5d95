"""Finds the people and the copies that a dataset's splits share, and removes them from the earlier split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from curation.audit.records import Annotations, PersonMatch, SplitLeaks, is_retained
from curation.enums import SPLIT_RANKS, PhotoState, Reason, SourceRole
from curation.text.splits import classify_split
from curation.verdicts.holdout_leakage import remove_holdout_overlap
from curation.verdicts.records import FaceEmbeddings, TaggedPhoto

_CLOSED_SET_SHARE = 0.5
"""If more of a split's photos have a label of an earlier split, it is a closed-set split."""


def order_splits(annotations: Annotations) -> list[str]:
    """Return the names of the splits, from training to test. Splits of one kind are in descending order of size."""
    counts = Counter(entry.split for entry in annotations.values() if entry.split)
    return sorted(counts, key=lambda split: (SPLIT_RANKS[classify_split(split)], -counts[split]))


def remove_leaks(
    photos: Sequence[TaggedPhoto],
    annotations: Annotations,
    copy_sets: Sequence[Sequence[TaggedPhoto]],
    embeddings: FaceEmbeddings,
    earlier_splits: Mapping[int, str],
) -> SplitLeaks:
    """Return what the splits share, and update the verdicts of `photos` so that the retained ones share none of it.

    The people whom a closed-set split shares by label are retained. `earlier_splits` is that of `SplitLeaks`.
    """
    splits = order_splits(annotations)
    indices_by_split = {split: index for index, split in enumerate(splits)}
    split_indices = {tag_id: indices_by_split[entry.split] for tag_id, entry in annotations.items() if entry.split}
    photos_by_split: list[list[TaggedPhoto]] = [[] for _ in splits]
    for photo in photos:
        if photo.tag_id in split_indices:
            photos_by_split[split_indices[photo.tag_id]].append(photo)

    leaked_sets: list[Sequence[TaggedPhoto]] = []
    for members in copy_sets:
        split_members = [photo for photo in members if photo.tag_id in split_indices]
        if len({split_indices[photo.tag_id] for photo in split_members}) > 1:
            leaked_sets.append(members)
            _retain_latest_copy(split_members, split_indices)
    leaked_tag_ids = {photo.tag_id for members in leaked_sets for photo in members}
    relisted_tag_ids = earlier_splits.keys() - leaked_tag_ids
    leaked_sets += [[photo] for photo in photos if photo.tag_id in relisted_tag_ids]

    # Matches are found before any removal, so that a person who is in three splits is reported for each pair.
    label_matches: list[PersonMatch] = []
    face_matches: list[PersonMatch] = []
    closed_set_splits = []
    overlapping_photos = []
    for index, all_test_photos in enumerate(photos_by_split):
        # Without labels, a closed-set test cannot be told from a leak, so such photos are checked only for copies.
        test_photos = [photo for photo in all_test_photos if photo.person_id is not None]
        earlier_photos = [photo for split_photos in photos_by_split[:index] for photo in split_photos]
        split_matches = [
            match for split_photos in photos_by_split[:index] for match in _match_labels(split_photos, test_photos)
        ]
        label_matches += split_matches
        shared_ids = {match.photos[0].person_id for match in split_matches}
        if sum(photo.person_id in shared_ids for photo in test_photos) > _CLOSED_SET_SHARE * len(test_photos):
            closed_set_splits.append(splits[index])
            earlier_photos = [photo for photo in earlier_photos if photo.person_id not in shared_ids]
        removed_photos, matches = _find_overlap(earlier_photos, test_photos, embeddings)
        overlapping_photos += removed_photos
        face_matches += matches
    _apply_verdicts(photos, overlapping_photos)
    return SplitLeaks(label_matches, face_matches, leaked_sets, closed_set_splits, earlier_splits)


def group_by_person(photos: Iterable[TaggedPhoto]) -> dict[int, list[TaggedPhoto]]:
    """Return the labeled `photos` by person id, each list in descending order of how well they match the person."""
    photos_by_person = defaultdict(list)
    for photo in sorted(photos, key=lambda photo: (not is_retained(*photo.verdict), -(photo.match or 0))):
        if photo.person_id is not None:
            photos_by_person[photo.person_id].append(photo)
    return photos_by_person


def _retain_latest_copy(members: Sequence[TaggedPhoto], split_indices: dict[int, int]) -> None:
    """Of each label's copies, retain the latest split's instead of the best, so that a test set stays whole."""
    for person_id in {photo.person_id for photo in members}:
        copies = [photo for photo in members if photo.person_id == person_id]
        best = next((photo for photo in copies if is_retained(*photo.verdict)), None)
        latest = max(copies, key=lambda photo: split_indices[photo.tag_id])
        if best and latest.reason is Reason.DUPLICATE and split_indices[latest.tag_id] > split_indices[best.tag_id]:
            latest.set_verdict(best.state, best.reason)
            for photo in copies:
                if photo is best or photo.other_tag_id == best.tag_id:
                    photo.set_verdict(PhotoState.DROPPED, Reason.DUPLICATE, latest)


def _match_labels(photos: Sequence[TaggedPhoto], test_photos: Sequence[TaggedPhoto]) -> Iterator[PersonMatch]:
    test_photos_by_person = group_by_person(test_photos)
    shared_photos = (photo for photo in photos if photo.person_id in test_photos_by_person)
    for person_id, person_photos in group_by_person(shared_photos).items():
        yield PersonMatch(person_photos, test_photos_by_person[person_id], score=None, is_certain=True)


def _find_overlap(
    photos: Sequence[TaggedPhoto], test_photos: Sequence[TaggedPhoto], embeddings: FaceEmbeddings
) -> tuple[list[TaggedPhoto], list[PersonMatch]]:
    """Apply `curate`'s rule for test sources to copies of the retained records.

    Returns the copies of `photos` whose verdict it changed, and the people whom it matched by face.
    """
    training_items = [replace(photo, role=SourceRole.WEB) for photo in photos if is_retained(*photo.verdict)]
    test_items = [replace(photo, role=SourceRole.TEST) for photo in test_photos if is_retained(*photo.verdict)]
    if not training_items or not test_items:
        return [], []
    overlaps = remove_holdout_overlap(training_items + test_items, embeddings, ())
    scores_by_person: dict[int | None, float | None] = {overlap.person_id: overlap.score for overlap in overlaps}
    removed_items = [item for item in training_items if item.reason is Reason.TEST_OVERLAP]
    items_by_test_tag = defaultdict(list)
    for item in removed_items:
        items_by_test_tag[item.other_tag_id, item.person_id].append(item)
    test_items_by_tag: dict[int | None, TaggedPhoto] = {item.tag_id: item for item in test_items}
    test_items_by_person = group_by_person(test_items)
    matches = []
    for (test_tag_id, person_id), items in items_by_test_tag.items():
        test_item = test_items_by_tag[test_tag_id]
        if person_id != test_item.person_id:
            other_items = test_items_by_person[test_item.person_id or 0]
            is_certain = items[0].state is PhotoState.DROPPED
            matches.append(PersonMatch(items, other_items, scores_by_person.get(person_id), is_certain))
    return removed_items, matches


def _apply_verdicts(photos: Sequence[TaggedPhoto], changed_copies: Sequence[TaggedPhoto]) -> None:
    copies_by_tag = {copy.tag_id: copy for copy in changed_copies}
    for photo in photos:
        if copy := copies_by_tag.get(photo.tag_id):
            photo.set_verdict(copy.state, copy.reason)
            photo.other_tag_id = copy.other_tag_id
