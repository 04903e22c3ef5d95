import pytest

from curation.text import licenses


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("CC BY-SA 4.0", "cc-by-sa-4.0"),
        ("cc_by_sa_4.0", "cc-by-sa-4.0"),
        ("http://creativecommons.org/licenses/by-nc/2.0/de/deed.en", "cc-by-nc-2.0-de"),
        ("Creative Commons Attribution-NonCommercial-NoDerivs 3.0 Unported", "cc-by-nc-nd-3.0"),
        ("https://creativecommons.org/publicdomain/zero/1.0/", "cc0-1.0"),
        ("by-nc", "cc-by-nc"),
        ("PD-USGov", "public-domain"),
        ("All Rights Reserved", "all-rights-reserved"),
        (" ", "unknown"),
    ],
)
def test_normalize_license_accepts_any_spelling(spelling, name):
    assert licenses.normalize_license(spelling) == name


def test_is_license_allowed_matches_any_version_but_no_stricter_variant():
    license_names = ["CC BY 2.0", "CC BY 3.0 de", "cc-by", "CC BY-SA 4.0", "CC BY-NC 2.0", "CC0 1.0", None]
    assert [name for name in license_names if licenses.is_license_allowed(name, ["CC BY"])] == license_names[:3]
    assert [name for name in license_names if licenses.is_license_allowed(name, ["cc0", "cc-by-3.0"])] == [
        license_names[1],
        license_names[5],
    ]
