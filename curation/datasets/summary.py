"""Summary counts of a plan, and the text that `freeze` and `curriculum` print."""

from collections import Counter
from dataclasses import asdict
from typing import cast

from curation.datasets.candidates import NO_PERSON_ID, is_in_curriculum
from curation.datasets.format import FrozenDataset, MaskKind
from curation.datasets.info import DatasetInfo, GroupSummary, PlanSummary
from curation.datasets.plan import DatasetPlan
from curation.text.plurals import format_count, format_person_count, format_photo_count


def summarize_plan(plan: DatasetPlan) -> PlanSummary:
    """Count the people and faces of `plan`, without masked copies."""
    entries = plan.entries
    training_ids = set(entries.person[~entries.is_holdout].tolist()) - {NO_PERSON_ID}
    holdout_ids = set(entries.person[entries.is_holdout].tolist()) - {NO_PERSON_ID}
    return {
        "people": len(training_ids),
        "subsets": Counter(entries.subset[~entries.is_holdout]),
        "holdout": {"people": len(holdout_ids), "photos": int(entries.is_holdout.sum())},
        "groups": {group: cast(GroupSummary, asdict(report)) for group, report in plan.group_reports.items()},
        "unknown_group": len(training_ids - plan.group_by_person.keys()),
        "stage_order": plan.stage_order,
        "left_out": plan.excluded_counts,
    }


def describe_dataset(dataset: FrozenDataset) -> str:
    info = dataset.info
    holdout = info["holdout"]
    subsets = ", ".join(f"{count:,} {subset}" for subset, count in sorted(info["subsets"].items()))
    mask_counts = Counter(info["masks"])
    failed_mask_count = mask_counts.total() - mask_counts[MaskKind.REAL] - mask_counts[MaskKind.SYNTHETIC]
    lines = [
        f"Dataset {dataset.directory.name}: {len(dataset):,} samples, hash {dataset.hash[:16]}, in {dataset.directory}",
        f"  Training: {format_person_count(info['people'])}; {subsets}",
        f"  Held out: {format_person_count(holdout['people'])}, {format_photo_count(holdout['photos'])}",
        f"  Masks: {mask_counts[MaskKind.SYNTHETIC]:,} synthetic copies, {mask_counts[MaskKind.REAL]:,} real"
        + (f"; {failed_mask_count:,} faces could not be masked well" if failed_mask_count else ""),
        *(f"  Left out: {format_count(count, 'face')} {reason}" for reason, count in info["left_out"].items()),
    ]
    return "\n".join([*lines, *_describe_balance(info)])


def describe_stages(plan: DatasetPlan) -> str:
    photo_counts = Counter(plan.entries.stage[is_in_curriculum(plan.entries)].tolist())
    stage_count = len(plan.stage_order)
    return "\n".join(
        f"Stage {stage + 1}: {format_photo_count(photo_counts[stage])}, difficulty {difficulty + 1} of {stage_count}"
        for stage, difficulty in enumerate(plan.stage_order)
    )


def _describe_group(group: str, report: GroupSummary) -> str:
    line = (
        f"  {group}: {report['people']:,} of {format_person_count(report['people_before'])}, "
        f"{report['photos']:,} of {format_photo_count(report['photos_before'])}, weight {report['weight']:.2f}"
    )
    if report["people_short"] or report["photos_short"]:
        people_text = format_person_count(report["people_short"])
        line += f"; short of {people_text} and {format_photo_count(report['photos_short'])}"
    return line


def _describe_balance(info: DatasetInfo) -> list[str]:
    if not any(report["people"] for report in info["groups"].values()):
        return [
            "  Not balanced: nobody has a group. Give `facemill people` a roster with a group or nationality column, "
            "or set estimate = true under [groups] in facemill.toml."
        ]
    lines = [_describe_group(group, report) for group, report in info["groups"].items()]
    if info["unknown_group"]:
        lines.append(f"  unknown: {format_person_count(info['unknown_group'])}, all kept")
    if len(info["removed"]) > 1:
        for group, counts in info["removed"].items():
            percentages = [
                f"{count / counts['found']:.1%} {reason}"
                for reason, count in counts.items()
                if reason not in ("found", "kept")
            ]
            lines.append(f"  Of {counts['found']:,} found for {group}: {', '.join(percentages) or 'all kept'}")
    return lines
