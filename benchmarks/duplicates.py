"""The recall of `curate` on edited copies injected into lfw/deep and MFR2, compared with a perceptual hash."""

import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from app.services import stages
from benchmarks.image_edits import EDITS, encode_jpeg
from benchmarks.projects import create_collected_project, parse_faces_and_embedder
from curation.catalog.funnel import iter_photo_records
from curation.enums import Reason
from curation.matching import union_find

COPIES_PER_EDIT = 150
MAX_HASH_DISTANCE = 10


def compute_perceptual_hash(path):
    """Return the 64-bit DCT hash (pHash) of the image at `path`, as an (8, 8) boolean array."""
    thumbnail = Image.open(path).convert("L").resize((32, 32), Image.Resampling.LANCZOS)
    low_frequencies = cv2.dct(np.asarray(thumbnail, np.float32))[:8, :8]
    return low_frequencies > np.median(low_frequencies)


def measure_duplicate_recall(photo_directory, settings):
    """Print the recall for each edit, and the originals that `curate` groups with each other."""
    originals = sorted(photo_directory.glob("*/*"))
    rng = np.random.default_rng(0)
    copies_per_edit = min(COPIES_PER_EDIT, len(originals) // len(EDITS))
    with tempfile.TemporaryDirectory() as temporary_directory:
        injected_copies = {}
        for row, edit in zip(rng.permutation(len(originals)), list(EDITS) * copies_per_edit, strict=False):
            original = originals[row]
            copy = Path(temporary_directory).resolve() / original.parent.name / f"{original.stem}-{edit}.jpg"
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(encode_jpeg(EDITS[edit](Image.open(original).convert("RGB"), rng)))
            injected_copies[str(copy)] = str(original), edit
        phash_counts = Counter(
            edit
            for copy, (original, edit) in injected_copies.items()
            if (compute_perceptual_hash(copy) != compute_perceptual_hash(original)).sum() <= MAX_HASH_DISTANCE
        )
        with create_collected_project(photo_directory, Path(temporary_directory)) as project:
            stages.curate_project(project, settings)
            with project.catalog.read() as connection:
                rows = {row["origin"]: row for row in iter_photo_records(connection)}

    cluster_roots = union_find.find_component_roots(
        (row["id"], row["other"]) for row in rows.values() if row["reason"] is Reason.DUPLICATE
    )
    group_ids = {origin: cluster_roots.get(row["id"], row["id"]) for origin, row in rows.items()}
    detected_counts = Counter(
        edit for copy, (original, edit) in injected_copies.items() if group_ids[copy] == group_ids[original]
    )
    for edit in EDITS:
        recall = detected_counts[edit] / copies_per_edit
        print(f"{edit:>13}: {recall:.1%} found (pHash {phash_counts[edit] / copies_per_edit:.1%})")
    copy_count = len(injected_copies)
    total_recall = detected_counts.total() / copy_count
    print(f"Of {copy_count:,}: {total_recall:.1%} found (pHash {phash_counts.total() / copy_count:.1%})")
    original_kept_count = sum(rows[copy]["reason"] is Reason.DUPLICATE for copy in injected_copies)
    print(f"The original is the one kept for {original_kept_count / detected_counts.total():.1%} of those found.")
    group_sizes = Counter(group_ids[str(path)] for path in originals)
    print(f"Originals called copies of each other: {len(originals) - len(group_sizes)} of {len(originals):,}")
    grouped_originals = [path for path in originals if group_sizes[group_ids[str(path)]] > 1]
    for path in sorted(grouped_originals, key=lambda path: group_ids[str(path)]):
        print(" ", path.name)


def main():
    faces_directory, settings = parse_faces_and_embedder(__doc__)
    for name in ("lfw/deep", "mfr2/images"):
        print(name)
        measure_duplicate_recall(faces_directory / name, settings)


if __name__ == "__main__":
    main()
