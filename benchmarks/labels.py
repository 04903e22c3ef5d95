"""Injects strangers under the names of CFP, ROF and LFW, and measures what curation keeps, queues and drops."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import cycle, pairwise

import numpy as np
from PIL import Image
from sklearn.cluster import DBSCAN

from benchmarks import fairness
from benchmarks.label_trials import build_tagged_items, create_parser, open_label_trials
from curation.enums import PhotoState
from curation.faces.embedding.embedders import DLIB_MODEL_NAME
from curation.steps.duplicates import find_duplicate_pairs
from curation.verdicts import duplicates
from curation.verdicts.records import get_most_prominent

DBSCAN_RADIUS = 0.5 / 1.41
"""dlib's usual 0.5, for unit vectors: its descriptors are about 1.41 long."""
NAMED_CFP_PEOPLE = 30
"""Of 50. The other 20 people's photos are the strangers, which makes them 40%."""
MIN_TUNING_PHOTOS = 4


def format_states(states):
    """Describe a Counter of `PhotoState` values."""
    return ", ".join(
        f"{states[state] / states.total():.1%} {state}"
        for state in (PhotoState.KEPT, PhotoState.REVIEW, PhotoState.DROPPED)
    )


def measure_profiles(options):
    """Print the verdict rates among 50 people of CFP: with 40% strangers, and with all tags right."""
    first_number = 301 if options.tuning else 351
    with open_label_trials(options, "cfp-labels") as trials:
        items = {
            path: replace(item, person_id=int(path.parents[1].name))
            for path, item in trials.items.items()
            if 0 <= int(path.parents[1].name) - first_number < 50
        }
        poses = {item.photo_id: path.parent.name for path, item in items.items()}
        counts = defaultdict(Counter)
        for seed in range(4 * options.seeds):
            rng = np.random.default_rng(seed)
            named_ids = (first_number + rng.permutation(50)[:NAMED_CFP_PEOPLE]).tolist()
            genuine_items = [item for item in items.values() if item.person_id in named_ids]
            strangers = [item for item in items.values() if item.person_id not in named_ids]
            injected_pairs = list(zip((strangers[row] for row in rng.permutation(len(strangers))), cycle(named_ids)))
            for kind, group in zip(
                ("true", "stranger"), trials.check_labels(genuine_items, injected_pairs), strict=True
            ):
                for item in group:
                    counts[kind, poses[item.photo_id]][item.state] += 1
        clean_items, _ = trials.check_labels(list(items.values()), [])
    total_states = sum(counts.values(), Counter())
    genuine_kept = counts["true", "frontal"][PhotoState.KEPT] + counts["true", "profile"][PhotoState.KEPT]
    print(
        f"CFP {first_number} to {first_number + 49}, 40% strangers: {genuine_kept / total_states[PhotoState.KEPT]:.2%} "
        f"pure, {total_states[PhotoState.REVIEW] / total_states.total():.1%} of all queued"
    )
    for (kind, pose), states in sorted(counts.items(), reverse=True):
        print(f"  {states.total():,} verdicts on {kind} {pose} faces: {format_states(states)}")
    clean_states = Counter(item.state for item in clean_items if poses[item.photo_id] == "profile")
    print(f"  with all tags right, {clean_states.total()} profiles: {format_states(clean_states)}")


def remove_duplicates(trials):
    """Return `trials.items` without the photos that `curate` drops as copies of another."""
    items = [
        replace(item, face=get_most_prominent(item.candidates)) for item in trials.items.values() if item.candidates
    ]
    pairs = find_duplicate_pairs(
        trials.project, trials.model_name, items, trials.load_embeddings(items), trials.executor
    )
    for item in items:
        item.set_verdict(PhotoState.KEPT)
    for members in duplicates.group_duplicates(items, pairs):
        duplicates.resolve_duplicates(members)
    duplicate_ids = {item.tag_id for item in items if item.state is PhotoState.DROPPED}
    return {path: item for path, item in trials.items.items() if item.tag_id not in duplicate_ids}


