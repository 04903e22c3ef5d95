"""`audit` on 10,000 photos with planted wrong labels, copies and leaks, beside cleanlab and imagededup."""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet

from benchmarks.planted_dataset import plan_dataset, write_dataset
from curation.audit.records import DOUBTFUL_LABEL_REASONS, WRONG_LABEL_REASONS
from curation.faces import model_registry
from curation.matching.union_find import find_component_roots

PEER_SCRIPT = Path(__file__).parent / "peers" / "audit_chain.py"
PEER_STEPS = ("embedding", "imagededup", "cleanlab", "cleanlab_knn")
PEER_PACKAGES = "'cleanlab[datalab]' imagededup onnxruntime opencv-python-headless"


class Timing(NamedTuple):
    wall_seconds: float
    cpu_seconds: float


def time_command(command, environment=None):
    """Run `command`. The CPU time includes the worker processes that it waits for."""
    start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    start_time = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if result.returncode:
        sys.exit(result.stderr)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds
    return Timing(time.perf_counter() - start_time, cpu_seconds)


def run_peers(work_directory, peer_python, embedder):
    """Return each step's timing, and leave its result in `work_directory`. Results that are there are reused."""
    timings_path = work_directory / "peer_timings.json"
    if timings_path.exists():
        return {step: Timing(*values) for step, values in json.loads(timings_path.read_text()).items()}
    dataset_directory = work_directory / "dataset"
    parquet_path = work_directory / "embeddings.parquet"
    command = [sys.executable, "-m", "app", "embed", embedder, dataset_directory, parquet_path]
    timings = {"facemill embed": time_command(command)}
    table = pyarrow.parquet.read_table(parquet_path, columns=["path", "embedding"]).drop_null().to_pydict()
    np.savez(work_directory / "embeddings.npz", paths=table["path"], vectors=np.float32(table["embedding"]))
    # The peers get every core: `benchmarks` has limited this process's threads.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.endswith(("_THREADS", "_THREADS_NUM", "PYTHONPATH"))
    }
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    detector = model_registry.locate_model(model_registry.YUNET)
    for step in PEER_STEPS:
        timings[step] = time_command([peer_python, PEER_SCRIPT, step, work_directory, detector, embedder], environment)
    timings_path.write_text(json.dumps(timings))
    return timings


def print_score(task, tool, correct_count, flagged_count, planted_count):
    precision = f"{correct_count / flagged_count:.1%}" if flagged_count else "-"
    recall = f"{correct_count / planted_count:.1%}"
    print(f"| {task} ({planted_count:,}) | {tool} | {correct_count:,} | {recall} | {precision} |")


def score_sets(task, planted, flagged_by_tool):
    for tool, flagged in flagged_by_tool.items():
        print_score(task, tool, len(flagged & planted), len(flagged), len(planted))


def group_linked_paths(pairs):
    """Return the connected components of `pairs` of paths."""
    paths = sorted({path for pair in pairs for path in pair})
    indices = {path: index for index, path in enumerate(paths)}
    roots = find_component_roots((indices[first], indices[second]) for first, second in pairs)
    components = defaultdict(list)
    for path, index in indices.items():
        components[roots.get(index, index)].append(path)
    return list(components.values())


def score_copies(photos, pairs_by_tool):
    """A set of n linked files flags n - 1 of them. As many are correct as share their original with another."""
    planted_count = sum(photo.edits is not None for photo in photos.values())
    for tool, pairs in pairs_by_tool.items():
        components = group_linked_paths(pairs)
        correct_count = sum(len(paths) - len({photos[path].original for path in paths}) for paths in components)
        print_score("Copies", tool, correct_count, sum(len(paths) - 1 for paths in components), planted_count)


def to_leaks(photos, pairs):
    """Return the training label and the test label of each of `pairs` of paths that spans both splits."""
    labels_by_split = ({photos[path].split: photos[path].label for path in pair} for pair in pairs)
    return {(labels["train"], labels["test"]) for labels in labels_by_split if len(labels) == 2}


def pair_by_key(keys_by_path):
    """Return every pair of paths that have the same key, other than None."""
    paths_by_key = defaultdict(list)
    for path, key in keys_by_path.items():
        if key is not None:
            paths_by_key[key].append(path)
    return [pair for paths in paths_by_key.values() for pair in product(paths, paths) if pair[0] < pair[1]]


