"""A predictor of log-odds: smooth additive terms plus XGBoost's trees.

`PredictorSpec` is what a model stores. It names its features, so that a release may add or reorder
features without changing what an older model reads. `Predictor` is the same thing as arrays, for
compiled code. XGBoost's own `predict` is not used, because one call to it costs more than a plan.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from recoup.numeric.arrays import Array
from recoup.numeric.jit import compiled, compiled_helper

# A term whose `group` or `axis` is this feature does not depend on it.
CONSTANT = "constant"
MAX_DEPTH = 8
_LEAF = -1


class Tree(Struct, frozen=True):
    """One tree, in the fields of XGBoost's JSON. A leaf keeps its value in `split_conditions`."""

    left_children: list[int]
    right_children: list[int]
    split_indices: list[int]
    split_conditions: list[float]
    categories_nodes: list[int] = []
    categories_sizes: list[int] = []
    categories: list[int] = []


class Term(Struct, frozen=True):
    """`values[i][j]` is added to the log-odds in bin i of `group` and bin j of `axis`.

    A term is `confirmed` if held-out data supported it. Only those are given as reasons.
    `variances`, if given, says how uncertain each value is.
    """

    group: str
    axis: str
    values: list[list[float]]
    confirmed: bool = False
    variances: list[list[float]] = []


class PredictorSpec(Struct, frozen=True):
    """The trees index `features`. `edges` divides each feature of a term into bins.

    `variances` gives, for each bin of a feature, how uncertain its effect on the log-odds is.
    """

    features: tuple[str, ...] = ()
    trees: list[Tree] = []
    terms: list[Term] = []
    edges: dict[str, list[float]] = {}
    variances: dict[str, list[float]] = {}


def constant(value: float) -> PredictorSpec:
    """A predictor that gives every payment the same value."""
    return PredictorSpec(terms=[Term(CONSTANT, CONSTANT, [[value]])], edges={CONSTANT: []})


# `categories` is a row of `Predictor.categories`, or -1 for a numeric split.
NODE = np.dtype([(n, "i4") for n in ("left", "right", "feature", "categories")] + [("value", "f4")])
# The term's values start at `start`, with `width` of them for each bin of the group. Its variances
# start at `variances`, or that is -1.
TERM = np.dtype([(name, "i4") for name in ("group", "axis", "start", "width", "variances")])


class Predictor(NamedTuple):
    """Features are numbered by their row in a feature table."""

    roots: Array
    nodes: Array
    categories: Array  # categorical split, category: whether it goes right
    terms: Array
    values: Array
    edges: Array  # feature, edge: padded with at least one infinity
    variances: Array  # feature, bin
    uncertain: Array  # the features that have variances


class FeatureTable(NamedTuple):
    """Scratch space for scoring: a row for each feature and a column for each candidate retry.

    A feature that is not marked in `varies` is read from the first column alone.
    """

    values: Array
    varies: Array
    bins: Array
    masks: Array
    stack: Array

    @classmethod
    def allocate(cls, varies: Sequence[bool], columns: int) -> "FeatureTable":
        shape = len(varies), columns
        masks = np.zeros((MAX_DEPTH + 1, columns), np.float32)
        stack = np.zeros(MAX_DEPTH + 1, np.int32)
        return cls(
            np.zeros(shape, np.float32), np.array(varies), np.zeros(shape, np.uint32), masks, stack
        )


def build_predictor(spec: PredictorSpec, features: Sequence[str]) -> Predictor:
    """Lay out `spec` for a table of `features`.

    Compiled code checks no index, so this raises ValueError for a spec that is inconsistent.
    """
    row = {name: number for number, name in enumerate(features)}
    if unknown := {*spec.features, *spec.edges, *spec.variances} - row.keys():
        raise ValueError(f"this release does not compute the feature {min(unknown)}")
    width = max(map(len, spec.edges.values()), default=0) + 1
    edges = np.full((len(row), width), np.inf, np.float32)
    variances = np.zeros((len(row), width), np.float32)
    for name, own in spec.edges.items():
        edges[row[name], : len(own)] = own
    for name, own in spec.variances.items():
        variances[row[name], : len(spec.edges[name]) + 1] = own
    terms, values = [], list[float]()
    for term in spec.terms:
        shape = len(spec.edges[term.group]) + 1, len(spec.edges[term.axis]) + 1
        start, variances_start = len(values), -1
        values += np.reshape(term.values, shape).ravel().tolist()
        if term.variances:
            variances_start = len(values)
            values += np.reshape(term.variances, shape).ravel().tolist()
        terms.append((row[term.group], row[term.axis], start, shape[1], variances_start))
    forest = _flatten(spec.trees, [row[name] for name in spec.features])
    additive = np.array(terms, TERM), np.array(values, np.float32), edges
    return Predictor(*forest, *additive, variances, np.flatnonzero(variances.any(axis=1)))