def measure_masked(options):
    """Print the verdict rates on ROF in five folds, injecting each fold's masked photos under the others' names.

    Every second person, starting with the first, is for tuning.
    """
    tuning_names = sorted(path.name for path in (options.faces / "rof").iterdir())[::2]
    with open_label_trials(options, "rof", "rmfrd") as trials:
        items = remove_duplicates(trials)
        if options.tuning:
            items = {path: item for path, item in items.items() if path.parent.name in (*tuning_names, "rmfrd")}
        halves = {
            item.photo_id: "tuning" if path.parent.name in tuning_names else "report"
            for path, item in items.items()
            if not path.name.startswith("bare") and Image.open(path).width >= 48
        }
        rof = [item for path, item in items.items() if path.parent.name != "rmfrd"]
        rmfrd = [item for path, item in items.items() if path.parent.name == "rmfrd" and item.photo_id in halves]
        person_ids = sorted({item.person_id for item in rof})
        counts = defaultdict(Counter)
        for seed in range(2 * options.seeds):
            rng = np.random.default_rng(seed)
            for held_out_ids in np.array_split(rng.permutation(person_ids), 5):
                genuine_items = [item for item in rof if item.person_id not in held_out_ids]
                held_out_items = [item for item in rof if item.person_id in held_out_ids and item.photo_id in halves]
                strangers = held_out_items + [rmfrd[row] for row in rng.choice(len(rmfrd), 40, replace=False)]
                assigned_ids = rng.choice(np.setdiff1d(person_ids, held_out_ids), len(strangers)).tolist()
                genuine_results, stranger_results = trials.check_labels(
                    genuine_items, list(zip(strangers, assigned_ids, strict=True))
                )
                for kind, group in (
                    ("true masked faces", genuine_results),
                    ("strangers from ROF", stranger_results[: len(held_out_items)]),
                ):
                    for item in group:
                        if item.photo_id in halves:
                            counts[f"{kind}, {halves[item.photo_id]} half"][item.state] += 1
                            counts[f"{kind}, all"][item.state] += 1
                counts["strangers from RMFRD"].update(item.state for item in stranger_results[len(held_out_items) :])
    scored_items = [item for item in rof if item.photo_id in halves]
    faceless_counts = Counter(halves[item.photo_id] for item in scored_items if not item.candidates)
    print(f"ROF: {len(scored_items)} masked photos at least 48 pixels wide, without copies")
    print(f"  dropped for having no face: {dict(faceless_counts)}")
    for kind, states in sorted(counts.items()):
        print(f"  {states.total():,} verdicts on {kind}: {format_states(states)}")


def run_dbscan(items, embeddings):
    """Return the tag ids in each person's largest DBSCAN cluster, using each photo's most prominent face."""
    items_by_person = defaultdict(list)
    kept_tag_ids = set()
    for item in items:
        if item.candidates:
            items_by_person[item.person_id].append(item)
    for person_items in items_by_person.values():
        vectors = embeddings.full_face[[get_most_prominent(item.candidates).row for item in person_items]]
        clusters = DBSCAN(DBSCAN_RADIUS, min_samples=2).fit_predict(vectors)
        largest_cluster = np.bincount(clusters[clusters >= 0], minlength=1).argmax()
        kept_tag_ids |= {
            item.tag_id for item, cluster in zip(person_items, clusters, strict=True) if cluster == largest_cluster
        }
    return kept_tag_ids


def measure_lfw(options):
    """Print the results for lfw/deep with strangers from lfw/test, or for tuning, within lfw/shallow."""
    with open_label_trials(options, *(["lfw/shallow"] if options.tuning else ["lfw/deep", "lfw/test"])) as trials:
        photo_counts = Counter(item.person_id for item in trials.items.values())
        genuine_items = []
        strangers = []
        for path, item in trials.items.items():
            is_named = photo_counts[item.person_id] >= MIN_TUNING_PHOTOS if options.tuning else path.parts[-3] == "deep"
            (genuine_items if is_named else strangers).append(item)
        for noise_rate in (0.4, 0.6, 0.8):
            measure_noise_rate(trials, genuine_items, strangers, noise_rate, options.seeds)