def print_scores(photos, rows, peer_results):
    """Print the recall and precision of the audit's verdict `rows` and of the peers."""
    print("| Planted | Tool | Found | Recall | Precision |\n|---|---|---|---|---|")
    wrong_paths = {row["path"] for row in rows if row["reason"] in WRONG_LABEL_REASONS}
    doubtful_paths = {row["path"] for row in rows if row["reason"] in DOUBTFUL_LABEL_REASONS}
    predicted_labels = peer_results["cleanlab"]["predicted_labels"]
    flagged_paths = {
        "`audit`": wrong_paths,
        "`audit`, with the doubtful": wrong_paths | doubtful_paths,
        "cleanlab, logistic regression": set(predicted_labels),
        "cleanlab, `predicted_neq_given`": set(peer_results["cleanlab"]["misclassified_paths"]),
        "cleanlab, nearest neighbors": set(peer_results["cleanlab_knn"]["predicted_labels"]),
    }
    score_sets("Wrong labels", {path for path, photo in photos.items() if photo.is_wrong}, flagged_paths)

    copy_pairs = {
        "`audit`": pair_by_key({row["path"]: row["copy_set"] for row in rows}),
        "imagededup": peer_results["imagededup"]["pairs"],
        "cleanlab": peer_results["cleanlab"]["pairs"],
    }
    copy_pairs["imagededup and cleanlab"] = copy_pairs["imagededup"] + copy_pairs["cleanlab"]
    score_copies(photos, copy_pairs)

    planted_pairs = pair_by_key({path: photo.identity for path, photo in photos.items() if not photo.is_wrong})
    shared_labels = to_leaks(photos, pair_by_key({path: photo.label for path, photo in photos.items()}))
    paths_by_label = {photo.label: path for path, photo in photos.items()}
    audit_pairs = pair_by_key({row["path"]: row["label"] for row in rows if "label" in row["leak"]})
    audit_pairs += [(row["path"], row["other_path"]) for row in rows if row["reason"] == "test_overlap"]
    confused_pairs = [(path, paths_by_label[label]) for path, label in predicted_labels.items()]
    duplicate_leaks = shared_labels | to_leaks(photos, copy_pairs["imagededup and cleanlab"])
    flagged_leaks = {
        "`audit`": to_leaks(photos, audit_pairs + copy_pairs["`audit`"]),
        "Equal labels, and both peers' copies": duplicate_leaks,
        "The same, with cleanlab's predicted labels": duplicate_leaks | to_leaks(photos, confused_pairs),
    }
    score_sets("People in both splits", to_leaks(photos, planted_pairs), flagged_leaks)

    linked_paths = {path for pair in copy_pairs["`audit`"] for path in pair}
    missed_edits = Counter(photo.edits for path, photo in photos.items() if photo.edits and path not in linked_paths)
    print("\nCopies that `audit` misses:", {"+".join(edits): count for edits, count in missed_edits.most_common()})


def print_timings(audit_timing, peer_timings):
    print("\n| Command | Wall time | CPU time |\n|---|---|---|")
    for name, timing in {"facemill audit": audit_timing, **peer_timings}.items():
        print(f"| {name} | {timing.wall_seconds:.1f} s | {timing.cpu_seconds:.1f} s |")
    for embedding_step in ("embedding", "facemill embed"):
        chain_timing = np.sum([peer_timings[step] for step in (embedding_step, "cleanlab", "imagededup")], axis=0)
        wall_ratio, cpu_ratio = chain_timing / audit_timing
        print(
            f"Against {embedding_step}, cleanlab and imagededup: {wall_ratio:.2f} times as fast, CPU {cpu_ratio:.2f}."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", help=f"the Python of an environment with {PEER_PACKAGES}")
    parser.add_argument("--faces", type=Path, default=Path("../shared/faces"))
    parser.add_argument("--embedder", type=Path, default=Path("../shared/models/mobilefacenet.onnx"))
    parser.add_argument("--development", action="store_true", help="a small set of other people, with another seed")
    parser.add_argument(
        "--keep", type=Path, help="a directory in which to keep the dataset and reuse the peers' results"
    )
    options = parser.parse_args()
    photos = plan_dataset(options.faces.resolve(), options.development)
    embedder = options.embedder.resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = (options.keep or Path(temporary_directory)).resolve()
        dataset_directory = work_directory / "dataset"
        output_directory = work_directory / "audit"
        if not dataset_directory.exists():
            write_dataset(photos, dataset_directory)
        peer_timings = run_peers(work_directory, options.peer_python, embedder)
        shutil.rmtree(output_directory, ignore_errors=True)
        arguments = ["audit", dataset_directory, "--embedder", embedder, "--out", output_directory]
        audit_timing = time_command([sys.executable, "-m", "app", *arguments])
        rows = pyarrow.parquet.read_table(output_directory / "verdicts.parquet").to_pylist()
        peer_results = {step: json.loads((work_directory / f"{step}.json").read_text()) for step in PEER_STEPS}
    print(f"{len(photos):,} photos under {len({photo.label for photo in photos.values()}):,} labels.\n")
    print_scores(photos, rows, peer_results)
    print_timings(audit_timing, peer_timings)


if __name__ == "__main__":
    main()
