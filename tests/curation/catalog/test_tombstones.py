import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.catalog.tombstones import NameStatus, Tombstones


@given(st.text(), st.sampled_from(["Zoë Ng", "zoe_ng", "ZOE%20NG", "Zoe\u0308-Ng", "zoeng", "李明"]), st.text())
def test_redact_replaces_every_spelling(prefix, name, suffix):
    tombstones = Tombstones(b"key")
    tombstones.add_names(["Zoë Ng", "李明"])
    assert "[erased]" in tombstones.redact(f"{prefix} {name} {suffix}")
    assert not tombstones.contains_erased_name(tombstones.redact(f"{prefix} {name} {suffix}"))
    assert tombstones.redact(f"Zoe Nguyen%20{len(prefix)}") == f"Zoe Nguyen%20{len(prefix)}"


@pytest.mark.parametrize(
    ("erased_name", "name", "expected"),
    [
        ("J. K. Rowling", "JKRowling", NameStatus.NEAR),
        ("Søren Łęcki", "soren-lecki", NameStatus.ERASED),
        ("Soren Lecki", "Søren Łęcki", NameStatus.ERASED),
        ("Zé", "ze", NameStatus.ERASED),
        ("李娜", "李 娜", NameStatus.ERASED),
        ("Conan O'Brien", "Conan OBrien", NameStatus.ERASED),
        ("Al Gore", "algore", NameStatus.NEAR),
        ("Al Gore", "017_Al_Gore", NameStatus.NEAR),
        ("Al Gore", "Al Gore - Copy (2)", NameStatus.NEAR),
        ("Al Gore", "Al Gore (politician)", NameStatus.NEAR),
        ("Al Gore", "Al A. Gore Jr.", NameStatus.NEAR),
        ("李娜", "李娜2", NameStatus.NEAR),
        ("김민수", "김 민수", NameStatus.NEAR),
        ("Al Gore", "Gore Al", NameStatus.ALLOWED),
        ("Al Gore", "Al Gorelick", NameStatus.ALLOWED),
        ("Agent 7", "Agent 77", NameStatus.ALLOWED),
        ("Lee", "Ann Lee", NameStatus.ALLOWED),
        ("Neil", "Neil Young", NameStatus.ALLOWED),
        ("Lee", "Young Lee", NameStatus.ALLOWED),
        ("李娜", "李娜娜", NameStatus.ALLOWED),
        ("🙂", "🙃", NameStatus.ALLOWED),
    ],
)
def test_classify_name_separates_variants_from_other_names(erased_name, name, expected):
    tombstones = Tombstones(b"key")
    tombstones.add_names([erased_name])
    assert tombstones.classify_name(name) is expected


@pytest.mark.parametrize("text", ["Li_Wei/Li_Wei_1.jpg", "Li Wei, Li Wei", "Wei/Li.jpg", "Wei|Li", "lina_1.jpg"])
def test_redact_keeps_text_of_remaining_people(text):
    tombstones = Tombstones(b"key", lambda: ["Li Wei", "Lina Medina"])
    tombstones.add_names(["Wei Li", "Li Na"])
    assert tombstones.redact(f"{text}\nWei Li") == f"{text}\n[erased]"
