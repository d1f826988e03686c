"""Makes one row of the reports of each attempt, which overlapping files repeat."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.errors import ConflictError
from recoup.domain.log import COLUMN_TYPES, TIME_COLUMNS, attempts_of, column_micros, frame_of
from recoup.domain.records import Attempt, Event
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.column import EMPTY
from recoup.pipelines.ingest.moments import MISSING
from recoup.pipelines.ingest.part import Part, frame_from
from recoup.pipelines.ingest.sheet import TEXT
from recoup.policy_gate.merging import IDENTITIES, OUTCOME_EVENTS, group_by_attempt, merge_reports
from recoup.policy_gate.policy import Policy


def without_copies(part: Part) -> Part:
    """Rows of one attempt that differ only in what they leave empty become its first row."""
    ids, status = part.columns["attempt_id"], part.columns["status"].codes
    if not ids.repeats:
        return part
    rows, first = np.arange(len(ids.codes)), np.empty(len(ids.values), np.int64)
    first[ids.codes[::-1]] = rows[::-1]
    earlier = first[ids.codes]
    later = np.flatnonzero((earlier != rows) & (status[earlier] == status))
    if not len(later):
        return part
    earlier, kept = earlier[later], np.ones(len(rows), bool)
    kept[later] = False

    def gathered(values: Array, nothing: int) -> Array:
        values, says = values.copy(), values[later] != nothing
        gap = says & (values[earlier] == nothing)
        values[earlier[gap]] = values[later[gap]]
        kept[later] |= says & (values[later] != values[earlier])
        return values

    columns = {n: c._replace(codes=gathered(c.codes, EMPTY)) for n, c in part.columns.items()}
    times = {name: gathered(at, MISSING) for name, at in part.times.items()}
    return Part(columns, times, part.origins).take(np.flatnonzero(kept))


def joined(part: Part, events: Sequence[Event], policy: Policy) -> Part:
    """Only reports that differ, and attempts that an event changes, become Python records."""
    rows = np.flatnonzero(_shares_an_identity(part) | _is_named_by(events, part))
    return _with_joined(part, rows, events, policy) if len(rows) else part


def _shares_an_identity(part: Part) -> Array:
    shared = np.zeros(len(part.origins.rows), bool)
    for ids in (part.columns[name] for name in IDENTITIES):
        if ids.repeats:
            uses = np.bincount(ids.codes[ids.filled], minlength=len(ids.values))
            shared |= ids.spread(uses > 1, False)
    return shared


def _is_named_by(events: Sequence[Event], part: Part) -> Array:
    names = pa.array([e.attempt_id for e in events if e.type in OUTCOME_EVENTS], TEXT)
    named = np.zeros(len(part.origins.rows), bool)
    for ids in (part.columns[name] for name in IDENTITIES if len(names)):
        named |= ids.spread(pc.is_in(ids.values, names), False)
    return named


def _with_joined(part: Part, rows: Array, events: Sequence[Event], policy: Policy) -> Part:
    chosen = np.zeros(len(part.origins.rows), bool)
    chosen[rows] = True
    reports = attempts_of(frame_from(part.take(rows)))
    row_of = {id(report): row for report, row in zip(reports, rows.tolist(), strict=True)}
    news: dict[str | None, list[Event]] = {}
    for event in events:
        news.setdefault(event.payment_id, []).append(event)
    attempts, source = list[Attempt](), np.where(chosen, -1, np.arange(len(chosen)))
    for group in group_by_attempt(reports):
        indices = np.sort([row_of[id(report)] for report in group])
        try:
            [attempt] = merge_reports(group, news.get(group[0].payment_id, []), policy)
        except ConflictError as error:
            raise ConflictError(f"{part.origins.where(indices)}: {error}") from None
        source[indices[0]] = len(chosen) + len(attempts)
        attempts.append(attempt)
    new, kept = frame_of(attempts), np.flatnonzero(source >= 0)
    columns = {
        name: part.columns[name].extended(pa.array(new[name], from_pandas=True)).take(source[kept])
        for name in COLUMN_TYPES
        if name not in TIME_COLUMNS
    }
    times = {n: np.append(part.times[n], column_micros(new[n]))[source[kept]] for n in TIME_COLUMNS}
    return Part(columns, times, part.origins.take(kept))
