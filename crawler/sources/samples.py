"""Converts the samples of Facemill's own exports and frozen datasets to source items."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from crawler.sources.base import ScanContext, SourceItem
from curation.datasets import format as dataset_format
from curation.enums import MaskKind, SplitKind
from curation.files.tables import sanitize_text
from curation.text import names, plurals

_SHA256_PATTERN = re.compile(r"[\da-f]{64}")
_MASK_KINDS = {dataset_format.MaskKind.NONE.value: MaskKind.NONE, dataset_format.MaskKind.REAL.value: MaskKind.REAL}
_MASKED_COPIES = "copies with a drawn mask, which `freeze` draws again"
_REPEATS = "repeats for balance"
_DOUBTFUL_SAMPLES = "samples that were waiting for review"


class SampleRecord(NamedTuple):
    """The columns of one sample, as an export names them. An absent value is empty."""

    label: str = ""
    name: str = ""
    group: str = ""
    split: str = ""
    subset: str = ""
    mask: str = ""
    repeat_of: str = ""
    photo_sha256: str = ""
    url: str = ""
    """The original's URL. A frozen dataset also has the paths of local originals."""
    page: str = ""
    author: str = ""
    license: str = ""

    @classmethod
    def from_mapping(cls, values: Mapping[str, object]) -> SampleRecord:
        return cls(*(sanitize_text(values.get(name)) for name in cls._fields))


class SampleConverter:
    """Converts the samples of one listing, each face once."""

    def __init__(self, scan_context: ScanContext) -> None:
        self._scan_context = scan_context
        self._labels_by_name_key: dict[str, list[str]] = defaultdict(list)
        self._skipped_counts = Counter[str]()

    def get_person_name(self, label: str, name: str) -> str:
        """Return `name`, with a number from 2 if an earlier label has the same name, so that namesakes stay apart."""
        labels = self._labels_by_name_key[names.to_name_key(name)]
        if label not in labels:
            labels.append(label)
        return name if label == labels[0] else f"{name[: names.MAX_NAME_LENGTH - 10]} ({labels.index(label) + 1})"

    def create_item(self, origin: str, sample: SampleRecord) -> SourceItem | None:
        """Return the item of `sample` without its `version`, or None if the sample is not an accepted original."""
        if skip_reason := _get_skip_reason(sample):
            self._skipped_counts[skip_reason] += 1
            return None
        is_unlabeled = sample.subset == dataset_format.Subset.UNLABELED
        return SourceItem(
            origin,
            () if is_unlabeled else [self.get_person_name(sample.label, sample.name or sample.label)],
            item=sample.url or None,
            author=sample.author or None,
            license=sample.license or None,
            page=sample.page or None,
            split=SplitKind.UNLABELED.value if is_unlabeled else sample.split,
            group=sample.group or None,
            mask=_MASK_KINDS.get(sample.mask),
            original_sha256=sample.photo_sha256 if _SHA256_PATTERN.fullmatch(sample.photo_sha256) else None,
        )

    def report_skipped(self) -> None:
        """Add a note that counts the skipped samples, on the source's first listing."""
        if self._skipped_counts and self._scan_context.is_first_scan:
            total = plurals.format_count(self._skipped_counts.total(), "sample")
            details = "; ".join(f"{reason}: {count:,}" for reason, count in self._skipped_counts.items())
            self._scan_context.notes.append(f"Left out {total} ({details}).")


def _get_skip_reason(sample: SampleRecord) -> str | None:
    if sample.repeat_of:
        return _REPEATS
    if sample.subset == dataset_format.Subset.DOUBTFUL:
        return _DOUBTFUL_SAMPLES
    return _MASKED_COPIES if sample.mask == dataset_format.MaskKind.SYNTHETIC else None
