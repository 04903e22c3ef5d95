"""Selects faces under `balance = "sample"`: each person keeps the faces whose hash is at most a cutoff."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from curation.arrays import Ints
from curation.config.settings import FreezeSettings
from curation.datasets.balance import GroupMember, compute_sample_counts
from curation.datasets.candidates import FaceEntries
from curation.datasets.seeds import derive_seed

MAX_CHANGED_FACES = 5
"""The largest change since the previous freeze that keeps its cutoffs."""
_NO_FACES = -1
_ALL_FACES = 2**63 - 1


@dataclass(frozen=True, slots=True)
class SamplingCutoff:
    group: str
    face_count: int
    """The person's faces before sampling."""
    total_face_count: int
    """Everyone's faces before sampling."""
    max_rank: int


def compute_face_ranks(entries: FaceEntries, seed: int) -> Ints:
    """Return a hash of `seed` and each face's photo. It is independent of the hash that selects masks."""
    return np.array([derive_seed(seed, f"sample {photo.hex()}") for photo in entries.photo.tolist()], np.int64)


def select_cutoffs(
    members: Sequence[GroupMember],
    face_ranks: Mapping[int, Ints],
    previous_cutoffs: Mapping[int, SamplingCutoff],
    settings: FreezeSettings,
) -> dict[int, SamplingCutoff]:
    """Return each member's cutoff. `members` are in order of preference, and mappings are by person id.

    Exact quotas amplify a small change: one face less in the scarcest group removes a face, or a whole person, from
    every other group. So a small change keeps `previous_cutoffs`, and weights level the difference.
    """
    if _is_small_change(members, previous_cutoffs):
        max_ranks = {member.id: previous_cutoffs[member.id].max_rank for member in members}
    else:
        counts = compute_sample_counts(members, settings)
        max_ranks = {member.id: _find_max_rank(face_ranks[member.id], counts[member.id]) for member in members}
    total_face_count = sum(member.photo_count for member in members)
    return {
        member.id: SamplingCutoff(member.group, member.photo_count, total_face_count, max_ranks[member.id])
        for member in members
    }


def _is_small_change(members: Sequence[GroupMember], previous_cutoffs: Mapping[int, SamplingCutoff]) -> bool:
    changed_count = 0
    absent_count = max((cutoff.total_face_count for cutoff in previous_cutoffs.values()), default=0)
    for member in members:
        cutoff = previous_cutoffs.get(member.id)
        if cutoff is None or cutoff.group != member.group:
            return False
        changed_count += abs(member.photo_count - cutoff.face_count)
        absent_count -= cutoff.face_count
    return changed_count + absent_count <= MAX_CHANGED_FACES


def _find_max_rank(ranks: Ints, selected_count: int) -> int:
    """Return the highest of the `selected_count` lowest `ranks`, or a sentinel if that selects all faces or none."""
    if selected_count == len(ranks):
        return _ALL_FACES
    return int(np.sort(ranks)[selected_count - 1]) if selected_count else _NO_FACES
