"""Sorts a log's attempts into a few named groups by the value of one attribute."""

from itertools import pairwise

import numpy as np
import pandas as pd

from recoup.features.attributes import coded_attribute
from recoup.numeric.arrays import Array
from recoup.policy_gate.history import NONE, History, LogAttributes

UNKNOWN, OTHER = "unknown", "other values"
# A rarer value says little about a group, and may identify a person.
_MIN_SHARE, _MIN_ATTEMPTS = 0.01, 2
# This many attempts, evenly spread over the log, are enough to place the bands' edges.
_SAMPLE = 100_000


def attribute_groups(history: History, name: str, bands: int, categories: int) -> pd.Categorical:
    """The group of each fact in a log's history, by the value that was known at the time.

    Numbers fall into at most `bands` bands of similar size, unless there are no more than
    `categories` distinct ones. Of other values, the `categories` commonest each have a group.
    """
    assert isinstance(history.attributes, LogAttributes)
    codes, values = coded_attribute(history.facts, history.attributes, name)
    known = codes[codes != NONE]
    sample = known[:: len(known) // _SAMPLE + 1]
    numbers = values
    if values.dtype == object:
        numbers = np.array([one if isinstance(one, float) else np.nan for one in values], float)
    is_number = ~np.isnan(numbers)
    band_of, labels = _bands(numbers, numbers[sample[is_number[sample]]], bands, categories)
    uses = np.bincount(sample[~is_number[sample]], minlength=1)
    common = np.argsort(-uses, kind="stable")[:categories]
    common = common[uses[common] >= max(_MIN_SHARE * len(sample), _MIN_ATTEMPTS)]
    labels += [*values[common], OTHER, UNKNOWN]
    group_of = np.append(np.where(is_number, band_of, len(labels) - 2), len(labels) - 1)
    group_of[common] = np.arange(len(common)) + len(labels) - 2 - len(common)
    # A merchant's own "unknown" joins the missing values.
    label_codes, distinct = pd.factorize(pd.Series(labels, dtype="str"))
    return pd.Categorical.from_codes(label_codes[group_of][codes], distinct)


def _bands(numbers: Array, sample: Array, bands: int, most: int) -> tuple[Array, list[str]]:
    """The band of each number, and the bands' labels."""
    distinct = np.unique(sample)
    if len(distinct) <= most:
        return np.searchsorted(distinct[1:], numbers, "right"), list(map(_shown, distinct))
    quantiles = np.quantile(sample, np.arange(1, bands) / bands, method="higher")
    # If many share the lowest value, as with a count that is mostly 0, it is a band of its own.
    edges = np.unique(np.maximum(quantiles, distinct[1]))
    rounded = np.array([float(f"{edge:.3g}") for edge in edges])
    # Rounding is for the reader, and must not move much of the sample into another band.
    moved = np.abs(np.subtract(*np.searchsorted(np.sort(sample), [rounded, edges])))
    edges = np.unique(np.where(moved <= len(sample) / bands / 10, rounded, edges))
    shown = list(map(_shown, edges))
    between = (f"{low} to under {high}" for low, high in pairwise(shown))
    labels = [f"under {shown[0]}", *between, f"{shown[-1]} or more"]
    return np.searchsorted(edges, numbers, "right"), labels


def _shown(number: float) -> str:
    return f"{number:.15g}"
