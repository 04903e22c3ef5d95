import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.web import urls
from curation.enums import Reason
from curation.errors import Unusable


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTP://Example.ORG:80", "http://example.org/"),
        ("https://example.org.:8443?a=b#c", "https://example.org:8443/?a=b"),
        ("http://bücher.example/é x%20", "http://xn--bcher-kva.example/%C3%A9%20x%20"),
        ("http://a.example/b/../.c/%2E%2e/d?e=../f", "http://a.example/d?e=../f"),
        ("http://a.example/b\r\nHost: c", "http://a.example/b%0D%0AHost:%20c"),
        ("http://a.example//b/.c", "http://a.example//b/.c"),
    ],
)
def test_split_url_normalizes_url(url, expected):
    site, path = urls.split_url(url)
    assert site.root + path == expected


@given(
    host=st.from_regex(r"[a-zA-Zé]{1,8}\.example\.?(:[1-9][0-9]{0,3})?", fullmatch=True),
    tail=st.text("htp:/\\@.[]%2e?#a1é \n", max_size=30),
)
def test_split_url_is_idempotent(host, tail):
    site, path = urls.split_url(f"http://{host}/{tail}")
    assert urls.split_url(site.root + path) == (site, path)
    assert not set(site.host) & set("@\\/ \n")


@given(
    prefix=st.text("a1é.", max_size=5),
    separator=st.sampled_from("@\\ \n[]%"),
    suffix=st.text("a1é.@\\ \n[]%", max_size=5),
)
def test_split_url_rejects_host_with_reserved_character(prefix, separator, suffix):
    with pytest.raises(Unusable) as error_info:
        urls.split_url(f"http://{prefix}{separator}{suffix}.example/")
    assert error_info.value.reason is Reason.BAD_URL
