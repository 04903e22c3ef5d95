import pickle

import pytest

from crawler.registry.add import add_source
from curation.enums import SourceRole
from curation.errors import FacemillError
from curation.faces import align, pipeline
from curation.files import images
from tests.support import projects


def write_flat_directory(path, photos):
    path.mkdir()
    for index, photo in enumerate(photos):
        (path / f"{index}.jpg").write_bytes(photo.read_bytes())


def write_pack(path, photos):
    crops = []
    for photo in photos:
        image, faces = pipeline.find_faces(photo.read_bytes())
        main_face = pipeline.select_main_face(faces, image.pixels)
        crops.append(images.encode_jpeg(align.ARCFACE.crop_face(image.pixels, main_face)))
    path.write_bytes(pickle.dumps((crops * 2, [True] * len(crops))))


@pytest.mark.parametrize(("name", "write_source"), [("flat", write_flat_directory), ("lfw.bin", write_pack)])
def test_curate_excludes_unnamed_test_people_by_face(yunet, project, tmp_path, name, write_source):
    test_people = projects.copy_lfw_people(tmp_path / "photos", 6, photo_count=4)[:2]
    photos = [projects.get_lfw_photo_path(person, index) for person in test_people for index in range(6, 10)]
    write_source(tmp_path / name, photos)
    projects.add_and_collect(project, tmp_path / "photos")
    projects.add_and_collect(project, tmp_path / name, SourceRole.TEST)
    rows = projects.run_curation(project, near_duplicates=False)
    excluded = {key for key, row in rows.items() if row["reason"] == "test_overlap"}
    assert excluded == {f"{person}/{index}.jpg" for person in test_people for index in range(4)}
    assert sum(key.startswith(name) for key in rows) == len(photos)


def test_add_source_refuses_damaged_pack(project, tmp_path):
    (tmp_path / "weights.bin").write_bytes(b"not a pickle")
    with pytest.raises(FacemillError, match="not a verification pack"):
        add_source(project, str(tmp_path / "weights.bin"), SourceRole.TEST)
