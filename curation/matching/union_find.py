"""Connected components of a graph, by union-find."""

from collections.abc import Iterable


def find_component_roots(edges: Iterable[tuple[int, int]]) -> dict[int, int]:
    """Map each node of `edges` to the smallest node of its connected component. That node itself is omitted."""
    parents: dict[int, int] = {}

    def find_root(node: int) -> int:
        while node in parents:
            grandparent = parents.get(parents[node], parents[node])
            parents[node] = grandparent  # path halving
            node = grandparent
        return node

    for edge in edges:
        smaller_root, larger_root = sorted(map(find_root, edge))
        if smaller_root != larger_root:
            parents[larger_root] = smaller_root
    return {node: find_root(node) for node in list(parents)}