def measure_noise_rate(trials, genuine_items, impostors, noise_rate, seed_count):
    """Inject `impostors` as `noise_rate` of the photos of each person of `genuine_items`, and print the results."""
    counts = Counter()
    confidences = []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        injected_pairs = [
            (impostors[row], person)
            for person, photo_count in Counter(item.person_id for item in genuine_items).items()
            for row in rng.choice(len(impostors), round(photo_count * noise_rate / (1 - noise_rate)), replace=False)
        ]
        genuine_results, impostor_results = trials.check_labels(genuine_items, injected_pairs)
        dbscan_tag_ids = set()
        if trials.model_name == DLIB_MODEL_NAME:
            dbscan_items = build_tagged_items(genuine_items, injected_pairs)
            dbscan_tag_ids = run_dbscan(dbscan_items, trials.load_embeddings(dbscan_items))
        for kind, group in (("true", genuine_results), ("stranger", impostor_results)):
            counts.update({kind: len(group), (kind, "dbscan"): sum(item.tag_id in dbscan_tag_ids for item in group)})
            counts.update((kind, item.state) for item in group)
        confidences += [
            (item.score, kind)
            for kind, group in ((1, genuine_results), (0, impostor_results))
            for item in group
            if item.score is not None
        ]
        counts["bystander"] += sum(
            item.state is PhotoState.KEPT and item.face is not get_most_prominent(original_item.candidates)
            for item, original_item in zip(genuine_results, genuine_items, strict=True)
        )
    print_purity(counts, noise_rate, seed_count)
    if noise_rate == 0.4:
        print_calibration(confidences)


def print_purity(counts, noise_rate, seed_count):
    """Print the purity and recall of Facemill and of DBSCAN, from the `counts` of `measure_noise_rate`."""
    genuine_count = counts["true"]
    impostor_count = counts["stranger"]
    print(
        f"LFW, {noise_rate:.0%} strangers: {genuine_count:,} true faces and {impostor_count:,} strangers "
        f"over {seed_count} seeds"
    )
    genuine_kept = counts["true", PhotoState.KEPT]
    impostors_kept = counts["stranger", PhotoState.KEPT]
    queued_count = counts["true", PhotoState.REVIEW] + counts["stranger", PhotoState.REVIEW]
    purity = (genuine_kept - counts["bystander"]) / (genuine_kept + impostors_kept)
    print(
        f"  Facemill: {purity:.3%} pure ({impostors_kept} strangers and "
        f"{counts['bystander']} faces other than the central one kept), "
        f"{genuine_kept / genuine_count:.2%} of true faces kept, "
        f"{(genuine_kept + counts['true', PhotoState.REVIEW]) / genuine_count:.2%} kept or queued, "
        f"{queued_count / (genuine_count + impostor_count):.2%} of all queued"
    )
    if dbscan_kept := counts["true", "dbscan"]:
        dbscan_purity = dbscan_kept / (dbscan_kept + counts["stranger", "dbscan"])
        print(f"  DBSCAN:   {dbscan_purity:.3%} pure, {dbscan_kept / genuine_count:.2%} of true faces kept")


def print_calibration(confidences):
    """Print the mean confidence and the accuracy in each bin of the (confidence, is_correct) pairs."""
    predicted, is_correct = np.array(confidences).T
    for low, high in pairwise((0, 0.01, 0.1, 0.5, 0.9, 0.99, 1.01)):
        rows = (low <= predicted) & (predicted < high)
        if not rows.any():
            continue
        summary = f"{predicted[rows].mean():.2%} stated, {is_correct[rows].mean():.2%} right"
        print(f"  confidence from {low}: {rows.sum():,} faces, {summary}")


MEASUREMENTS = {
    "cfp": measure_profiles,
    "rof": measure_masked,
    "lfw": measure_lfw,
    "groups": fairness.measure_group_pairings,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=MEASUREMENTS)
    parser.add_argument("--seeds", type=int, default=5, help="LFW's trials; ROF has twice as many, and CFP four times")
    options = parser.parse_args()
    for name in options.only:
        MEASUREMENTS[name](options)


if __name__ == "__main__":
    main()
