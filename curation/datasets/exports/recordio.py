"""InsightFace's layout: RecordIO files of aligned faces, and a verification pack."""

import pickle
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from curation.datasets.exports import folders, pairs
from curation.datasets.exports.contents import ExportContents, FormatSpec, WrittenSamples
from curation.files.recordio import RecordIOWriter


def write_recordio(directory: Path, contents: ExportContents) -> WrittenSamples:
    people = [person for person in contents.people if person.split == "train"]
    (directory / "property").write_text(f"{len(people)},{contents.options.size},{contents.options.size}")
    if "train" in contents.rows_by_split:
        # Record 0 has the key range of the identity records, and each of those has the key range of its images.
        first_identity_key = contents.counts["train"] + 1
        image_ranges = pairwise(accumulate((person.sample_count for person in people), initial=1))
        with RecordIOWriter(directory / "train.rec") as writer:
            writer.write_record(0, (first_identity_key, first_identity_key + len(people)))
            yield from _write_images(writer, contents, "train")
            for key, image_range in enumerate(image_ranges, first_identity_key):
                writer.write_record(key, image_range)
    if "unlabeled" in contents.rows_by_split:
        with RecordIOWriter(directory / "unlabeled.rec") as writer:
            writer.write_record(0, (contents.counts["unlabeled"] + 1,) * 2)
            yield from _write_images(writer, contents, "unlabeled")
    if "holdout" in contents.rows_by_split:
        yield from _write_holdout(directory, contents)


def _write_images(writer: RecordIOWriter, contents: ExportContents, split: str) -> WrittenSamples:
    for key, record in enumerate(contents.iter_records(contents.rows_by_split[split]), 1):
        writer.write_record(key, (record.label,), record.jpeg)
        yield record, f"{split}.rec/{key}"


def _write_holdout(directory: Path, contents: ExportContents) -> WrittenSamples:
    sampled_pairs = pairs.sample_pairs(contents)
    jpegs = dict.fromkeys(sampled_pairs.ravel().tolist(), b"")
    written_samples = folders.write_split(directory, contents, "holdout")
    for row, (record, relative_path) in zip(contents.rows_by_split["holdout"], written_samples, strict=True):
        if row in jpegs:
            jpegs[row] = record.jpeg
        yield record, relative_path
    pairs.write_pairs_file(directory, contents, sampled_pairs)
    if sampled_pairs.size:
        is_same_person = np.equal(*contents.labels[sampled_pairs.reshape(-1, 2)].T)
        pair_jpegs = [jpegs[row] for row in sampled_pairs.ravel().tolist()]
        with (directory / "holdout.bin").open("wb") as bin_file:
            pickle.dump((pair_jpegs, is_same_person.tolist()), bin_file, protocol=4)


FORMAT = FormatSpec(
    write_recordio,
    "`train.rec`, `train.idx` and `property` are InsightFace's training set, and `unlabeled.rec` has faces with the "
    f"label -1. `holdout/` has one folder per held-out person. {pairs.LAYOUT} `holdout.bin` is those pairs as an "
    "InsightFace verification pack.",
    file_pattern="*.rec",
    media_type="application/x-recordio",
    size=112,
)