def _flatten(trees: Sequence[Tree], rows: Sequence[int]) -> tuple[Array, Array, Array]:
    roots: list[int] = []
    nodes: list[tuple[int, int, int, int, float]] = []
    sets: list[Array] = []

    def add(tree: Tree, index: int, own_sets: dict[int, Array], depth: int) -> int:
        if depth > MAX_DEPTH:
            raise ValueError(f"a tree is more than {MAX_DEPTH} levels deep")
        value = tree.split_conditions[index]
        if tree.left_children[index] == _LEAF:
            nodes.append((_LEAF, _LEAF, 0, -1, value))
        else:
            left = add(tree, tree.left_children[index], own_sets, depth + 1)
            right = add(tree, tree.right_children[index], own_sets, depth + 1)
            categories = len(sets) if index in own_sets else -1
            sets.extend([own_sets[index]] if index in own_sets else [])
            nodes.append((left, right, rows[tree.split_indices[index]], categories, value))
        return len(nodes) - 1

    for tree in trees:
        listed = np.split(
            np.array(tree.categories, int), np.cumsum(tree.categories_sizes, dtype=int)
        )
        roots.append(add(tree, 0, dict(zip(tree.categories_nodes, listed, strict=False)), 0))
    # The last column stands for every category that no split lists.
    goes_right = np.zeros((len(sets), max((own.max() for own in sets), default=0) + 2), np.float32)
    for number, own in enumerate(sets):
        goes_right[number, own] = 1
    return np.array(roots, np.int32), np.array(nodes, NODE), goes_right


@compiled
def add_margins(predictor: Predictor, table: FeatureTable, margins: Array) -> None:
    """Add the log-odds of the table's first columns to `margins`. Leaves their bins behind."""
    _find_bins(predictor.edges, table, len(margins))
    bins, values = table.bins, predictor.values
    for number in range(len(predictor.terms)):
        term = predictor.terms[number]
        group, axis = term["group"], term["axis"]
        for column in range(len(margins)):
            cell = bins[group, column] * term["width"] + bins[axis, column]
            margins[column] += values[term["start"] + cell]
    for root in predictor.roots:
        _add_tree(predictor.nodes, predictor.categories, root, table, margins)


@compiled_helper
def _find_bins(edges: Array, table: FeatureTable, columns: int) -> None:
    for feature in range(len(edges)):
        found = 0
        searched = columns if table.varies[feature] and edges[feature, 0] < np.inf else 1
        for column in range(searched):
            # Columns are mostly in order of time, so a bin is near the one before.
            value = table.values[feature, column]
            while value >= edges[feature, found]:
                found += 1
            while found and value < edges[feature, found - 1]:
                found -= 1
            table.bins[feature, column] = found
        table.bins[feature, searched:columns] = found


@compiled_helper
def _add_tree(
    nodes: Array, categories: Array, root: int, table: FeatureTable, margins: Array
) -> None:
    """Visit the tree depth first, with a mask of the columns that reach each pending node.

    A split on a feature that all columns share is decided once, and the other loops vectorise.
    """
    masks, stack, values, top = table.masks, table.stack, table.values, 0
    other = categories.shape[1] - 1
    stack[0] = root
    masks[0, : len(margins)] = 1
    while top >= 0:
        node = nodes[stack[top]]
        feature, value, listed = node["feature"], node["value"], node["categories"]
        if node["left"] == _LEAF:
            for column in range(len(margins)):
                margins[column] += masks[top, column] * value
            top -= 1
        elif not table.varies[feature]:
            own = values[feature, 0]
            right = own >= value if listed < 0 else categories[listed, min(int(own), other)] > 0
            stack[top] = node["right"] if right else node["left"]
        else:
            if listed < 0:
                for column in range(len(margins)):
                    masks[top + 1, column] = masks[top, column] * (values[feature, column] >= value)
            else:
                for column in range(len(margins)):
                    category = min(int(values[feature, column]), other)
                    masks[top + 1, column] = masks[top, column] * categories[listed, category]
            for column in range(len(margins)):
                masks[top, column] -= masks[top + 1, column]
            stack[top], stack[top + 1] = node["left"], node["right"]
            top += 1


@compiled_helper
def effect_curve(predictor: Predictor, table: FeatureTable, axis: int, curve: Array) -> None:
    """Write the terms' total effect in each bin of `axis`, for the payment last scored."""
    curve[:] = 0
    for number in range(len(predictor.terms)):
        term = predictor.terms[number]
        if term["axis"] == axis:
            start = term["start"] + table.bins[term["group"], 0] * term["width"]
            for own in range(min(term["width"], len(curve))):
                curve[own] += predictor.values[start + own]


@compiled_helper
def bin_of(predictor: Predictor, feature: int, value: float) -> int:
    found = 0
    while value >= predictor.edges[feature, found]:
        found += 1
    return found
