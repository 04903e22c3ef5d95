"""The outputs of `embed` and `mask` contain biometric data and are outside any project, so they must be private."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curation.errors import FacemillError
from curation.masks.batch.directories import mask_files
from curation.masks.settings import MaskSettings, Recipe
from tests.support import projects
from trainer.inference import write_embeddings


def test_write_embeddings_is_private_and_replaces_only_its_own_output(yunet, tmp_path):
    projects.copy_lfw_people(tmp_path / "in", 1, photo_count=1)
    output_path = tmp_path / "faces.parquet"
    for _ in range(2):
        assert write_embeddings("dlib", tmp_path / "in", output_path) == {None: 1}
    assert output_path.stat().st_mode & 0o077 == 0

    pq.write_table(pq.read_table(output_path).append_column("note", pa.array(["mine"])), output_path)
    with pytest.raises(FacemillError, match="did not write it"):
        write_embeddings("dlib", tmp_path / "in", output_path)
    assert pq.read_table(output_path)["note"].to_pylist() == ["mine"]


def test_mask_files_writes_private_output(yunet, tmp_path):
    projects.copy_lfw_people(tmp_path / "in", 1, photo_count=1)
    (result,) = mask_files(tmp_path / "in", tmp_path / "out", Recipe(MaskSettings(), 0))
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "out", result.output)] == [0, 0]
