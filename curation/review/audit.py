"""Estimates the remaining label noise from reviewers' decisions on a random sample of kept faces."""

import random
from dataclasses import dataclass

from sqlalchemy import Connection, and_, func, select

from curation.catalog.tables.verdicts import Decision, Verdict
from curation.enums import PhotoState, ReviewAction
from curation.intervals import compute_wilson_interval

_ATTEMPTS_PER_SAMPLE = 40
_MAX_ATTEMPTS = 10_000


@dataclass(frozen=True)
class NoiseEstimate:
    """`wrong` of `audited` faces were mislabeled. [`low`, `high`] is the 95% Wilson interval for that fraction."""

    audited: int
    wrong: int
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"Audit: {self.wrong:,} of {self.audited:,} kept faces drawn at random were wrong, "
            f"so {self.low:.1%} to {self.high:.1%} of those kept automatically may be."
        )


def sample_audit_tags(connection: Connection, count: int) -> list[int]:
    """Return up to `count` tag ids, sampled uniformly from the kept, labeled faces that have no decision."""
    conditions = Verdict.state == PhotoState.KEPT, Verdict.person_id.is_not(None), Verdict.decision_id.is_(None)
    # Rejection sampling of ids is uniform and takes constant time. Sorting every row is the fallback.
    max_tag_id = connection.scalar(select(func.max(Verdict.tag_id))) or 0
    attempt_count = min(max_tag_id, _ATTEMPTS_PER_SAMPLE * count, _MAX_ATTEMPTS)
    candidate_ids = random.sample(range(1, max_tag_id + 1), attempt_count)
    eligibility_query = select(Verdict.tag_id, and_(*conditions)).where(Verdict.tag_id.in_(candidate_ids))
    is_eligible = dict(connection.execute(eligibility_query).all())
    eligible_ids = [tag_id for tag_id in candidate_ids if is_eligible.get(tag_id)]
    if len(eligible_ids) >= count:
        return eligible_ids[:count]
    return list(connection.scalars(select(Verdict.tag_id).where(*conditions).order_by(func.random()).limit(count)))


def estimate_label_noise(connection: Connection) -> NoiseEstimate | None:
    """Return the estimate, or None if no face was audited.

    The latest decision on an audited face counts. If that is an undo, the face is excluded from the sample.
    """
    audited_hashes = select(Decision.sha256).where(Decision.audit)
    latest_ids = (
        select(func.max(Decision.id))
        .where(Decision.sha256.in_(audited_hashes))
        .group_by(Decision.sha256, Decision.person_id)
    )
    latest_actions = connection.scalars(select(Decision.action).where(Decision.id.in_(latest_ids)))
    actions = [action for action in latest_actions if action is not ReviewAction.UNDO]
    if not actions:
        return None
    wrong_count = sum(action is not ReviewAction.KEEP for action in actions)
    return NoiseEstimate(len(actions), wrong_count, *compute_wilson_interval(wrong_count, len(actions)))
