"""The cells of one sheet by field, with what was wrong with them and what was left out."""

from collections.abc import Callable, Iterable
from copy import copy
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.output import pluralise
from recoup.domain.problems import Origins, Problem, problem, quoted
from recoup.domain.times import CLOCK_SKEW, known_zone, to_micros
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.column import (
    Column,
    Failure,
    each,
    empty,
    first_filled,
    side_by_side,
    text_column,
    trimmed,
)
from recoup.pipelines.ingest.moments import MISSING, Habits, Moments, read_moments
from recoup.pipelines.ingest.options import ReadOptions
from recoup.pipelines.ingest.sheet import TEXT, Loading
from recoup.providers.mapping.layout import TIME_FIELDS, normalise_name


class Cells:
    """Rows that are dropped leave every column at once."""

    def __init__(self, loading: Loading, options: ReadOptions) -> None:
        sheet, layout = loading.sheet, loading.layout
        self.sheet, self.layout, self.options = sheet, layout, options
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self._day_first = layout.day_first
        self._names = {normalise_name(name): name for name in sheet.header}
        loaded = loading.hand_over()
        self._sources = {
            name: [source for source in given if normalise_name(source.column) in loaded]
            for name, given in layout.sources.items()
        }
        times = layout.keys_of(TIME_FIELDS) & loaded.keys()
        self.size = len(next(iter(loaded.values()), ()))
        self._times = {name: loaded[name] for name in times}
        texts = [name for name in loaded if name not in times]
        own_ids = layout.keys_of(["attempt_id"])
        columns = side_by_side(lambda name: text_column(loaded.pop(name), name in own_ids), texts)
        self._columns = dict(zip(texts, columns, strict=True))
        rows = np.arange(sheet.first_row, sheet.first_row + self.size, dtype=np.int32)
        self.origins = Origins([f"{sheet.name}, {sheet.unit}"], np.zeros(self.size, np.int32), rows)

    def has(self, name: str) -> bool:
        return bool(self._sources.get(name))

    def column(self, name: str) -> Column:
        return self._columns.get(normalise_name(name)) or empty(self.size)

    def text(self, name: str) -> Column:
        """A field, from the first of its sources that says anything."""
        said = [
            each(source.read, self.column(source.column))[0]
            if source.pattern or source.value
            else self.column(source.column)
            for source in self._sources.get(name, ())
        ]
        return first_filled(said or [empty(self.size)])

    def read(self, name: str, reader: Callable[..., Any], *others: Column) -> Column:
        text = self.text(name)
        values, failures = each(reader, text, *others)
        self.refuse(name, failures, text.at)
        return values

    def times(self, name: str, may_be_ahead: bool = False) -> Array:
        if not self.has(name):
            return np.broadcast_to(MISSING, self.size)
        at, failures, doubts, day_first = self._moments(name)
        # What one column shows of the order of day and month holds for the next.
        self._day_first = self._day_first if day_first is None else day_first
        ahead = np.flatnonzero(at > to_micros(datetime.now(UTC)) + CLOCK_SKEW)
        if len(ahead) and not failures and not may_be_ahead:
            complaint = "is more than five minutes ahead of the clock; check its zone and its year"
            failures.append(Failure(ahead, complaint))
        self.refuse(name, failures, lambda row: self._time_cells(name)[row].as_py())
        if name == "attempted_at" and not failures:
            self.refuse(
                name, [Failure(np.flatnonzero(at == MISSING), "is empty; every attempt needs one")]
            )
        for doubt, rows in doubts.items():
            if rows.any() and name == "attempted_at":
                self.notes.append(f"{self.origins.where(np.flatnonzero(rows))}: the time {doubt}")
        return at

    def filled(self, name: str) -> Array:
        if name not in TIME_FIELDS or not self.has(name):
            return self.text(name).filled
        cells = self._time_cells(name)
        return np.asarray((trimmed(cells) if _is_text(cells) else cells).is_valid())

    def refuse(
        self, name: str, failures: Iterable[Failure], example: Callable[[int], object] | None = None
    ) -> None:
        for rows, complaint in failures:
            if len(rows):
                shown = example(int(rows[0])) if example else None
                self.problems.append(
                    problem(self.origins, rows, self.title(name), shown, complaint)
                )

    def title(self, name: str) -> str:
        """The field as the file calls it."""
        sources = self._sources.get(name)
        return (
            self._names.get(normalise_name(sources[0].column), sources[0].column)
            if sources
            else name
        )

    def unread(self) -> list[str]:
        """A note on the columns that no field is read from."""
        read = self.layout.keys
        names = [quoted(name) for plain, name in self._names.items() if plain and plain not in read]
        return [f"Ignored columns of {self.sheet.name}: {', '.join(names)}"] if names else []

    def drop(self, rows: Array, what: str) -> None:
        if not rows.any():
            return
        where = self.origins.where(np.flatnonzero(rows))
        self.notes.append(f"Skipped {pluralise(int(rows.sum()), 'row')}: {what} ({where})")
        self._keep(np.flatnonzero(~rows))

    def only(self, rows: Array) -> "Cells":
        """Those rows by themselves."""
        chosen = copy(self)
        chosen.problems, chosen.notes = [], []
        chosen._keep(np.flatnonzero(rows))
        return chosen

    def follow(self, whole: "Cells") -> None:
        """A few rows may leave open an order of day and month that the others show."""
        self._day_first = whole._day_first

    def drop_all_but_records(self, *telling: str) -> None:
        """Every record fills the `telling` fields. Totals, remarks and empty rows fill none."""
        said = self.text(telling[0])
        titles = [
            normalise_name(text) == normalise_name(self.title(telling[0]))
            for text in said.values.to_pylist()
        ]
        self.drop(said.spread(np.array(titles, bool), False), "the header again")
        if not self.filled(telling[0]).all():
            blank = ~np.any([self.filled(name) for name in telling], axis=0)
            self.drop(blank, "empty rows, totals or remarks")

    def _moments(self, name: str) -> Moments:
        home = known_zone(self.options.timezone or "")
        zone = known_zone(self.layout.timezone or "") or home
        habits = Habits(zone, home, self.options.day_first, self._day_first)
        return read_moments(self._time_cells(name), self.text("zone_of_times"), habits)

    def _keep(self, kept: Array) -> None:
        self.size, self.origins = len(kept), self.origins.take(kept)
        self._columns = {name: c.take(kept).compact() for name, c in self._columns.items()}
        self._times = {name: cells.take(kept) for name, cells in self._times.items()}

    def _time_cells(self, name: str) -> Any:
        columns = [self._times[normalise_name(source.column)] for source in self._sources[name]]
        if len(columns) > 1:
            columns = [pc.coalesce(*(trimmed(cells.cast(TEXT)) for cells in columns))]
        if name != "attempted_at" or not self.has("time_of_day"):
            return columns[0]
        clocks = self.text("time_of_day").cells()
        return pc.binary_join_element_wise(columns[0].cast(TEXT), clocks, pa.scalar(" ", TEXT))


def _is_text(cells: Any) -> bool:
    return cells.type in (TEXT, pa.string())
