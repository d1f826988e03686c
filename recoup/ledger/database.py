"""Connections, transactions and migrations, on SQLite or PostgreSQL."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from recoup.domain.errors import InvalidInputError, LedgerUnavailableError
from recoup.ledger.sqlite_file import SqliteFile

WAIT_SECONDS = 10
MIGRATIONS = Path(__file__).parent / "migrations"

# PostgreSQL's lock table is small, so keys share this many locks. The two numbers after them are
# locks of their own.
_STRIPES = 512
_FEED, _SCHEMA = _STRIPES, _STRIPES + 1
_LOCK_SPACE = zlib.crc32(b"recoup") >> 1
_TAKE_LOCKS = f"SELECT count(pg_advisory_xact_lock({_LOCK_SPACE}, n)) FROM unnest(%s::int[]) AS n"


class Ledger:
    """Connects, and brings the schema up to date, on first use."""

    def __init__(self, url: str) -> None:
        parts = _parsed(url)
        is_file = parts.get_backend_name() == "sqlite"
        self.file = SqliteFile(parts, WAIT_SECONDS) if is_file else None
        self._engine = self.file.engine if self.file else _postgresql_engine(parts)
        self._migrated = False
        self._outages = (
            sa.exc.DBAPIError,
            sa.exc.TimeoutError,
            self._engine.dialect.loaded_dbapi.Error,
        )

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, durable when the block ends. On SQLite it is the only writer."""
        turn = self.file.turn() if self.file else nullcontext()
        with self._connection() as connection, turn, _transaction(connection, "IMMEDIATE"):
            yield connection

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._connection() as connection, _transaction(connection, "DEFERRED"):
            yield connection

    @contextmanager
    def outside_transaction(self) -> Iterator[sa.Connection]:
        with self._connection() as connection:
            yield (
                connection
                if is_sqlite(connection)
                else connection.execution_options(isolation_level="AUTOCOMMIT")
            )

    def close(self) -> None:
        if self.file:
            self.file.close()
        self._engine.dispose()

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                if not self._migrated:
                    _migrate(connection)
                    self._migrated = True
                yield connection
        except self._outages as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise LedgerUnavailableError(f"the ledger is unavailable: {cause}") from error


def is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"


def stripes(keys: Iterable[str]) -> set[int]:
    return {zlib.crc32(key.encode()) % _STRIPES for key in keys}


def lock(connection: sa.Connection, numbers: Iterable[int]) -> None:
    """Held until the transaction ends. One call, in rising order, cannot deadlock with another."""
    if not is_sqlite(connection):
        connection.exec_driver_sql(_TAKE_LOCKS, (sorted(numbers),))


def lock_everything(connection: sa.Connection) -> None:
    lock(connection, range(_STRIPES))


def lock_feed(connection: sa.Connection) -> None:
    """Decisions then commit in the order of their ids, so a reader's cursor never skips one."""
    lock(connection, [_FEED])


@contextmanager
def _transaction(connection: sa.Connection, mode: str) -> Iterator[None]:
    with connection.begin():
        if is_sqlite(connection):
            connection.connection.cursor().execute(f"BEGIN {mode}")
        yield


def _parsed(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInputError("the ledger's URL is not of the form scheme://...") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InvalidInputError("the ledger's URL must be sqlite:///FILE or postgresql://...")
    return url


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    arguments = {"connect_timeout": 5, "tcp_user_timeout": WAIT_SECONDS * 1000}
    engine = sa.create_engine(
        url,
        connect_args={name: value for name, value in arguments.items() if name not in url.query},
        # What is read after a lock is won must include what its last holder wrote.
        isolation_level="READ COMMITTED",
        pool_pre_ping=True,
        pool_timeout=WAIT_SECONDS,
        hide_parameters=True,
    )
    sa.event.listen(engine, "connect", _prepare_postgresql)
    return engine


def _prepare_postgresql(connection: Any, _: object) -> None:
    connection.execute(f"SET lock_timeout = '{WAIT_SECONDS}s'")
    # Every look-up has an index; a plan made while the tables were small must not outlive that.
    connection.execute("SET enable_seqscan = off")
    connection.execute("SET jit = off")
    connection.commit()


def _migrate(connection: sa.Connection) -> None:
    known = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/*.py"))
    with _transaction(connection, "DEFERRED"):
        current = _revision(connection)
    if current == known[-1]:
        return
    if current is not None and current not in known:
        raise LedgerUnavailableError("the ledger was written by a newer Recoup; upgrade this one")
    # Alembic is slow to import, and is needed once a release.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _transaction(connection, "IMMEDIATE"):
        lock(connection, [_SCHEMA])
        command.upgrade(settings, "head")


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("recoup_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM recoup_version").scalar()
