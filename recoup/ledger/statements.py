"""Statements that every decision runs, compiled once and sent to the driver as they are."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from recoup.ledger.database import is_sqlite


def rows_with(
    connection: sa.Connection,
    table: sa.Table,
    columns: str,
    wanted: Mapping[str, Collection[str]],
    limit: int,
) -> Sequence[Any]:
    """The `columns` of up to `limit` rows in which any named column has one of its values."""
    asked = {name: list(values) for name, values in wanted.items() if values}
    if not asked:
        return []
    lite = is_sqlite(connection)
    values = [msgspec.json.encode(one).decode() if lite else one for one in asked.values()]
    sql = _select(table.name, columns, tuple(asked), lite)
    rows: Sequence[Any] = _cursor(connection).execute(sql, (*values, limit)).fetchall()
    return rows


def insert(
    connection: sa.Connection, table: sa.Table, rows: list[tuple[Any, ...]], replace: bool = False
) -> None:
    """`rows` have the table's columns in order, less a serial `id`."""
    if rows:
        _cursor(connection).executemany(_insert(table, is_sqlite(connection), replace), rows)


def insert_new(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Rows whose key is taken are left as they are."""
    if rows:
        connection.execute(_insert_new(table, is_sqlite(connection)), rows)


def _cursor(connection: sa.Connection) -> Any:
    """Wrapping each result would take SQLAlchemy longer than the database takes to find it."""
    return connection.connection.cursor()


@cache
def _select(table: str, columns: str, names: tuple[str, ...], lite: bool) -> str:
    """A list goes as one parameter, so the statement is the same for any number of values."""
    among = "IN (SELECT value FROM json_each(?))" if lite else "= ANY(%s)"
    tests = " OR ".join(f"{name} {among}" for name in names)
    return f"SELECT {columns} FROM {table} WHERE {tests} LIMIT {'?' if lite else '%s'}"


@cache
def _insert(table: sa.Table, lite: bool, replace: bool) -> str:
    names = [column.name for column in table.columns if column.name != "id"]
    marks = ", ".join(["?" if lite else "%s"] * len(names))
    sql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({marks})"
    if not replace:
        return sql
    updates = ", ".join(f"{name} = excluded.{name}" for name in names[1:])
    return f"{sql} ON CONFLICT ({names[0]}) DO UPDATE SET {updates}"


@cache
def _insert_new(table: sa.Table, lite: bool) -> sa.Insert:
    statement: sa.Insert = (sqlite if lite else postgresql).insert(table).on_conflict_do_nothing()
    return statement
