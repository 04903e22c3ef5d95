"""False matches and group estimates per group, on every second photo of the UTKFace sample.

The other half, starting with the first photo, was used to choose the method and its thresholds.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.label_trials import create_parser, open_label_trials
from curation.arrays import RowView
from curation.catalog.faces import load_embedding_matrix
from curation.config.settings import GroupSettings
from curation.groups import siglip
from curation.groups.voting import aggregate_group_votes
from curation.labels.classification import LabelCalibration, LabelOutcome, classify_labels, fit_calibration
from curation.labels.clustering import TrustLevel
from curation.labels.scoring import LabelEvidence, PersonScorer, build_cohorts, score_labels
from curation.matching.cohort_prior import to_euclidean_distance
from curation.matching.score_normalization import Cohort
from curation.steps.groups import EstimateGroupsStep
from curation.verdicts.label_inputs import build_label_inputs
from curation.verdicts.records import get_most_prominent

GROUP_DIRECTORIES = [f"utkface/{name}" for name in ("Asian", "Black", "Indian", "White")]
"""Each is added alone, as one person: `add` finds no people in their parent, and drops untagged photos."""
PROJECT_COUNT = 40
MATCHED_RATE = 0.0025


def compute_false_match_rates(scores, groups, weights):
    """Each group's false-match rate among its own pairs, at the threshold that gives 1% over all those pairs."""
    pairs = []
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        first, second = rows[np.array(np.triu_indices(len(rows), 1))]
        pairs.append((scores[first, second], weights[first] * weights[second]))
    threshold = np.quantile(
        np.concatenate([pair_scores for pair_scores, _ in pairs]),
        0.99,
        weights=np.concatenate([pair_weights for _, pair_weights in pairs]),
        method="inverted_cdf",
    )
    return np.array([np.average(pair_scores > threshold, weights=pair_weights) for pair_scores, pair_weights in pairs])


def measure_balanced_groups(vectors, prior, groups, group_names):
    """Print each group's false-match rate for raw and normalized scores, and the ratio of highest to lowest."""
    person_ids = np.arange(len(vectors))
    normalized_faces = Cohort(vectors, person_ids, prior).compute_stats(vectors, person_ids)
    rng = np.random.default_rng(0)
    for title, scores in (
        ("raw distance", -to_euclidean_distance(vectors @ vectors.T)),
        ("normalised", normalized_faces.compute_scores(normalized_faces)[0]),
    ):
        group_rates = compute_false_match_rates(scores, groups, np.ones(len(groups)))
        rates_text = ", ".join(f"{name} {rate:.2%}" for name, rate in zip(group_names, group_rates, strict=True))
        print(f"{title}, at 1% overall: {rates_text}")
    bootstrap_rates = [compute_false_match_rates(scores, groups, rng.poisson(1, len(groups))) for _ in range(200)]
    low, high = np.percentile([rates.max() / rates.min() for rates in bootstrap_rates], [2.5, 97.5])
    rate_ratio = group_rates.max() / group_rates.min()
    print(f"  worst over best: {rate_ratio:.2f} (95% interval {low:.2f} to {high:.2f}, resampling faces)")


def load_group_faces(trials, is_tuning):
    """Return every second photo's (item, main face), their embeddings, their group indices and the groups' names."""
    photos = [(path, item) for path, item in list(trials.items.items())[0 if is_tuning else 1 :: 2] if item.candidates]
    group_names, groups = np.unique([path.parent.name for path, _ in photos], return_inverse=True)
    pairs = [(item, get_most_prominent(item.candidates)) for _, item in photos]
    return pairs, trials.load_embeddings([item for item, _ in pairs]), groups, group_names.tolist()


def fit_reference_calibration(options):
    """Return the calibration of lfw/shallow's people, as if 40% of tags were wrong. UTKFace has no identities."""
    with open_label_trials(options, "lfw/shallow") as trials:
        items = [item for item in trials.items.values() if item.candidates]
        pairs = [(item, face) for item in items if not (face := get_most_prominent(item.candidates)).masked]
        candidates, cohorts = build_label_inputs(pairs, trials.load_embeddings(items), {}, {})
    evidence = LabelEvidence.create_empty(len(pairs))
    score_labels(candidates, cohorts, evidence)
    return LabelCalibration(replace(fit_calibration(candidates, evidence).model, correct_rate=0.6))


def select_candidates(candidates, rows, person_ids):
    """Return the unmasked `LabelCandidates` of `rows`, under `person_ids`."""
    return replace(
        candidates,
        person_ids=person_ids,
        identity_ids=person_ids,
        duplicate_group_ids=rows,
        vectors=RowView(candidates.vectors.matrix, candidates.vectors.rows[rows]),
        masked=np.zeros(len(rows), bool),
        difficulties=candidates.difficulties[rows],
        trust=np.full(len(rows), TrustLevel.WEB),
        upper_row=np.full(len(rows), -1),
    )


