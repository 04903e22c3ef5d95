"""Verification on a list of pairs, which most protocols reduce to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from curation.arrays import Bools, Floats, Ints
from curation.errors import FacemillError
from curation.files import tables
from curation.matching import union_find
from curation.text import names
from trainer.evaluation import accuracy, roc
from trainer.evaluation.embedding_provider import EmbedFunction, MaskMode
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols.base import PairwiseBenchmark
from trainer.evaluation.resampling import Outcomes, Participants
from trainer.evaluation.result import BenchmarkResult, Metric
from trainer.evaluation.templates import TemplateSet
from trainer.lineage import normalize_name

_MIN_NAME_AGREEMENT = 0.9
_ROSTER_LAYOUT = tables.TableSchema({"name": ("person", "identity"), "group": ("race", "ethnicity")}, lambda _: None)


@dataclass(frozen=True)
class TemplatePairs:
    """Pairs of indices into `templates`, each labeled as one person or two."""

    templates: TemplateSet
    first_indices: Ints
    second_indices: Ints
    is_same: Bools

    @property
    def views(self) -> Sequence[PhotoInput]:
        return self.templates.views

    @property
    def impostor_count(self) -> int:
        return int((~self.is_same).sum())

    def infer_people(self) -> Ints:
        """Return a person id for each template. Templates that same-person pairs connect get the same id."""
        edges = zip(self.first_indices[self.is_same].tolist(), self.second_indices[self.is_same].tolist(), strict=True)
        roots = union_find.find_component_roots(edges)
        template_count = self.templates.template_indices.max() + 1
        return np.array([roots.get(template, template) for template in range(template_count)])


@dataclass(frozen=True)
class PairListBenchmark(TemplatePairs, PairwiseBenchmark):
    folds: Ints
    people: Sequence[str] = ()
    """The name of each template's person."""
    groups: Sequence[str] = ()
    """The group of each pair, or "" for none."""

    @cached_property
    def names_match_labels(self) -> bool:
        """Whether `people` agrees with `is_same`. It does not if the names come from paths that are not people's."""
        if not self.people:
            return False
        ids = np.unique(self.people, return_inverse=True)[1]
        has_same_name = ids[self.first_indices] == ids[self.second_indices]
        return bool((has_same_name == self.is_same).mean() >= _MIN_NAME_AGREEMENT)

    @cached_property
    def participants(self) -> Participants:
        ids = np.unique(self.people, return_inverse=True)[1] if self.names_match_labels else self.infer_people()
        return Participants(ids[self.first_indices], ids[self.second_indices])

    def compute_scores(self, embed_views: EmbedFunction, mask_mode: MaskMode) -> Floats:
        """Return each pair's score, or NaN if no face was found on one of its sides."""
        is_masked = np.repeat(mask_mode.masked_sides, len(self.is_same))
        vectors, rows = self.templates.embed_templates(
            embed_views, np.concatenate([self.first_indices, self.second_indices]), is_masked
        )
        return self.score_pairs(vectors, *rows.reshape(2, -1))

    def compute_metrics(
        self, embed_views: EmbedFunction, mask_mode: MaskMode, far: Sequence[float] = ()
    ) -> BenchmarkResult:
        scores = self.compute_scores(embed_views, mask_mode)
        is_same = self.is_same
        groups = np.array(self.groups or [""] * len(is_same))
        is_correct = accuracy.compute_correctness(scores, is_same, self.folds)
        threshold = accuracy.find_best_threshold(scores, is_same)
        participants = self.participants
        roc_curve = roc.RocCurve.from_scores(
            scores[is_same], scores[~is_same], None, participants[is_same], participants[~is_same]
        )
        base_metrics = {"accuracy": Metric.from_outcomes(is_correct, participants)}
        base_metrics |= roc.compute_precision_recall(is_correct, is_same, participants)
        return BenchmarkResult(
            base_metrics
            | roc_curve.compute_tars(far or roc.get_supported_fars(self.impostor_count))
            | self._compute_group_accuracies(scores, groups),
            len(is_same),
            threshold=threshold,
            undetected=int(np.isnan(scores).sum()),
            roc=roc_curve.compute_points(),
            groups=roc.compute_group_error_rates(scores, is_same, groups, threshold, participants),
            outcomes=Outcomes(is_correct, participants),
        )

    def _compute_group_accuracies(self, scores: Floats, groups: np.ndarray) -> dict[str, Metric]:
        """Return each group's accuracy at thresholds fitted to that group, as RFW's results are published."""
        accuracies = {}
        for group in filter(None, np.unique(groups).tolist()):
            in_group = groups == group
            is_same = self.is_same[in_group]
            folds = self.folds[in_group]
            if min(len(np.unique(folds[is_same])), len(np.unique(folds[~is_same]))) > 1:
                correct = accuracy.compute_correctness(scores[in_group], is_same, folds)
                accuracies[f"accuracy, {group}"] = Metric.from_outcomes(correct, self.participants[in_group])
        if len(accuracies) > 1:
            std = float(np.std([metric.value for metric in accuracies.values()], ddof=1))
            accuracies["standard deviation of the groups' accuracy"] = Metric(std, None)
        return accuracies

    def assign_groups(self, roster_path: Path) -> "PairListBenchmark":
        """Return a copy with the groups from a table of `name` and `group`. A pair's people must share the group."""
        spellings: dict[str, str] = {}
        groups_by_person: dict[str, str] = {}
        for _, row in tables.read_table(roster_path, _ROSTER_LAYOUT, lambda *_: None):
            group = spellings.setdefault(names.to_name_key(row.get("group", "")), row.get("group", ""))
            groups_by_person[normalize_name(row["name"])] = group
        template_groups = np.array([groups_by_person.get(normalize_name(person), "") for person in self.people])
        if not any(template_groups):
            raise FacemillError(
                f"{roster_path} gives none of the test's people a group. It needs `name` and `group` columns."
            )
        first_groups = template_groups[self.first_indices]
        second_groups = template_groups[self.second_indices]
        return replace(self, groups=np.where(first_groups == second_groups, first_groups, "").tolist())


