"""A ledger in an SQLite file: its connection settings, writer lock and write-ahead log."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa


class SqliteFile:
    def __init__(self, url: sa.URL, wait_seconds: float) -> None:
        path, self._wait_seconds = Path(str(url.database)).absolute(), wait_seconds
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
        self._writer = threading.Lock()
        self.engine = sa.create_engine(
            url,
            # The driver must not begin transactions itself: it cannot begin an immediate one.
            connect_args={"timeout": wait_seconds, "isolation_level": None},
            hide_parameters=True,
            # A connection drops its cached pages when another has written, so the last is reused.
            pool_use_lifo=True,
        )
        sa.event.listen(self.engine, "connect", lambda connection, _: self._prepare(connection))

    @contextmanager
    def writer_lock(self) -> Iterator[None]:
        """Queues this process's writers. SQLite's own lock would make each sleep and poll."""
        if not self._writer.acquire(timeout=self._wait_seconds):
            raise sqlite3.OperationalError("database is locked")
        try:
            yield
        finally:
            self._writer.release()

    def truncate_wal(self) -> bool:
        """Empties the write-ahead log. Returns False if a reader or checkpoint blocks too long."""
        deadline = time.monotonic() + self._wait_seconds
        with self.engine.connect() as connection:
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
        return True

    def _prepare(self, connection: sqlite3.Connection) -> None:
        self._use_write_ahead_log(connection)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA cache_size = -65536")
        connection.execute("PRAGMA wal_autocheckpoint = 8000")

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        """Retries, because workers start together and SQLite's busy time-out ignores this."""
        deadline = time.monotonic() + self._wait_seconds
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
