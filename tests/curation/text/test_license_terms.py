import pytest

from curation.text.licenses import is_adaptation_allowed, normalize_license


def test_is_adaptation_allowed_accepts_only_adaptable_licenses():
    free = ["CC BY-SA 4.0", "cc-by-2.0", "CC0", "Public domain", "PDM 1.0", "No known copyright restrictions"]
    restricted = ["CC BY-ND 2.0", "CC BY-NC-ND 4.0", "All Rights Reserved", "pdf", "", None]
    assert [name for name in [*free, *restricted, "CC BY-NC 2.0"] if is_adaptation_allowed(name, False)] == free
    assert [name for name in [*restricted, "CC BY-NC 2.0"] if is_adaptation_allowed(name, True)] == ["CC BY-NC 2.0"]


@pytest.mark.parametrize(
    ("spelling", "identifier"),
    [
        ("Creative Commons Attribution-No Derivative Works 3.0", "cc-by-nd-3.0"),
        ("Attribution-NonCommercial-ShareAlike License", "cc-by-nc-sa"),
        ("CC BY-NC4.0", "cc-by-nc-4.0"),
    ],
)
def test_normalize_license_preserves_conditions(spelling, identifier):
    assert normalize_license(spelling) == identifier
