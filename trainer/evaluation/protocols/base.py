"""A benchmark's configuration, and the interface that every protocol implements."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from curation.config.loader import require_setting
from curation.errors import FacemillError
from curation.text import names
from trainer.evaluation.embedding_provider import EmbedFunction, MaskMode
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.result import BenchmarkResult
from trainer.evaluation.templates import PairScorer, compute_pair_cosines

_GENERIC_STEMS = ("pairs", "splits", "protocol", "meta", "txts")


@dataclass(frozen=True)
class BenchmarkConfig:
    """The options of `evaluate`, or a `[tests.NAME]` table."""

    name: str = ""
    protocol: str | None = None
    """If None, it is inferred from the file name of `pairs`."""
    pairs: Path | None = None
    images: Path | None = None
    mask: Literal["none", "one", "both"] = "none"
    far: tuple[float, ...] = ()
    groups: Path | None = None
    people: int = 80
    shots: int = 10
    distractors: Path | None = None
    distractor_images: Path | None = None
    noise: Path | None = None

    def __post_init__(self) -> None:
        require_setting(all(1e-12 <= rate <= 1 for rate in self.far), "far", "from 1e-12 to 1", self.far)
        require_setting(self.people >= 2, "people", "2 or more", self.people)
        require_setting(self.shots >= 1, "shots", "1 or more", self.shots)

    @property
    def title(self) -> str:
        """`name`, or else the list's file name. A generic file name is prefixed with its directory's."""
        path = self.pairs or self.images
        if self.name or path is None:
            return self.name
        path = path.absolute()
        is_generic = path.stem.lower() in _GENERIC_STEMS
        return names.escape_for_terminal(f"{path.parent.name}/{path.name}" if is_generic else path.name)

    @property
    def pairs_path(self) -> Path:
        if self.pairs is None:
            raise FacemillError("Give the benchmark's list with --pairs, or several tests with --tests.")
        return self.pairs


@dataclass(frozen=True)
class PairwiseBenchmark:
    """The base class of benchmarks that score each comparison separately, so that any `PairScorer` can serve."""

    score_pairs: PairScorer = field(default=compute_pair_cosines, kw_only=True)


class Benchmark(Protocol):
    """A benchmark whose lists are read and validated. No photo has been decoded yet."""

    @property
    def views(self) -> Sequence[PhotoInput]: ...

    @property
    def people(self) -> Sequence[str]:
        """The names of the test's people; empty if the benchmark has no names."""

    @property
    def impostor_count(self) -> int:
        """The number of different-person pairs in the ROC."""

    def compute_metrics(self, embed_views: EmbedFunction, mask_mode: MaskMode, far: Sequence[float]) -> BenchmarkResult:
        """Embed the photos with `embed_views`, and report TAR at each rate in `far` or at the supported defaults."""
