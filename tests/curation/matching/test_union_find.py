from hypothesis import given
from hypothesis import strategies as st

from curation.matching import union_find


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 15)), max_size=30))
def test_find_component_roots_returns_smallest_id_of_each_component(pairs):
    expected = list(range(16))
    for first, second in pairs * 16:
        expected[first] = expected[second] = min(expected[first], expected[second])
    assert union_find.find_component_roots(pairs) == {node: root for node, root in enumerate(expected) if root != node}
