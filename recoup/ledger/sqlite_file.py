"""A ledger in an SQLite file: its settings, its writers' turns, and its write-ahead log."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

# Past this size nearly every new id falls on a page of its own, which is seldom in memory.
LARGE_BYTES = 256 << 20


class SqliteFile:
    def __init__(self, url: sa.URL, wait_seconds: float) -> None:
        self._path, self._wait_seconds = Path(str(url.database)).absolute(), wait_seconds
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(mode=0o600)
        self._writer, self._copier = threading.Lock(), ThreadPoolExecutor(1, "checkpoint")
        self.engine = sa.create_engine(
            url,
            # The driver must not begin transactions itself: it cannot begin an immediate one.
            connect_args={"timeout": wait_seconds, "isolation_level": None},
            hide_parameters=True,
            # A connection drops its cached pages when another has written, so the last is reused.
            pool_use_lifo=True,
        )
        sa.event.listen(self.engine, "connect", lambda connection, _: self._prepare(connection))

    @property
    def _is_large(self) -> bool:
        with suppress(OSError):
            return self._path.stat().st_size > LARGE_BYTES
        return False

    @contextmanager
    def turn(self) -> Iterator[None]:
        """This process's writers queue here. Left to SQLite, each would sleep and try again."""
        if not self._writer.acquire(timeout=self._wait_seconds):
            raise sqlite3.OperationalError("database is locked")
        try:
            yield
        finally:
            self._writer.release()

    @contextmanager
    def copying_log(self) -> Iterator[None]:
        """Move earlier commits from the log to their places, while the block does its own work.

        The caller must hold the write lock, and commit only afterwards: before 3.51.3, SQLite can
        lose data if a checkpoint starts during another connection's commit.
        """
        copied = self._copier.submit(self._copy_log) if self._is_large else None
        try:
            yield
        finally:
            if copied and not copied.cancel():
                copied.result()

    def empty_log(self) -> bool:
        """Whether it was emptied in time. A long read or another checkpoint stands in the way."""
        deadline = time.monotonic() + self._wait_seconds
        with self.engine.connect() as connection:
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
        return True

    def close(self) -> None:
        if own := vars(self).pop("_own_connection", None):
            own.close()

    @cached_property
    def _own_connection(self) -> sqlite3.Connection:
        """Every pooled connection may be waiting for the very transaction that waits for this."""
        connection = sqlite3.connect(self._path, self._wait_seconds, check_same_thread=False)
        self._prepare(connection)
        return connection

    def _copy_log(self) -> None:
        # What is not copied stays safe in the log, and SQLite's own checkpoint sees to it.
        with suppress(sqlite3.Error):
            self._own_connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _prepare(self, connection: sqlite3.Connection) -> None:
        self._use_write_ahead_log(connection)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA cache_size = -65536")
        connection.execute("PRAGMA wal_autocheckpoint = 8000")

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        """SQLite does not wait its turn for this, and new workers all ask at once."""
        deadline = time.monotonic() + self._wait_seconds
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
