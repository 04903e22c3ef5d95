import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from curation.datasets.exports.escaping import create_directory_names
from curation.files.table_writers import escape_formula


@given(st.lists(st.one_of(st.text(), st.sampled_from(["nul", "COM1", "é", "e\u0301", "É", "a", "a-1", "A", "."]))))
def test_create_directory_names_returns_portable_distinct_names(people):
    directory_names = create_directory_names(people)
    assert len({unicodedata.normalize("NFD", name).casefold() for name in directory_names}) == len(people)
    for name in directory_names:
        assert 0 < len(name.encode()) < 100
        assert name[0] != "-"
        assert name.casefold() not in ("nul", "com1")
        assert not set(name) & set('./\\:*?"<>|\0\n\t ')


@given(st.text("'= +-a", max_size=3), st.text("'= +-a", max_size=3))
def test_escape_formula_is_injective(first_text, second_text):
    assert (escape_formula(first_text) == escape_formula(second_text)) == (first_text == second_text)
