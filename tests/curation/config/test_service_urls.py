import pytest

from curation.config import service_urls


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://:se@cret@db.example:6379/0?db=1", "redis://db.example:6379/0"),
        ("postgresql://db.example/faces?password=se@cret", "postgresql://..."),
        ("postgresql://ann:se?cret@db.example/faces", "postgresql://..."),
    ],
)
def test_redact_url_hides_password(url, expected):
    assert service_urls.redact_url(url) == expected