def score_strangers(candidates, samples, groups, majority):
    """Score same-group strangers against single photos, in projects of 150 people of whom 90% are `majority`.

    Returns the strangers' rows and their `LabelEvidence`.
    """
    rng = np.random.default_rng(0)
    stranger_rows = []
    results = []
    for _ in range(PROJECT_COUNT):
        rows = np.concatenate(
            [
                rng.choice(np.flatnonzero(groups == group), 135 if group == majority else 5, replace=False)
                for group in np.unique(groups)
            ]
        )
        cohort = build_cohorts(select_candidates(candidates, rows, rows), samples, None).full_face
        for row in [*rows[groups[rows] != majority], *rows[groups[rows] == majority][:25]]:
            face_rows = np.append(np.setdiff1d(np.flatnonzero(groups == groups[row]), rows), row)
            person = select_candidates(candidates, face_rows, np.full(len(face_rows), row))
            faces = cohort.normalize_faces(person.vectors[:], person.identity_ids)
            scores = PersonScorer(person, cohort, np.arange(len(face_rows)), faces).score_against(face_rows == row)
            stranger_rows.append(face_rows[:-1])
            results.append(np.stack([scores.score, scores.lower_bound, scores.novelty, scores.support])[:, :-1])
    score, lower_bound, novelty, support = np.concatenate(results, axis=1)
    evidence = LabelEvidence.create_empty(len(score))
    evidence = replace(evidence, score=score, lower_bound=lower_bound, novelty=novelty, support=support)
    return np.concatenate(stranger_rows), evidence


def measure_group_pairings(options):
    """Print how often a stranger of a person's own group is kept, for each group in projects of each majority.

    UTKFace shows a few people twice, which dominates very low rates. So the rates are also printed at the threshold
    that keeps MATCHED_RATE of the majority's strangers.
    """
    calibration = fit_reference_calibration(options)
    with open_label_trials(options, *GROUP_DIRECTORIES) as trials:
        pairs, embeddings, groups, group_names = load_group_faces(trials, options.tuning)
    candidates, _ = build_label_inputs(pairs, embeddings, {}, {})
    print("UTKFace: strangers kept, against one photo of a person of their group")
    worst_ratios = defaultdict(float)
    for majority, majority_name in enumerate(group_names):
        rows, evidence = score_strangers(candidates, embeddings.samples, groups, majority)
        strangers = select_candidates(candidates, rows, np.arange(len(rows)))
        classification = classify_labels(strangers, evidence, calibration, options.strictness)
        threshold = np.quantile(classification.keep_margin[groups[rows] == majority], 1 - MATCHED_RATE)
        for title, is_kept in (
            ("as curated", classification.outcome == LabelOutcome.KEEP),
            (f"at {MATCHED_RATE:.2%} for the majority", classification.keep_margin > threshold),
        ):
            rates = np.bincount(groups[rows], is_kept) / np.bincount(groups[rows])
            ratio = np.delete(rates, majority).max() / rates[majority] if rates[majority] else np.inf
            worst_ratios[title] = max(worst_ratios[title], ratio)
            rates_text = ", ".join(f"{name} {rate:.3%}" for name, rate in zip(group_names, rates, strict=True))
            print(f"  90% {majority_name}, {title}: {rates_text}; worst over the majority {ratio:.1f}")
    print("  worst pairing: " + ", ".join(f"{ratio:.1f} times {title}" for title, ratio in worst_ratios.items()))


def measure_group_estimates(trials, face_ids, vectors, prior, groups, group_names):
    """Print the fraction of group estimates that are accepted without review, and their accuracy."""
    descriptions = siglip.get_group_descriptions(GroupSettings(tuple(group_names)))
    trials.executor.run_step(EstimateGroupsStep(trials.project.store, "groups", face_ids, descriptions))
    with trials.project.catalog.read() as connection:
        probabilities = load_embedding_matrix(connection, "groups", face_ids)
    group_votes = list(aggregate_group_votes(probabilities, vectors, np.arange(len(vectors)), prior).values())
    is_accepted = np.array([vote.accepted for vote in group_votes])
    is_correct = np.array([vote.group_index for vote in group_votes]) == groups
    for name, rows in [("all", groups >= 0), *((name, groups == group) for group, name in enumerate(group_names))]:
        print(
            f"estimates, {name}: {is_accepted[rows].mean():.1%} skip review, "
            f"and {is_correct[rows & is_accepted].mean():.1%} of those are right"
        )


def main():
    options = create_parser(__doc__).parse_args()
    measure_group_pairings(options)
    with open_label_trials(options, *GROUP_DIRECTORIES) as trials:
        pairs, embeddings, groups, group_names = load_group_faces(trials, options.tuning)
        faces = [face for _, face in pairs]
        vectors = embeddings.full_face[[face.row for face in faces]]
        print(f"{len(faces)} faces")
        measure_balanced_groups(vectors, embeddings.cohort_prior, groups, group_names)
        measure_group_estimates(
            trials, [face.id for face in faces], vectors, embeddings.cohort_prior, groups, group_names
        )


if __name__ == "__main__":
    main()
