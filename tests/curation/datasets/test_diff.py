import json
from dataclasses import replace

from curation.datasets.diff import diff_datasets
from curation.datasets.format import Subset
from tests.support.synthetic_datasets import generate_samples, write_synthetic_dataset


def test_diff_matches_faces_regardless_of_label(project, facemill):
    new_samples = []
    for sample in generate_samples(["Ann", "Bo", "Cy", "Di"]):
        if sample.name == "Cy":
            original = sample.original and sample.original.replace("-3-", "-2-")
            new_samples.append(replace(sample, label=1, key=sample.key.replace("-3-", "-2-"), original=original))
        elif sample.name == "Bo" and not sample.original:
            new_samples.append(replace(sample, subset=Subset.CLEAN))
        elif sample.name not in ("Ann", "Bo"):
            new_samples.append(sample)
    old_samples = generate_samples(["Ann", "Bo", "Cy"])
    old_dataset = write_synthetic_dataset(project, "a", old_samples, {"settings": {"freeze": {"seed": 0, "stages": 4}}})
    write_synthetic_dataset(project, "b", new_samples, {"settings": {"freeze": {"seed": 1, "stages": 4}}})
    result = json.loads(facemill("-C", project.root, "diff", "a", "b", "--json").stdout)
    assert (result["added"], result["removed"]) == ({"Di": 6}, {"Ann": 6})
    assert (result["people_added"], result["people_removed"]) == (["Di"], ["Ann"])
    assert (result["changed"], result["settings"]) == ({"mask": 1, "subset": 1}, {"freeze.seed": [0, 1]})
    assert "are the same" in diff_datasets(old_dataset.directory, old_dataset.directory).format_lines()[0]
