"""The webly paper's few-shot protocol: classify query photos among N people with K support photos each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Ints
from curation.errors import FacemillError
from curation.faces.embedding.embedders import normalize_vectors
from trainer.evaluation import identification
from trainer.evaluation.embedding_provider import EmbedFunction, MaskMode
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig, PairwiseBenchmark
from trainer.evaluation.resampling import Outcomes, Participants
from trainer.evaluation.result import BenchmarkResult, Metric
from trainer.evaluation.templates import TemplateSet

EPISODE_COUNT = 10


@dataclass(frozen=True)
class Episode:
    supports: Ints
    """(people, shots) indices into the benchmark's views."""
    queries: Ints
    query_labels: Ints
    """Each query's row in `supports`."""
    people: Ints
    """The person of each row of `supports`, as an index that all episodes share."""


@dataclass(frozen=True)
class FewShotBenchmark(PairwiseBenchmark):
    views: Sequence[PhotoInput]
    people: Sequence[str]
    episodes: Sequence[Episode]
    impostor_count: int = 0

    def compute_metrics(
        self, embed_views: EmbedFunction, mask_mode: MaskMode, far: Sequence[float] = ()
    ) -> BenchmarkResult:
        """Classify each query by the nearest mean of a person's supports. A query without a face counts as wrong."""
        index_groups = [indices for episode in self.episodes for indices in (episode.supports.ravel(), episode.queries)]
        sizes = list(map(len, index_groups))
        is_masked = np.repeat(mask_mode.masked_sides * len(self.episodes), sizes)
        vectors, rows = TemplateSet.from_views(self.views).embed_templates(
            embed_views, np.concatenate(index_groups), is_masked
        )
        row_groups = np.split(rows, np.cumsum(sizes[:-1]))
        ranks = []
        episode_metrics = []
        for episode, supports, queries in zip(self.episodes, row_groups[::2], row_groups[1::2], strict=True):
            prototypes = normalize_vectors(np.nansum(vectors[supports.reshape(episode.supports.shape)], axis=1))
            query_indices, labels = np.indices((len(queries), len(prototypes)))
            scores = self.score_pairs(
                np.concatenate([prototypes, vectors[queries]]), labels.ravel(), len(prototypes) + query_indices.ravel()
            ).reshape(labels.shape)
            is_mate = labels == episode.query_labels[:, None]
            ranks.append(identification.compute_ranks(scores[is_mate], np.where(is_mate, np.nan, scores)))
            predictions = np.where(np.isnan(scores[:, 0]), len(prototypes), scores.argmax(axis=1))
            episode_metrics.append(score_predictions(predictions, episode.query_labels))
        all_ranks = np.concatenate(ranks)
        participants = Participants.from_people(np.concatenate([episode.people for episode in self.episodes]))
        query_people = np.concatenate([episode.people[episode.query_labels] for episode in self.episodes])
        values = {name: np.concatenate([metrics[name] for metrics in episode_metrics]) for name in episode_metrics[0]}
        outcomes = Outcomes(values.pop("accuracy"), Participants.from_people(query_people))
        return BenchmarkResult(
            {"accuracy": Metric.from_outcomes(outcomes.values, outcomes.participants)}
            | {name: Metric.from_outcomes(per_person, participants) for name, per_person in values.items()},
            len(all_ranks),
            "queries",
            undetected=int((all_ranks == identification.MISSED_RANK).sum()),
            cmc=identification.compute_cmc(all_ranks, len(self.episodes[0].supports)),
            outcomes=outcomes,
        )


def score_predictions(predictions: Ints, labels: Ints) -> dict[str, NDArray[Any]]:
    """Return accuracy for each query, and precision, recall and F1 for each person.

    A prediction above the highest label means that no person was predicted.
    """
    label_counts = np.bincount(labels)
    is_correct = predictions == labels
    true_positives = np.bincount(labels, is_correct)
    prediction_counts = np.bincount(predictions, minlength=len(label_counts))[: len(label_counts)]
    return {
        "accuracy": is_correct,
        "precision": true_positives / np.maximum(prediction_counts, 1),
        "recall": true_positives / label_counts,
        "F1": 2 * true_positives / (prediction_counts + label_counts),
    }


def read_few_shot(test: BenchmarkConfig) -> FewShotBenchmark:
    """Sample `EPISODE_COUNT` episodes from `test.images`, with a fixed seed so that every model gets the same ones."""
    root = list_files.ImageDirectory(test.images, "a directory for each person").root
    photos_by_person = list_files.list_photos_by_person(root)
    eligible_photos = {name: photos for name, photos in photos_by_person.items() if len(photos) > test.shots}
    if len(eligible_photos) < test.people:
        raise FacemillError(
            f"The few-shot protocol needs {test.people} people with over {test.shots} photos each, and {root} has "
            f"{len(eligible_photos)}. Lower --people or --shots."
        )
    views = [PhotoInput(photo) for photos in eligible_photos.values() for photo in photos]
    photo_counts = list(map(len, eligible_photos.values()))
    indices_by_person = np.split(np.arange(len(views)), np.cumsum(photo_counts[:-1]))
    rng = np.random.default_rng(0)
    episodes = []
    for _ in range(EPISODE_COUNT):
        people = rng.permutation(len(indices_by_person))[: test.people]
        shuffled_indices = [rng.permutation(indices_by_person[person]) for person in people]
        query_indices = [indices[test.shots :] for indices in shuffled_indices]
        query_labels = np.repeat(np.arange(len(query_indices)), list(map(len, query_indices)))
        supports = np.stack([indices[: test.shots] for indices in shuffled_indices])
        episodes.append(Episode(supports, np.concatenate(query_indices), query_labels, people))
    return FewShotBenchmark(views, list(eligible_photos), episodes)
