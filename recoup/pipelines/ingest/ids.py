"""Checks ids, of which there are too many for Python to see each."""

import re
import unicodedata
from functools import partial

import numpy as np
import pyarrow.compute as pc

from recoup.domain.masking import SUSPECT
from recoup.domain.records import is_refused_id
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.column import Column, Failure, each
from recoup.pipelines.ingest.sheet import TEXT, text_array

# Matches every id that needs a closer look, and few others: one that is long, is not plain ASCII,
# ends in an exponent, or has the shape of a card number or an IBAN.
UNUSUAL = rf"[^ -~]|\dE\+\d|{SUSPECT}"
_LONGEST = 255
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")


def unusual_ids(ids: Column) -> Array:
    matches = pc.match_substring_regex(ids.values, UNUSUAL)
    return np.asarray(pc.or_(matches, pc.greater(pc.binary_length(ids.values), _LONGEST)))


def checked_ids(
    name: str, ids: Column, unusual: Array, processors: Column, networks: Column
) -> tuple[Column, list[Failure]]:
    if not unusual.any():
        return ids, []
    rows = np.flatnonzero(ids.spread(unusual, False))
    closer = (column.take(rows).compact() for column in (ids, processors, networks))
    _, failures = each(partial(_check, name), *closer)
    # Two spellings of one accent are one id.
    written = ids.values.filter(unusual).to_pylist()
    composed = [unicodedata.normalize("NFC", text) for text in written]
    if composed != written:
        ids = ids.renamed(
            pc.replace_with_mask(ids.values.cast(TEXT), unusual, text_array(composed))
        )
    return ids, [Failure(rows[failure.rows], failure.complaint) for failure in failures]


def _check(name: str, text: str | None, processor: str | None, network: str | None) -> None:
    if text is None:
        return
    if len(text) > _LONGEST or re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"has a line break, a control character or over {_LONGEST} characters")
    if _ROUNDED.fullmatch(text):
        raise ValueError("was rounded by a spreadsheet; use the export as it was downloaded")
    if is_refused_id(name, text, processor, network):
        raise ValueError(
            "looks like a card or account number; use the provider's token or your own id"
        )
