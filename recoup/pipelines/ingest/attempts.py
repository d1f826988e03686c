"""The attempts in one sheet, and its rows that tell of refunds and updates."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow.compute as pc

from recoup.domain.records import ATTEMPT_IDS
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.cells import Cells
from recoup.pipelines.ingest.column import Column, Failure, each, empty, first_filled
from recoup.pipelines.ingest.ids import checked_ids, unusual_ids
from recoup.pipelines.ingest.part import Part
from recoup.providers.mapping.amounts import decimal_mark, minor_units
from recoup.providers.mapping.fields import FIELD_PARSERS, parse_field
from recoup.providers.mapping.layout import LINKS, ROW_TIMES

_NOTHING_OR_LESS = (
    (r"\D{0,4}0+([.,]0*)?([eE][+-]?\d+)?\D{0,4}", "verifications, with an amount of zero", None),
    (r"\D{0,4}-\D{0,4}\d.*|\(.*\d.*\)", "refunds, with an amount below zero", "refund"),
)


def read_rows(cells: Cells) -> list[tuple[str, Part]]:
    """Parts that are each of one kind: `attempt`, `refund` or `update`.

    What cannot be read of an attempt is added to `cells.problems`.
    """
    aside = _drop_others(cells)
    given = cells.options.decimal_comma
    mark = decimal_mark(_written(cells).values.to_pylist()) if given is None else ".,"[given]
    parts = [("attempt", _part("attempt", cells, mark))]
    for kind, others in aside:
        others.follow(cells)
        part = _part(kind, others, mark)
        if others.problems:
            cells.notes.append(f"Took no {kind}s from the skipped rows: {others.problems[0]}")
        else:
            parts.append((kind, part))
    return parts


def read_fields(cells: Cells, only: tuple[str, ...] | None = None) -> dict[str, Column]:
    """The ids, and every field that is read one value at a time."""
    with _with_ids(cells) as columns:
        _read_steps(cells, columns, only)
    return columns


@contextmanager
def _with_ids(cells: Cells) -> Iterator[dict[str, Column]]:
    """Another thread looks through the ids while the block adds the other fields."""
    columns = {name: cells.text(name) for name in ATTEMPT_IDS}
    with ThreadPoolExecutor(1) as pool:
        unusual = pool.map(unusual_ids, list(columns.values()))
        yield columns
    for name, odd in zip(ATTEMPT_IDS, unusual, strict=True):
        about = columns["processor"], columns["network"]
        columns[name], failures = checked_ids(name, columns[name], odd, *about)
        cells.refuse(name, failures, columns[name].at)


def _read_steps(cells: Cells, columns: dict[str, Column], only: tuple[str, ...] | None) -> None:
    for step in FIELD_PARSERS:
        if only is None or step.name in only:
            reader = partial(parse_field, cells.layout, step)
            columns[step.name] = cells.read(step.name, reader, *(columns[n] for n in step.needs))


def _part(kind: str, cells: Cells, mark: str | None) -> Part:
    with _with_ids(cells) as columns:
        _read_steps(cells, columns, None)
        columns |= {name: cells.text(name) for name in LINKS}
        amounts, none = partial(_amounts, cells, mark, columns["currency"]), empty(cells.size)
        columns["amount_minor"] = none if kind == "update" else amounts("amount", kind)
        refunds = cells.has("refunded") or cells.has("refunded_minor")
        columns["refunded_minor"] = amounts("refunded", "refund") if refunds else none
        times = {name: cells.times(name) for name in ROW_TIMES}
    # An export's missing payment or token gets a stand-in later.
    needed = ("payment_id", "payment_method_id") if cells.layout.literal else ()
    for name in ("attempt_id", *needed):
        rows = np.flatnonzero(~columns[name].filled)
        cells.refuse(name, [Failure(rows, "is empty; every attempt needs one")])
    return Part(columns, times, cells.origins)


def _drop_others(cells: Cells) -> list[tuple[str, Cells]]:
    """Returns the dropped rows that mean something."""
    aside = []

    def drop(rows: Array, reason: str, means: str | None) -> None:
        if means and rows.any():
            aside.append((means, cells.only(rows)))
        cells.drop(rows, reason)

    cells.drop_all_but_records("status", "attempted_at", "currency")
    for skip in cells.layout.skip:
        column = cells.column(skip.column)
        rows = ~column.filled & skip.empty
        # A column of ids has too many values for Python to see each.
        if skip.values or skip.unless:
            applies, _ = each(skip.applies, column)
            rows = applies.spread(applies.values, False)
        drop(rows, skip.reason, skip.means)
    for pattern, reason, means in () if cells.layout.literal else _NOTHING_OR_LESS:
        amounts = _written(cells)
        matches = [bool(re.fullmatch(pattern, text)) for text in amounts.values.to_pylist()]
        drop(amounts.spread(np.array(matches, bool), False), reason, means)
    return aside


def _written(cells: Cells, name: str = "amount") -> Column:
    return first_filled([cells.text(f"{name}_minor"), cells.text(name)])


def _amounts(cells: Cells, mark: str | None, currencies: Column, name: str, kind: str) -> Column:
    minor, major = cells.text(f"{name}_minor"), cells.text(name)
    written = _written(cells, name)
    if kind == "refund":
        # A refund may be written with a sign or without, and a charge need have none.
        minor, major = (
            c.renamed(pc.replace_substring_regex(c.values, r"[-()]", "")) for c in (minor, major)
        )
        currencies = currencies._replace(codes=np.where(written.filled, currencies.codes, -1))
    amounts, failures = each(partial(minor_units, cells.layout, mark), minor, major, currencies)
    in_minor = len(minor.values) or not cells.has(name)
    cells.refuse(f"{name}_minor" if in_minor else name, failures, written.at)
    return amounts
