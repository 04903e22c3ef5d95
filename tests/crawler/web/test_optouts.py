import pytest
from PIL import PngImagePlugin

from crawler.web import optouts
from tests.support.http_server import (
    MockResponse,
    make_photo_bytes,
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("none", "none"),
        ("nofollow, NOIMAGEAI", "noimageai"),
        ("Facemill: nofollow, noindex", "noindex"),
        ("otherbot: nofollow, noindex", None),
        ("otherbot: noindex, facemill: noai", "noai"),
        ("facemill: none", "none"),
        ("unavailable_after: Friday, 25 Jun 2100 15:00:00 PST, noai", "noai"),
        ("max-image-preview: none", None),
        ("all", None),
    ],
)
def test_find_opt_out_directive_parses_header(value, expected):
    assert optouts.find_opt_out_directive([value]) == expected


@pytest.mark.parametrize(
    ("location", "path", "expected"),
    [("/", "/a", True), ("/a/*.jpg$", "/a/b/c.jpg", True), ("/a/*.jpg$", "/a/c.jpg.png", False), ("/b", "/a/b", False)],
)
def test_tdm_reservations_match_path_patterns(location, path, expected):
    assert (
        optouts.TdmReservations(f'[{{"location": "{location}", "tdm-reservation": 1}}]'.encode()).is_reserved(path)
        is expected
    )


def test_opted_out_photos_are_not_stored(project, server, add_urls, run_collect):
    xmp = '<x plus:DataMining="http://ns.useplus.org/ldf/vocab/DMI-PROHIBITED-AIMLTRAINING"/>' + " " * 500
    png_info = PngImagePlugin.PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    refused = {
        "/noai": MockResponse(make_photo_bytes(1), headers=[("X-Robots-Tag", "nofollow"), ("x-robots-tag", "NoAI")]),
        "/tdm": MockResponse(make_photo_bytes(2), headers=[("TDM-Reservation", "1")]),
        "/jpeg": make_photo_bytes(3, xmp=xmp.encode()),
        "/png": make_photo_bytes(4, "PNG", pnginfo=png_info),
        "/kept/a.jpg": make_photo_bytes(5),
    }
    allowed = {
        "/others": MockResponse(make_photo_bytes(6), headers=[("X-Robots-Tag", "otherbot: noindex")]),
        "/allowed": make_photo_bytes(7, xmp=xmp.replace("PROHIBITED-AIMLTRAINING", "ALLOWED").encode()),
        "/kept/free/b.jpg": make_photo_bytes(8),
    }
    rules = [{"location": "/kept/free/", "tdm-reservation": 0}, {"location": "/kept/*.jpg", "tdm-reservation": 1}]
    server.routes = refused | allowed | {"/.well-known/tdmrep.json": rules}
    add_urls(*refused, *allowed)
    assert run_collect().failure_counts == {"opted_out": 5}
    assert {path.read_bytes() for path in project.store.root.glob("??/*")} == {
        make_photo_bytes(6),
        allowed["/allowed"],
        make_photo_bytes(8),
    }
    assert not server.list_requests("/kept/a")
