import numpy as np
import pytest
from PIL import Image
from sqlalchemy import select

from crawler.collect import collect_sources
from crawler.registry.add import add_source
from crawler.settings import CollectSettings
from curation.catalog.tables.analysis import FaceRow
from curation.enums import Reason
from curation.faces import pipeline
from curation.faces.align import ARCFACE
from tests.support import projects

pytestmark = pytest.mark.usefixtures("yunet")


def list_face_points(project):
    with project.catalog.read() as connection:
        return np.stack(connection.scalars(select(FaceRow.points)).all()).reshape(-1, 5, 2)


def test_curation_selects_face_in_box_of_label_file(project, tmp_path):
    first_name, second_name = projects.copy_lfw_people(tmp_path / "in", 2, photo_count=1)
    pair = Image.new("RGB", (400, 250))
    pair.paste(Image.open(tmp_path / "in" / first_name / "0.jpg"))
    pair.paste(Image.open(tmp_path / "in" / second_name / "0.jpg").resize((150, 150)), (250, 0))
    pair.save(tmp_path / "in/pair.jpg")
    (tmp_path / "in/labels.csv").write_text("path,label,x,y,w,h\npair.jpg,Ann,280,30,90,90\n")
    add_source(project, str(tmp_path / "in/labels.csv"))
    collect_sources(project, CollectSettings())
    assert projects.run_curation(project)["in/pair.jpg"]["box"][0] > 250

    (tmp_path / "in/labels.csv").write_text("path,label,x,y,w,h\npair.jpg,Ann,60,50,130,150\n")
    collect_sources(project, CollectSettings())
    assert projects.run_curation(project)["in/pair.jpg"]["box"][2] < 250


def test_curation_takes_aligned_crops_as_they_are(project, tmp_path):
    first_name, _ = projects.copy_lfw_people(tmp_path / "in", 2, photo_count=4)
    for path in (tmp_path / "in").glob("*/*.jpg"):
        image, faces = pipeline.find_faces(path.read_bytes())
        Image.fromarray(ARCFACE.crop_face(image.pixels, pipeline.select_main_face(faces, image.pixels))).save(path)
    Image.new("RGB", (112, 112), "gray").save(tmp_path / "in" / first_name / "blank.jpg")
    assert "aligned crops" in str(add_source(project, str(tmp_path / "in")))
    collect_sources(project, CollectSettings())
    rows = projects.run_curation(project)
    assert [path for path, row in rows.items() if row["reason"] is Reason.NO_FACE] == [f"{first_name}/blank.jpg"]
    assert np.allclose(list_face_points(project), [ARCFACE.template] * 8)

    add_source(project, str(tmp_path / "in"), aligned=False)
    projects.run_curation(project)
    assert np.abs(list_face_points(project) - ARCFACE.template).max() > 1


def test_add_does_not_take_resized_photos_as_aligned(project, tmp_path):
    projects.copy_lfw_people(tmp_path / "in", 2, photo_count=2)
    for path in (tmp_path / "in").glob("*/*.jpg"):
        Image.open(path).resize((112, 112)).save(path)
    assert "aligned crops" not in str(add_source(project, str(tmp_path / "in")))
    assert "Warning" in str(add_source(project, str(tmp_path / "in"), aligned=True))
