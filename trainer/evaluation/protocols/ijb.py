"""IJB-B and IJB-C as InsightFace packages them: templates of photos and frames, verified and searched."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Bools, Floats, Ints
from curation.errors import FacemillError
from trainer.evaluation import identification
from trainer.evaluation.embedding_provider import EmbedFunction, MaskMode
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.pair_list import TemplatePairs, validate_pair_labels
from trainer.evaluation.resampling import Outcomes, Participants
from trainer.evaluation.result import BenchmarkResult, Metric
from trainer.evaluation.roc import RocCurve, count_allowed, format_rate_label, get_supported_fars
from trainer.evaluation.templates import TemplateSet, compute_pair_cosines

MAX_PAIR_BYTES = 500_000_000

_HEADLINE_RATE = 1e-4
_PAIRS_SUFFIX = "_template_pair_label.txt"


@dataclass(frozen=True)
class TemplateList:
    """A gallery, or the probes."""

    template_indices: Ints
    labels: Ints


@dataclass(frozen=True)
class IjbBenchmark(TemplatePairs):
    template_lists: Sequence[TemplateList]
    """The probes, then each gallery; or none, without the lists for 1:N."""
    people: Sequence[str] = ()

    def compute_metrics(
        self, embed_views: EmbedFunction, mask_mode: MaskMode, far: Sequence[float] = ()
    ) -> BenchmarkResult:
        mask_reference, mask_probe = mask_mode.masked_sides
        index_groups = [
            self.first_indices,
            self.second_indices,
            *(template_list.template_indices for template_list in self.template_lists),
        ]
        group_masks = [mask_reference, mask_probe]
        group_masks += [mask_reference if index else mask_probe for index in range(len(self.template_lists))]
        is_masked = np.repeat(group_masks, list(map(len, index_groups)))
        vectors, rows = self.templates.embed_templates(embed_views, np.concatenate(index_groups), is_masked)
        first, second, *search_row_groups = np.split(rows, np.cumsum(list(map(len, index_groups[:-1]))))
        scores = compute_pair_cosines(vectors, first, second)
        participants = Participants.from_people(self.infer_people()[self.first_indices[self.is_same]])
        roc_curve = RocCurve.from_scores(scores[self.is_same], scores[~self.is_same], genuine_participants=participants)
        rates = sorted(far or get_supported_fars(self.impostor_count), key=lambda rate: rate != _HEADLINE_RATE)
        tars = roc_curve.compute_tars(rates)
        headline_rate = next((rate for rate in rates if format_rate_label(rate) in tars), 0)
        threshold = roc_curve.get_threshold(count_allowed(headline_rate, roc_curve.impostor_count))
        accepted = scores[self.is_same] > threshold
        tars = tars or {"TAR without a false match": Metric.from_outcomes(accepted, participants)}
        search_metrics, cmc = (
            self._evaluate_identification([vectors[group_rows] for group_rows in search_row_groups])
            if search_row_groups
            else ({}, [])
        )
        return BenchmarkResult(
            tars | search_metrics,
            len(scores),
            undetected=int(np.isnan(scores).sum()),
            roc=roc_curve.compute_points(),
            cmc=cmc,
            outcomes=Outcomes(accepted, participants),
        )

    def _evaluate_identification(self, vectors: list[Floats]) -> tuple[dict[str, Metric], list[tuple[int, float]]]:
        """Return the 1:N metrics and the CMC, given the `vectors` of each of `template_lists`.

        Ranks are reported for the merged galleries and for each gallery alone, where the other galleries' people are
        the open-set impostors.
        """
        probes, *galleries = vectors
        probe_labels, *gallery_labels = (template_list.labels for template_list in self.template_lists)
        merged_ranks = identification.search_gallery(
            probes, probe_labels, np.concatenate(galleries), np.concatenate(gallery_labels)
        )
        gallery_results = [
            identification.search_gallery(probes, probe_labels, *gallery)
            for gallery in zip(galleries, gallery_labels, strict=True)
        ]
        metrics = identification.compute_rank_metrics(merged_ranks.ranks, merged_ranks.people)
        metrics |= identification.compute_rank_metrics(
            np.concatenate([result.ranks for result in gallery_results]),
            np.concatenate([result.people for result in gallery_results]),
            ", galleries apart",
        )
        roc_curves = [result.open_set_roc for result in gallery_results if len(result.ranks)]
        rates = [
            roc_curve.compute_tars(get_supported_fars(roc_curve.impostor_count), "TPIR at FPIR")
            for roc_curve in roc_curves
        ]
        for name in (name for name in rates[0] if all(name in gallery_rates for gallery_rates in rates)):
            estimates = [(gallery_rates[name].value, *(gallery_rates[name].interval or ())) for gallery_rates in rates]
            value, low, high = np.mean(estimates, 0).tolist()
            metrics[name] = Metric(value, (low, high))
        return metrics, identification.compute_cmc(merged_ranks.ranks, sum(map(len, galleries)))


def read_ijb(test: BenchmarkConfig) -> IjbBenchmark:
    """Read IJB-B or IJB-C. `test.pairs` is the list of template pairs, or the `meta` directory that holds it."""
    file = test.pairs_path
    if file.is_dir():
        file = min(file.glob(f"*{_PAIRS_SUFFIX}"), default=file)
    if not file.name.endswith(_PAIRS_SUFFIX):
        raise FacemillError(f"Give --pairs the file ijbb{_PAIRS_SUFFIX} or ijbc{_PAIRS_SUFFIX}, not {file}.")
    meta_directory = file.parent
    prefix = file.name.removesuffix(_PAIRS_SUFFIX)
    image_directory = list_files.ImageDirectory(test.images or meta_directory.resolve().parent / "loose_crop", "1.jpg")
    templates, template_ids = _read_templates(meta_directory, prefix, image_directory)
    template_lists = [
        _read_template_list(path, template_ids)
        for list_name in ("probe_mixed", "gallery_*")
        for path in sorted(meta_directory.glob(f"{prefix}_1N_{list_name}.csv"))
    ]
    if template_lists and not (
        (meta_directory / f"{prefix}_1N_probe_mixed.csv").exists()
        and any(np.isin(template_lists[0].labels, gallery.labels).any() for gallery in template_lists[1:])
    ):
        raise FacemillError(
            f"1:N needs {prefix}_1N_probe_mixed.csv and its people's galleries in {meta_directory}, or neither."
        )
    return IjbBenchmark(templates, *read_template_pairs(file, template_ids), template_lists)


def pool_templates(
    views: Sequence[PhotoInput], view_template_ids: Ints, media_ids: Ints, scores: Floats
) -> tuple[TemplateSet, Ints]:
    """Return the templates of `views`, and their sorted ids.

    A face is weighted by its detector score, divided by the number of frames from the same medium.
    """
    template_ids, template_indices = np.unique(view_template_ids, return_inverse=True)
    _, media_indices, frame_counts = np.unique(
        (template_indices << 32) + media_ids, return_inverse=True, return_counts=True
    )
    return TemplateSet(views, template_indices, (scores / frame_counts[media_indices]).astype(np.float32)), template_ids


def _read_templates(
    meta_directory: Path, prefix: str, image_directory: list_files.ImageDirectory
) -> tuple[TemplateSet, Ints]:
    landmark_rows = list_files.iter_rows(
        meta_directory / f"{prefix}_name_5pts_score.txt", "p" + 11 * "f", "1.jpg x y x y x y x y x y 0.99"
    )
    landmarks_by_name = {name: tuple(map(float, cells)) for _, (name, *cells) in landmark_rows}
    views: list[PhotoInput] = []
    id_pairs: list[tuple[int, int]] = []
    scores: list[float] = []
    media_rows = list_files.iter_rows(meta_directory / f"{prefix}_face_tid_mid.txt", "pnn", "1.jpg 1 69544")
    for location, (name, template_id, media_id) in media_rows:
        if name not in landmarks_by_name:
            raise FacemillError(f"{location} names {name}, which {prefix}_name_5pts_score.txt does not have.")
        views.append(PhotoInput(image_directory.find_photo(name, location), points=landmarks_by_name[name][:10]))
        id_pairs.append((list_files.parse_integer(template_id), list_files.parse_integer(media_id)))
        scores.append(landmarks_by_name[name][10])
    template_ids, media_ids = np.array(id_pairs).T
    return pool_templates(views, template_ids, media_ids, np.array(scores, np.float32))


def read_template_pairs(file: Path, template_ids: Ints) -> tuple[Ints, Ints, Bools]:
    """Return each pair's two indices into the sorted `template_ids`, and whether it is a same-person pair."""
    if file.stat().st_size > MAX_PAIR_BYTES:
        raise FacemillError(f"{file} is over the limit of {MAX_PAIR_BYTES:,} bytes. Split it.")
    try:
        with warnings.catch_warnings(action="ignore"):  # an empty file warns, and is refused below for having no pairs
            first, second, labels = np.loadtxt(file, np.int32, usecols=(0, 1, 2), ndmin=2, encoding="utf-8-sig").T
    except ValueError as error:
        raise FacemillError(f"The rows of {file} must be like `1 11065 1`: {error}") from error
    return (
        _find_template_indices(first, template_ids, file),
        _find_template_indices(second, template_ids, file),
        validate_pair_labels(file, labels != 0),
    )


def _read_template_list(file: Path, template_ids: Ints) -> TemplateList:
    rows = list_files.iter_rows(file, "nn*", "TEMPLATE_ID,SUBJECT_ID,...")
    labels_by_template = {list_files.parse_integer(cells[0]): list_files.parse_integer(cells[1]) for _, cells in rows}
    return TemplateList(
        _find_template_indices(np.array(list(labels_by_template)), template_ids, file),
        np.array(list(labels_by_template.values())),
    )


def _find_template_indices(requested_ids: NDArray[np.integer], template_ids: Ints, file: Path) -> Ints:
    indices = np.searchsorted(template_ids, requested_ids).clip(max=len(template_ids) - 1)
    if len(unknown_ids := requested_ids[template_ids[indices] != requested_ids]):
        raise FacemillError(f"{file} names the template {unknown_ids[0]}, which has no photos in face_tid_mid.txt.")
    return indices.astype(np.int32)
