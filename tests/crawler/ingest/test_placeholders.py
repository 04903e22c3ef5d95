from PIL import Image, ImageDraw

from app.demo.orl_faces import list_orl_faces
from tests.support.sample_sources import make_photo_urls


def test_reject_placeholders_fails_repeated_graphic_and_keeps_repeated_photo(project, server, add_urls, run_collect):
    sign = Image.new("RGB", (300, 200), "lightgrey")
    ImageDraw.Draw(sign).text((40, 90), "This photo is no longer available", "black")
    sign.save(path := project.root.parent / "sign.jpg")
    face = list_orl_faces()["volunteer 01"][0].read_bytes()
    server.routes = dict.fromkeys(make_photo_urls(3, "/sign"), path.read_bytes()) | dict.fromkeys(
        make_photo_urls(3, "/face"), face
    )
    add_urls(*server.routes)
    report = run_collect()
    assert (report.stored_count, report.failure_counts) == (3, {"placeholder": 3})
    assert [path.read_bytes() for path in project.store.root.glob("??/*")] == [face]
