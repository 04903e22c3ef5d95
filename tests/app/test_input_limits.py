"""Input over a limit in docs/limits.md is rejected."""

import pytest

from curation.config import loader
from curation.enums import Reason
from curation.errors import FacemillError, Unusable
from curation.files import images, walk
from tests.support import http_server


@pytest.mark.parametrize(
    ("text", "message"),
    [("a." * 100_000 + "b = 1", "nests"), ("a = " + "[" * 100_000, "nests"), ("#" * 1_000_001, "characters")],
    ids=range(3),
)
def test_read_toml_rejects_file_over_limits(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(FacemillError, match=message):
        loader.read_toml(tmp_path / "a.toml")


def test_walk_directory_rejects_excessive_depth(tmp_path):
    http_server.write_file_tree(tmp_path, {"d/" * walk.MAX_DEPTH + "1.jpg": None})
    assert [names for _, names in walk.walk_directory(tmp_path)] == [["1.jpg"]]
    (tmp_path / ("d/" * (walk.MAX_DEPTH + 1))).mkdir()
    with pytest.raises(FacemillError, match="nests"):
        list(walk.walk_directory(tmp_path))


def test_open_image_enforces_pixel_limits():
    for size in (b"12000 10000", b"1 65535"):
        assert images.open_image(b"P5 %s 255 " % size)
    for size in (b"12000 10001", b"1 65536"):
        with pytest.raises(Unusable) as caught:
            images.open_image(b"P5 %s 255 " % size)
        assert caught.value.reason is Reason.TOO_MANY_PIXELS
