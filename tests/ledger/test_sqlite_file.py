import shutil
import sqlite3
import threading
import time
from contextlib import closing
from typing import NamedTuple

import pytest

from recoup.domain.decisions import Request
from recoup.domain.errors import LedgerUnavailableError
from recoup.ledger import database, sqlite_file
from recoup.scheduling.deployment import Deployment
from recoup.serving import admin
from tests.support.records import Billing, attempt


@pytest.fixture
def billing(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "LARGE_BYTES", 0)
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.2)
    return Billing(f"sqlite:///{tmp_path}/ledger.db")


def request(name):
    ids = {"payment_id": name, "payment_method_id": f"pm_{name}", "customer_id": f"cus_{name}"}
    return Request(payment_id=name, attempts=[attempt(**ids)])


def test_a_long_transaction_moves_earlier_commits_out_of_the_log(billing, tmp_path):
    billing.decide(request("early"))
    assert b"pm_early" not in (tmp_path / "ledger.db").read_bytes()
    with billing.ledger.writing(), billing.ledger.file.copying_log():
        time.sleep(0.2)
    with closing(sqlite3.connect(shutil.copy(tmp_path / "ledger.db", tmp_path / "alone.db"))) as db:
        assert db.execute("SELECT token FROM facts").fetchall() == [("pm_early",)]


class Slow(NamedTuple):
    """A model that keeps its transaction open until the checkpoint has begun."""

    begun: threading.Event
    version: str = "1"

    def plan(self, permits, explain):
        self.begun.wait(5)
        return ["thin_cohort"] * len(permits)


def test_nothing_is_committed_until_the_checkpoint_is_over(billing, monkeypatch):
    begun, seen = threading.Event(), []

    def slow_copy():
        begun.set()
        time.sleep(0.1)
        with billing.ledger.reading() as other:
            seen.append(other.exec_driver_sql("SELECT count(*) FROM facts").scalar())

    monkeypatch.setattr(billing.ledger.file, "_copy_log", slow_copy)
    billing.deployment = Deployment(Slow(begun))
    billing.decide_many([request(f"p{k}") for k in range(10)])
    assert seen == [0]


def test_a_large_ledger_decides_as_a_small_one_and_stays_whole(billing):
    for wave in range(20):
        made = billing.decide_many([request(f"p{wave}-{k}") for k in range(10)])
        assert {one.action for one in made} == {"retry"}
    assert len(billing.changes(limit=1000).decisions) == 200
    with billing.ledger.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def test_erasure_says_so_if_a_reader_keeps_old_copies_in_the_log(billing):
    billing.decide(request("secret"))
    with billing.ledger.reading() as reader:
        reader.exec_driver_sql("SELECT count(*) FROM facts").all()
        with pytest.raises(LedgerUnavailableError, match="old copies"):
            admin.erase(billing, "cus_secret")
