import pytest

from curation.datasets.origins import make_relative_origin


@pytest.mark.parametrize(
    ("origin", "location", "expected"),
    [
        ("/data/photos/Ann/1.jpg", "/data/photos", "Ann/1.jpg"),
        ("/data/photos.zip/Ann/1.jpg", "/data/photos.zip", "Ann/1.jpg"),
        ("/data/images/1.jpg", "/data/list.csv", "images/1.jpg"),
        ("/data/1.jpg", "/data/1.jpg", "1.jpg"),
        ("/home/someone/1.jpg", "/data/list.csv", "1.jpg"),
        ("https://photos.example/a/1.jpg", "https://photos.example/a", "https://photos.example/a/1.jpg"),
    ],
)
def test_make_relative_origin_removes_local_directories(origin, location, expected):
    assert make_relative_origin(origin, location) == expected
