"""Connected components of a graph, by union-find."""

import numpy as np

from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper


def connected_components(node_count: int, edges: Array) -> Array:
    """Label each node with the lowest node in its component. Each row of `edges` is a pair."""
    parents = np.arange(node_count, dtype=np.int32)
    if len(edges):
        _union(parents, edges)
    return parents


@compiled
def _union(parents: Array, edges: Array) -> None:
    for edge in range(len(edges)):
        one, other = _find(parents, edges[edge, 0]), _find(parents, edges[edge, 1])
        parents[max(one, other)] = min(one, other)
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]


@compiled_helper
def _find(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
