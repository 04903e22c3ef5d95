"""Applies a model to unaligned photos, for the `embed` and `match` commands."""

from collections import Counter
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curation.arrays import Floats
from curation.config.settings import DetectorName
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from curation.files import atomic, walk
from curation.text.names import escape_undecodable
from trainer.evaluation import models, relation
from trainer.evaluation.photo_embedding import EmbeddingResult, PhotoInput, embed_photos
from trainer.evaluation.protocols.list_files import is_photo
from trainer.evaluation.result import ScorerName

_ROW_GROUP_SIZE = 4096
_VECTOR_TYPE = pa.list_(pa.float32())
_SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        ("embedding", _VECTOR_TYPE),
        ("box", _VECTOR_TYPE),
        ("faces", pa.int32()),
        ("problem", pa.string()),
    ]
)


@dataclass(frozen=True)
class MatchResult:
    """The comparison of two photos. The field names are the keys of the `match` command's JSON output."""

    match: bool
    cosine: float
    threshold: float | None
    faces: tuple[int, int]
    """The number of faces in each photo. The most prominent one is compared."""
    relation: float | None
    """The relation network's score from 0 to 1, or None if the model has none."""
    relation_threshold: float | None
    scorer: ScorerName = "cosine"
    """The score that decides `match`."""

    def __str__(self) -> str:
        verdict = "Same person" if self.match else "Different people"
        scores = [_format_score("cosine", self.cosine, self.threshold)]
        if self.relation is not None:
            relation_text = _format_score("relation score", self.relation, self.relation_threshold)
            scores.insert(0 if self.scorer == "relation" else 1, relation_text)
        lines = [f"{verdict}: {scores[0]}", *(text.capitalize() for text in scores[1:])]
        if max(self.faces) > 1:
            lines.append(
                f"The photos hold {self.faces[0]} and {self.faces[1]} faces; the most prominent were compared."
            )
        return "\n".join(lines)


def _format_score(name: str, score: float, threshold: float | None) -> str:
    return f"{name} {score:.4f}" + ("." if threshold is None else f", threshold {threshold:.4f}.")


def write_embeddings(
    model: str, source: Path, output_path: Path, detector: DetectorName = "yunet"
) -> Counter[str | None]:
    """Write one Parquet row for the photo `source`, or for each photo under that directory.

    Returns the row count for each value of the `problem` column, which is None for a photo that was embedded.
    """
    if output_path.suffix.lower() != ".parquet" or output_path.is_dir():
        raise FacemillError(f"The output must be a file with a name ending in .parquet, not {output_path}.")
    if output_path.exists() and not _is_embeddings_file(output_path):
        raise FacemillError(
            f"{output_path} exists, and `facemill embed` did not write it. Move it, or name another file."
        )
    photo_paths = _list_photos(source)
    if not photo_paths:
        raise FacemillError(f"There are no photos at {source}. Give a photo, or a directory of photos.")
    root = source if source.is_dir() else source.parent
    results = embed_photos(model, [PhotoInput(path) for path in photo_paths], detector)
    schema = _SCHEMA.with_metadata({"model": embedders.get_model_name(model)})
    problem_counts = Counter[str | None]()
    with atomic.stage_private_file(output_path) as temporary_path, pq.ParquetWriter(temporary_path, schema) as writer:
        for batch in batched(zip(results, photo_paths, strict=True), _ROW_GROUP_SIZE):
            rows = [
                vars(result) | {"path": escape_undecodable(path.relative_to(root).as_posix())} for result, path in batch
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))
            problem_counts.update(row["problem"] for row in rows)
    return problem_counts


def match_photos(
    model: str,
    first_path: Path,
    second_path: Path,
    threshold: float | None,
    detector: DetectorName = "yunet",
    scorer: ScorerName = "cosine",
) -> MatchResult:
    """Compare the most prominent faces of two photos by `scorer`. A `threshold` of None uses the model's."""
    load_scorer = relation.load_relation_scorer if scorer == "relation" else relation.try_load_relation_scorer
    relation_scorer = load_scorer(model)
    relation_threshold = relation_scorer.threshold if relation_scorer else None
    if threshold is None:
        threshold = relation_threshold if scorer == "relation" else models.read_threshold(model)
    if threshold is None:
        raise FacemillError(f"The relation model of {model} carries no threshold. Give one with --threshold.")
    first, second = embed_photos(model, [PhotoInput(first_path), PhotoInput(second_path)], detector, keep_crops=True)
    cosine = float(_require_embedding(first_path, first) @ _require_embedding(second_path, second))
    relation_score = None
    if relation_scorer:
        crops = np.stack([result.crop for result in (first, second) if result.crop is not None])
        features = relation.FeatureEmbedder(model)(crops)
        relation_score = float(relation_scorer.score_features(features[:1], features[1:])[0])
    uses_relation = scorer == "relation"
    return MatchResult(
        match=(relation_score if uses_relation and relation_score is not None else cosine) >= threshold,
        cosine=cosine,
        threshold=None if uses_relation else threshold,
        faces=(first.faces, second.faces),
        relation=relation_score,
        relation_threshold=threshold if uses_relation else relation_threshold,
        scorer=scorer,
    )


def _list_photos(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source] if source.exists() else []
    paths = (source / directory / name for directory, names in walk.walk_directory(source) for name in names)
    return [path for path in paths if is_photo(path) and path.is_file()]


def _is_embeddings_file(path: Path) -> bool:
    """Whether `write_embeddings` wrote `path`. Another program that rewrites the table changes its metadata."""
    try:
        schema = pq.read_schema(path)
    except (OSError, pa.ArrowException):
        return False
    return schema.names == _SCHEMA.names and set(schema.metadata or ()) == {b"model"}


def _require_embedding(path: Path, result: EmbeddingResult) -> Floats:
    if result.embedding is None:
        raise FacemillError(f"{path} cannot be compared: {result.problem}. Choose a photo that shows a face clearly.")
    return result.embedding
