"""The report that `facemill status` prints."""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import func, select

from curation.catalog.funnel import Funnel, compute_funnel
from curation.catalog.tables.people import GroupEstimate, Lookalike, LookalikeKind
from curation.project import Project
from curation.review import audit


@dataclass(frozen=True)
class ProjectStatus:
    """The funnel, the number of open questions about people, and the audit's estimate of label noise."""

    funnel: Funnel
    merge_count: int
    overlap_count: int
    uncertain_group_count: int
    noise: audit.NoiseEstimate | None

    def as_json(self) -> dict[str, Any]:
        person_counts = {
            "merges": self.merge_count,
            "overlaps": self.overlap_count,
            "unsure_groups": self.uncertain_group_count,
        }
        return self.funnel.to_json() | person_counts | {"audit": self.noise and asdict(self.noise)}

    def __str__(self) -> str:
        notes = (
            (self.merge_count, "Names that seem to be one person with another name", "lookalikes"),
            (self.overlap_count, "People who are, or may be, in a test source too", "lookalikes"),
            (self.uncertain_group_count, "Group estimates that wait for review", "groups"),
        )
        if not self.funnel.total_count:
            return "This project has no photos yet. Next: facemill add SOURCE, and then facemill collect"
        lines = [f"{label}: {count:,}. See `facemill {command}`." for count, label, command in notes if count]
        if self.noise:
            lines.append(str(self.noise))
        return "\n".join([str(self.funnel), *lines])


def get_project_status(project: Project) -> ProjectStatus:
    """Compute the status from one snapshot of the catalog, without the cached statistics."""
    with project.catalog.read() as connection:
        counts_by_kind = dict(connection.execute(select(Lookalike.kind, func.count()).group_by(Lookalike.kind)).all())
        return ProjectStatus(
            funnel=compute_funnel(connection),
            merge_count=counts_by_kind.get(LookalikeKind.MERGE, 0),
            overlap_count=counts_by_kind.get(LookalikeKind.OVERLAP, 0),
            uncertain_group_count=connection.scalar(select(func.count()).where(~GroupEstimate.accepted)) or 0,
            noise=audit.estimate_label_noise(connection),
        )
