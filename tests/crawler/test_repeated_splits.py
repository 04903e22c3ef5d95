from itertools import permutations

import pytest
from PIL import Image

from crawler.ingest import sighting_writer
from crawler.registry.add import add_source
from curation.catalog.annotations import iter_annotations
from curation.enums import SplitKind


@pytest.mark.parametrize("batch_size", [1, 2, 100])
def test_add_source_gives_repeated_path_its_latest_split(project, tmp_path, monkeypatch, batch_size):
    monkeypatch.setattr(sighting_writer, "_BATCH_SIZE", batch_size)
    lines = ["path,label,split"]
    for index, splits in enumerate(permutations(("train", "val", "test"))):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{index}.jpg")
        lines += [f"{index}.jpg,Ann Lee,{split}" for split in splits]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    for _ in range(2):
        result = add_source(project, str(tmp_path / "labels.csv"), images=str(tmp_path))
        assert "Listed in several splits, and so counted for the later one: 6 photos." in result.notes
        with project.catalog.read() as connection:
            splits = [(annotation.split, annotation.split_kind) for annotation in iter_annotations(connection)]
        assert splits == [("test", SplitKind.TEST)] * 6
