"""MegaFace: FaceScrub's photos, searched for and verified among up to a million distractors."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path, PurePosixPath

import numpy as np

from curation.arrays import Floats
from curation.errors import FacemillError
from curation.text import names
from trainer.evaluation import identification
from trainer.evaluation.embedding_provider import EmbedFunction, MaskMode
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.resampling import Outcomes, Participants
from trainer.evaluation.result import BenchmarkResult
from trainer.evaluation.roc import get_supported_fars
from trainer.evaluation.templates import TemplateSet

_DISTRACTOR_BATCH_SIZE = 50_000
MAX_BYTES = 300_000_000


@dataclass(frozen=True)
class MegaFaceBenchmark:
    views: Sequence[PhotoInput]
    people: Sequence[str]
    distractors: Sequence[str]
    """Paths as strings, since a million `PhotoInput` objects would take half a gigabyte."""

    @property
    def impostor_count(self) -> int:
        return len(self.views) * len(self.distractors)

    def compute_metrics(
        self, embed_views: EmbedFunction, mask_mode: MaskMode, far: Sequence[float] = ()
    ) -> BenchmarkResult:
        view_count = len(self.views)
        template_indices = np.tile(np.arange(view_count), 2)
        is_masked = np.repeat(mask_mode.masked_sides, view_count)
        vectors, rows = TemplateSet.from_views(self.views).embed_templates(embed_views, template_indices, is_masked)
        mates, probes = vectors[rows.reshape(2, -1)]
        labels = np.unique(self.people, return_inverse=True)[1]
        distractor_embeddings = self._embed_distractors(embed_views, mask_mode.masked_sides[0])
        ranks, roc_curve = identification.rank_against_distractors(probes, mates, labels, distractor_embeddings)
        if not roc_curve.impostor_count:
            raise FacemillError("No probe, or no distractor, gave a face. Check --images and --distractor-images.")
        rank_people = identification.list_searching_people(labels)
        return BenchmarkResult(
            identification.compute_rank_metrics(ranks, rank_people)
            | roc_curve.compute_tars(far or get_supported_fars(self.impostor_count)),
            len(ranks),
            undetected=int((ranks == identification.MISSED_RANK).sum()),
            roc=roc_curve.compute_points(),
            cmc=identification.compute_cmc(ranks, len(self.distractors) + 1),
            outcomes=Outcomes(ranks == 1, Participants.from_people(rank_people)),
        )

    def _embed_distractors(self, embed_views: EmbedFunction, mask: bool) -> Iterator[Floats]:
        for paths in batched(self.distractors, _DISTRACTOR_BATCH_SIZE):
            yield from embed_views([PhotoInput(Path(path), mask) for path in paths])


def read_megaface(test: BenchmarkConfig) -> MegaFaceBenchmark:
    """Read the probe and distractor lists, without the entries in the noise lists of `test.noise`."""
    if test.distractors is None:
        raise FacemillError("MegaFace needs --distractors, a list such as megaface_features_list.json_1000000_1.")
    paths, people = _read_json_columns(test.pairs_path, "path", "id")
    (distractor_paths,) = _read_json_columns(test.distractors, "path")
    probes = list(zip(paths, people, strict=True))
    if test.noise:
        noisy_probes = {_get_probe_key(line) for line in _read_noise_list(test.noise / "facescrub_noises.txt")}
        probes = [(path, person) for path, person in probes if _get_probe_key(path) not in noisy_probes]
        noisy_distractors = _read_noise_list(test.noise / "megaface_noises.txt")
        distractor_paths = [
            path for path in distractor_paths if "/".join(path.split("/")[-3:]) not in noisy_distractors
        ]
    if len({person for _, person in probes}) == len(probes) or not distractor_paths:
        raise FacemillError(f"{test.pairs_path} needs two photos of someone, and {test.distractors} a distractor.")
    max_far = identification.MAX_IMPOSTOR_SCORES / (len(probes) * len(distractor_paths))
    if max(test.far, default=0) >= max_far:
        raise FacemillError(
            f"Only the hardest {identification.MAX_IMPOSTOR_SCORES:,} pairs are kept, "
            f"so --far must be under {max_far:.3g} here."
        )
    probe_directory = list_files.ImageDirectory(test.images, "FaceScrub's photos")
    distractor_directory = list_files.ImageDirectory(test.distractor_images, "the distractors", "--distractor-images")
    return MegaFaceBenchmark(
        [PhotoInput(probe_directory.find_photo(path, str(test.pairs_path))) for path, _ in probes],
        [person for _, person in probes],
        [str(distractor_directory.find_photo(path, str(test.distractors))) for path in distractor_paths],
    )


def _read_json_columns(file: Path, *keys: str) -> list[list[str]]:
    try:
        document = json.loads(list_files.read_list_text(file, MAX_BYTES))
        columns = [document[key] for key in keys]
        if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
            return [list(map(str, column)) for column in columns]
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise FacemillError(f"{file} is not one of MegaFace's lists: JSON with one {' and one '.join(keys)} a photo.")


def _read_noise_list(file: Path) -> set[str]:
    return {line.strip() for line in list_files.read_list_text(file).splitlines() if not line.startswith("#")}


def _get_probe_key(path: str) -> str:
    return names.to_name_key(PurePosixPath(path).stem)
