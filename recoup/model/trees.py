"""XGBoost's trees as arrays, walked without XGBoost: its own call costs more than a whole plan."""

from typing import Any

import numpy as np

from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled_helper

# Each tree is complete: node n has children 2n + 1 and 2n + 2. A leaf keeps its margin in `value`.
NODE = np.dtype([("feature", "u4"), ("value", "f4")])


def no_trees() -> Array:
    return np.zeros((0, 1), NODE)


def trees_of(booster: dict[str, Any], depth: int) -> Array:
    """From XGBoost's JSON form of a model whose features are never missing."""
    trees = booster["learner"]["gradient_booster"]["model"]["trees"]
    nodes = np.zeros((len(trees), 2 ** (depth + 1) - 1), NODE)
    for row, tree in zip(nodes, trees, strict=True):
        sources = [0]
        for place in range(len(row)):
            source = sources[place]
            row[place] = tree["split_indices"][source], tree["split_conditions"][source]
            left, right = tree["left_children"][source], tree["right_children"][source]
            # Below a leaf that comes early, both ways lead to the same leaf.
            sources += [source, source] if left < 0 else [left, right]
    return nodes


@compiled_helper
def add_margins(trees: Array, table: Array, nodes: Array, margins: Array) -> None:
    """All rows go down a tree a level at a time, so that none waits for another's comparison."""
    for number in range(len(trees)):
        tree, level = trees[number], 1
        for row in range(len(table)):
            nodes[row] = 0
        while level < len(tree):
            for row in range(len(table)):
                node = tree[nodes[row]]
                nodes[row] = 2 * nodes[row] + 1 + (table[row, node["feature"]] >= node["value"])
            level = 2 * level + 1
        for row in range(len(table)):
            margins[row] += tree[nodes[row]]["value"]
