"""An export's datasheet (Gebru et al., "Datasheets for Datasets"), from what the catalog held at the freeze."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from curation.datasets.exports.contents import ExportContents, FormatSpec, ValueCounts
from curation.datasets.exports.escaping import escape_control_characters
from curation.datasets.format import MaskKind
from curation.datasets.info import DatasetInfo
from curation.enums import Reason
from curation.review.audit import NoiseEstimate
from curation.text import licenses

PURPOSE = "Training and evaluating face verification, with and without masks."
SENSITIVE = (
    "Faces are biometric data. A photo's licence grants no privacy or personality rights, and publication is not "
    "consent, so each user needs their own legal basis. Do not use the data to identify strangers or watch people."
)
COLLECTION = "Photos came from sources that the operator named. Each kept its address, author and licence where known."
LABELING = (
    "Names are the sources' tags. A face model checked each against the person's other photos, and any decision by a "
    "reviewer outranks it. Faces that still wait for review are left out."
)
BIASES = (
    "Face models err more on some groups of people and under masks, and curation inherits that. People who are often "
    "photographed are over-represented."
)
REPEATS = (
    "To balance the groups, training faces are repeated in proportion to their weights, so a loader needs no weights. "
    "The counts of samples include the repeats."
)
MAINTENANCE = (
    "The dataset changes only when someone is erased from it, which gives it a new hash. Its maintainer's project "
    "records this export and lists it at each erasure. When you are told of one, delete this copy and take a new one."
)
_MAX_TABLE_ROWS = 40


def format_datasheet(contents: ExportContents, spec: FormatSpec, value_counts: ValueCounts) -> str:
    """Return the Markdown of the export's README."""
    info = contents.dataset.info
    model_rows = [(model["use"], model["model"], model["terms"]) for model in info.get("models", ())]
    sections = {
        "Motivation": [
            PURPOSE,
            f"Frozen by Facemill on {info.get('created', 'an unknown date')}, with the hash `{contents.dataset.hash}`.",
        ],
        "Composition": _describe_composition(contents, spec, value_counts["mask"]),
        "Groups": [*_describe_groups(contents), *([REPEATS] if contents.options.repeats else []), BIASES],
        "Collection": [COLLECTION, _format_table(("Source", "Samples"), value_counts["source"].most_common())],
        "Licences": _describe_licenses(contents, value_counts),
        "Preprocessing": [LABELING, *_describe_funnel(info)],
        "Estimated noise": [_describe_noise(info.get("audit"))],
        "Models used": [_format_table(("For", "Model", "Terms"), model_rows)],
        "Uses": [SENSITIVE],
        "Maintenance": [MAINTENANCE, f"Erasures so far: {len(contents.dataset.hashes) - 1}."],
    }
    blocks = [block for title, paragraphs in sections.items() for block in (f"## {title}", *paragraphs)]
    return "\n\n".join([f"# Datasheet: {_format_cell(contents.name)}", *blocks]) + "\n"


def _describe_composition(contents: ExportContents, spec: FormatSpec, mask_counts: Counter[str | None]) -> list[str]:
    person_counts = Counter(person.split for person in contents.people)
    rows = [(split, person_counts[split], count) for split, count in contents.counts.items()]
    size = contents.options.size
    crop_text = f"aligned to ArcFace's template at {size} pixels" if size else "a loose crop at the photo's resolution"
    return [
        _format_table(("Split", "People", "Samples"), rows),
        f"Each sample is one face, {crop_text}, as a JPEG without metadata. "
        f"{mask_counts[MaskKind.REAL]:,} wear a real mask. {mask_counts[MaskKind.SYNTHETIC]:,} are copies with a drawn "
        "mask, whose `original` column names the bare sample. "
        "Nobody is in both the training and the held-out split under one name.",
        spec.layout,
        "`people.csv` lists the people, and `croissant.json` describes the files for programs.",
    ]


def _describe_groups(contents: ExportContents) -> list[str]:
    person_counts = Counter[str | None]()
    sample_counts = Counter[str | None]()
    for person in contents.people:
        person_counts[person.group] += 1
        sample_counts[person.group] += person.sample_count
    group_settings = contents.dataset.info.get("settings", {}).get("groups", {})
    basis = "is declared or follows from nationality"
    if group_settings.get("estimate"):
        basis += ", or a model estimated it"
    disclosure = "`people.csv` gives each person's." if contents.options.groups else "This export has only the totals."
    rows = [(group, count, sample_counts[group]) for group, count in person_counts.most_common()]
    return [
        _format_table(("Group", "People", "Samples"), rows),
        f"A group {basis}, and serves only for balance. {disclosure}",
    ]


def _describe_licenses(contents: ExportContents, value_counts: ValueCounts) -> list[str]:
    counts = Counter[str]()
    for license, count in value_counts["license"].items():
        counts[licenses.normalize_license(license)] += count
    rows = [(name, count, licenses.describe_license_terms(name)) for name, count in counts.most_common()]
    credit = (
        "Names are replaced by pseudonyms, and links to the photos are withheld, as they would give the names away. "
        "Ask the maintainer for them where a licence requires a link. A face can still be recognised."
        if contents.options.pseudonyms
        else "It also links to each photo that came from the web."
    )
    return [
        _format_table(("Licence", "Samples", "Conditions"), rows),
        "`attribution.csv` gives each sample's author and licence, and must stay with the pictures, which are all "
        f"adapted from their photos. {credit}",
    ]


def _describe_funnel(info: DatasetInfo) -> list[str]:
    if not (funnel := info.get("funnel")):
        return []
    rows = [("found", funnel["found"])]
    for state, reasons in funnel["reasons"].items():
        rows += [(f"{state}: {Reason(reason).explanation}", count) for reason, count in reasons.items()]
    rows.append(("kept", funnel["kept"]))
    rows += [(f"then left out {reason}", count) for reason, count in info["left_out"].items()]
    return [_format_table(("Tagged photos, when first frozen", "Count"), rows)]


def _describe_noise(audit: Mapping[str, Any] | None) -> str:
    if not audit:
        return "No random audit was made, so the share of wrong labels is not measured."
    return str(NoiseEstimate(**audit))


def _format_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [" | ".join(map(_format_cell, row)) for row in rows]
    overflow_text = f"\n\nAnd {len(lines) - _MAX_TABLE_ROWS:,} more." if len(lines) > _MAX_TABLE_ROWS else ""
    header_lines = [" | ".join(headers), " | ".join("---" for _ in headers)]
    return "\n".join(f"| {line} |" for line in header_lines + lines[:_MAX_TABLE_ROWS]) + overflow_text


def _format_cell(value: object) -> str:
    """Format `value` for a Markdown table. Markup and URLs are escaped, because the text may come from the web."""
    if isinstance(value, int):
        return f"{value:,}"
    text = " ".join(escape_control_characters(str("unknown" if value is None else value)).split())[:200]
    return re.sub(r"[\\`*_\[\]<>|&~$]|:(?=//)", lambda match: f"&#{ord(match[0])};", text)