def build_pair_benchmark(
    file: Path,
    pair_views: Sequence[PhotoInput],
    is_same: Sequence[bool] | Bools,
    get_person: Callable[[Path], str] | None,
    folds: Sequence[int] | Ints | None = None,
) -> PairListBenchmark:
    """Build the benchmark of the list `file`, in which each distinct photo is one template.

    `pair_views` has each pair's two photos consecutively. `get_person` gives a photo's person from its path. Without
    `folds`, the folds are stratified.
    """
    indices_by_view: dict[PhotoInput, int] = {}
    view_indices = [indices_by_view.setdefault(view, len(indices_by_view)) for view in pair_views]
    first, second = np.array(view_indices, np.int64).reshape(-1, 2).T
    labels = np.array(is_same, bool)
    people = [get_person(view.path) for view in indices_by_view] if get_person else []
    templates = TemplateSet.from_views(list(indices_by_view))
    return PairListBenchmark(templates, first, second, labels, resolve_folds(file, labels, folds), people)


def validate_pair_labels(file: Path, is_same: Bools) -> Bools:
    """Return `is_same`. Raises FacemillError unless it has at least two pairs of each class."""
    if min(is_same.sum(), (~is_same).sum()) < 2:
        raise FacemillError(
            f"{file} has {is_same.sum()} same-person and {(~is_same).sum()} different-person pairs, and a test needs "
            "at least 2 of each."
        )
    return is_same


def resolve_folds(file: Path, is_same: Bools, folds: Sequence[int] | Ints | None) -> Ints:
    """Validate `is_same`, and return `folds` if there are several, or else stratified folds."""
    validate_pair_labels(file, is_same)
    return np.array(folds) if folds is not None and len(set(folds)) > 1 else accuracy.assign_stratified_folds(is_same)


def require_even_line_count(file: Path, line_count: int) -> None:
    if line_count % 2:
        raise FacemillError(f"{file} must have two lines a pair, but it has {line_count:,}. Copy the whole list again.")


def get_person_from_directory(photo: Path) -> str:
    return photo.parent.name


def get_person_from_filename(photo: Path) -> str:
    """Return `Ann_Lee` for `Ann_Lee_0001.jpg`, or the directory's name if the stem has no underscore."""
    return photo.stem.rpartition("_")[0] or photo.parent.name
